"""Commands that freeze the workspace, compare it and put it back."""

from collections import Counter
from typing import Annotated

from perdure.agent import Agent
from perdure.cli import output, render
from perdure.cli.arguments import Id, argument, holder_of, option
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput
from perdure.records import Change, Checkpoint, Restoration
from perdure.system import clock, ids
from perdure.system.text import count

commands = Commands()

Paths = Annotated[list[str] | None, argument("[PATH]...", "Only these, from the workspace.")]
_SHOWN = 20
_STYLES = {"added": "green", "removed": "red", "modified": "yellow"}


def _headline(one: Checkpoint) -> None:
    size = f"{count(one.files, 'file')}, {one.bytes:,} bytes, {len(one.skipped):,} skipped"
    output.line(
        f"{ids.short(one.id)}  ",
        f"{one.label}  " if one.label else "",
        (f"{size}  {clock.age(one.created_at.timestamp())}", "dim"),
    )


def _reasons(title: str, paths: dict[str, str]) -> None:
    for path, reason in list(paths.items())[:_SHOWN]:
        output.line((f"  {title} ", "dim"), path, (f"  {reason}", "dim"))
    if len(paths) > _SHOWN:
        output.line((f"  and {len(paths) - _SHOWN:,} more, which --json lists", "dim"))


@commands
def checkpoint(
    call: Invocation,
    label: Annotated[str | None, argument("[LABEL]")] = None,
    max_file: Annotated[str | None, option("SIZE", "Skip larger files. Default: 100MB.")] = None,
    max_total: Annotated[str | None, option("SIZE", "Skip files past this in all. Default: 2GB.")] = None,
    workspace: Annotated[str | None, option("FOLDER", "Default: the store's parent.")] = None,
) -> None:
    """Freeze the task's state and the workspace's files."""
    taken = Agent(call.context(workspace=workspace)).checkpoint(label, max_file=max_file, max_total=max_total)

    def shown() -> None:
        _headline(taken)
        _reasons("skipped", taken.skipped)

    call.show(taken, shown)


@commands
def checkpoints(
    call: Invocation,
    keep: Annotated[int | None, option("N", "First delete all but the newest N, with their unused contents.")] = None,
    older_than: Annotated[str | None, option("TIME", "With --keep, delete only those older than this.")] = None,
) -> None:
    """List checkpoints, or prune old ones."""
    if keep is None and older_than is not None:
        raise BadInput("--older-than needs --keep; with --keep 0, age alone decides")
    ctx = call.existing(read_only=True, or_only=True) if keep is None else call.known()
    if ctx and keep is not None:
        pruned = Agent(ctx).prune_checkpoints(keep=keep, older_than=0 if older_than is None else older_than)
        output.note(f"Pruned {count(pruned['checkpoints'], 'checkpoint')} and {count(pruned['blobs'], 'blob')}.")
    call.show_each(Agent(ctx).checkpoints() if ctx else [], _headline, "No checkpoints.")


def _change(one: Change) -> None:
    output.line((f"{one.change:<9}", _STYLES[one.change]), one.path)


@commands
def diff(call: Invocation, id: Id, paths: Paths = None) -> None:
    """Show how the workspace differs from a checkpoint, which is what a restore would take back."""
    call.show_each(Agent(holder_of(call, id, read_only=True)).diff(id, paths or ()), _change, "Nothing has changed.")


@commands.for_operator
def restore(call: Invocation, id: Id, paths: Paths = None) -> int:
    """Put the workspace back to a checkpoint, after saving it as it is. Exits with 1 if a path had to be left."""
    ctx = holder_of(call, id)
    undo = Agent(ctx).restore(id, paths or ())
    report = undo.restored
    assert report is not None
    call.show(undo, lambda: _restoration(report, call.about(ctx, "restore", undo.id)))
    return 1 if report.left else 0


def _restoration(report: Restoration, undoing: str) -> None:
    tally = Counter(one.change for one in report.reverted)
    done = f"{tally['modified']:,} put back, {tally['removed']:,} made again, {tally['added']:,} removed"
    output.line(f"Restored {ids.short(report.checkpoint)}: {done}.")
    _reasons("reverted", {one.path: f"was {one.change}" for one in report.reverted})
    _reasons("left", report.left)
    for title, listed in (
        ("Undone, and free to run again:", report.undone),
        ("Not reversed beyond the restored files:", report.not_reversed),
    ):
        if listed:
            output.line((title, "bold"))
        for action in listed:
            output.line("  ", *render.headline(action)[:2], (f"  {ids.short(action.id)}", "dim"))
    if report.elsewhere:
        output.line(f"Not shown: {count(report.elsewhere, 'action')} of other agents and scopes.")
    output.line(f"To take this back:  {undoing}")
