"""`perdure doctor` and `perdure migrate`."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import Annotated

from perdure.checkpoints import manage as checkpoints
from perdure.cli import output
from perdure.cli.arguments import flag, option
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput, StoreDamaged, StoreError
from perdure.store import behind as catching_up
from perdure.store import copies, health, location
from perdure.store.base import Store
from perdure.store.health import Finding
from perdure.store.location import Location
from perdure.store.sqlite import salvage as salvaging
from perdure.store.tables import blobs, incarnations
from perdure.system.text import count

commands = Commands(for_operator=True)
_ADVICE = ("privacy", "vectors", "behind")  # worth mending, but no fault in the data


def _contents(store: Store) -> list[Finding]:
    try:
        with store.transaction(write=False):
            needed = checkpoints.needed_contents(store)
            for digest in needed:
                blobs.verify(store, digest)
    except StoreDamaged as error:
        return [Finding("checkpoints", False, str(error))]
    return [Finding("checkpoints", True, "all that they hold reads back whole")] if needed else []


def _large_entries(store: Store) -> list[Finding]:
    try:
        with store.transaction(write=False):
            for digest in incarnations.contents(store):
                blobs.verify(store, digest)
    except StoreDamaged as error:
        return [Finding("transcripts", False, str(error))]
    return []


def _examine(home: Location) -> list[Finding]:
    if not home.exists():
        return [Finding("database", True, "there is no store here yet")]
    try:
        with closing(home.open(read_only=True)) as store:
            database = health.database(store)
            if not database.ok:
                return [database]
            data = [database, *health.records(store), *_contents(store), *_large_entries(store), *health.meaning(store)]
            return [*data, health.privacy(store), *health.behind(store)]
    except StoreDamaged as error:
        return [Finding("database", False, str(error))]


@commands
def doctor(
    call: Invocation,
    salvage: Annotated[bool, flag("--salvage", "Salvage even if the database itself is whole.")] = False,
    caught_up: Annotated[bool, flag("--caught-up", "Say that a copy is no longer behind.")] = False,
    behind: Annotated[bool, flag("--behind", "Say that the store may lack what was done.")] = False,
) -> int:
    """Verify the database and each journal's chain. A damaged store is kept, and salvaged into a new one."""
    home = call.location()
    if salvage + caught_up + behind > 1:
        raise BadInput("give only one of --salvage, --caught-up and --behind")
    if caught_up or behind:
        (catching_up.declare if behind else catching_up.catch_up)(call.store())
        call.closing.close()  # a salvage reads the store's files
    findings = _examine(home)
    ok = all(finding.ok for finding in findings if finding.name not in _ADVICE)
    folder = home.address if isinstance(home.address, Path) else None  # a server's files are its own to mend
    if salvage and folder is None:
        raise BadInput("--salvage reads a SQLite store's files; restore this one from the server's backups")
    saved = salvaging.salvage(folder) if folder and (not findings[0].ok or (salvage and home.exists())) else None
    call.show(
        {"store": home.address, "ok": ok, "findings": findings, "salvage": saved},
        lambda: _show_findings(home, findings, saved),
    )
    return 0 if ok else StoreError.exit_code


def _show_findings(home: Location, findings: list[Finding], saved: salvaging.Salvage | None) -> None:
    output.line((str(home), "bold"))
    for finding in findings:
        output.line(
            output.badge("ok" if finding.ok else "notice" if finding.name in _ADVICE else "failed"),
            f"{finding.name}: {finding.detail.partition('. It is kept')[0]}",
        )
    if saved is None:
        return
    kept = ", ".join(f"{saved.kept.get(name, 0):,} {name}" for name in ("actions", "memories", "goals"))
    lost = f"{saved.lost_actions:,} actions, {saved.lost_memories:,} memories, {saved.lost_entries:,} journal entries"
    output.line()
    output.line(f"Salvaged {kept} into {saved.store}. The store that they came from is unchanged.")
    output.line(f"Lost, at the least: {lost}. The new store knows that it may be behind.")
    output.line("To use the new store, stop whatever uses the old one, then:")
    output.line(
        f"  {shlex.join(['mv', str(home), f'{home}-damaged'])} && {shlex.join(['mv', str(saved.store), str(home)])}"
    )


@commands
def migrate(call: Invocation, to: Annotated[str, option("STORE", "A PostgreSQL URL, or a folder.")]) -> None:
    """Move the whole store to PostgreSQL or back, and verify it. The old one can then only be read."""

    moved = copies.move(call.location(), location.find(to))
    call.show(moved, lambda: _show_move(moved))


def _show_move(moved: copies.Moved) -> None:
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
