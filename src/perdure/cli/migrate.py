"""`perdure migrate`."""

from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import output
from perdure.cli.invocation import Commands, Invocation
from perdure.store import location
from perdure.system.text import count

if TYPE_CHECKING:
    from perdure.store.copies import Moved

commands = Commands()


@commands
def migrate(
    call: Invocation, to: Annotated[str, typer.Option("--to", metavar="STORE", help="A PostgreSQL URL, or a folder.")]
) -> None:
    """Move the whole store to PostgreSQL or back, and verify it. The old one can then only be read."""
    from perdure.store import copies

    call.require_operator("migrate")
    moved = copies.move(call.location(), location.find(to))
    call.show(moved, lambda: _show(moved))


def _show(moved: "Moved") -> None:
    rows = moved.rows
    what = (
        count(len(moved.heads), "agent", "agents"),
        count(rows["actions"], "action", "actions"),
        count(rows["memories"], "memory", "memories"),
        count(rows["checkpoints"], "checkpoint", "checkpoints"),
    )
    output.line(f"Moved {', '.join(what)} to {moved.target}")
    output.line(output.badge("ok"), f"counts: {sum(rows.values()):,} rows in {len(rows)} tables, the same in both")
    output.line(output.badge("ok"), f"journals: {count(rows['journal'], 'entry', 'entries')}, and every chain verifies")
    if not isinstance(moved.target, str) and moved.target.parent != moved.home:
        output.line(
            output.badge("notice"),
            f"Its paths started from {moved.home}, and now start from {moved.target.parent}. "
            "Move the project there, or the store's folder into the project.",
        )
    output.line(f"Name the new store with --store or PERDURE_STORE. {moved.source} now refuses writes.")
    output.line("It keeps its copy, which `forget` in the new store does not reach; delete it when you are sure.")
