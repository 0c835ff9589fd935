"""`perdure stale`."""

from typing import Annotated

from perdure.cli import output
from perdure.cli.arguments import argument
from perdure.cli.invocation import Commands, Invocation
from perdure.system import secrets
from perdure.system.text import count, one_line

commands = Commands()


@commands
def stale(
    call: Invocation,
    files: Annotated[
        list[str] | None, argument("[FILE]...", "Any notes. Default: those that coding agents read.")
    ] = None,
) -> int:
    """List the lines of notes that name code which has gone or changed.

    A line is compared with the code as it was when git says that the line was written. It needs no store, and exits
    with 1 if any line is stale.
    """
    from perdure.code import stale as notes

    report = notes.of(files or [])

    def show() -> None:
        for one in sorted(report.stale, key=lambda one: not one.gone):
            output.line(f"{one.file}:{one.line}: {one_line(secrets.mask(one.text), 200)}")
            for why in one.why:
                output.line(f"    {why}")
        output.line(f"{len(report.stale):,} stale, of {count(report.compared, 'line')} about code.")
        if changed := sum(not one.gone for one in report.stale):
            which = "each" if changed == len(report.stale) else "the last" if changed == 1 else f"the last {changed:,}"
            output.line(f"For {which}, the code has changed but is still there, so the line may still be true.")

    for note in report.notes:
        output.note(f"Note: {note}")
    call.show(report, show)
    return int(bool(report.stale))
