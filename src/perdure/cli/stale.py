"""`perdure stale`."""

from typing import Annotated

from perdure.cli import output
from perdure.cli.arguments import argument
from perdure.cli.invocation import Commands, Invocation
from perdure.system import secrets
from perdure.system.text import count, one_line

commands = Commands()


@commands
def stale(call: Invocation, files: Annotated[list[str], argument("FILE...", "Any notes.")]) -> int:
    """List the lines of notes that name code which has gone or changed.

    A line is compared with the code as it was when git says that the line was written. It needs no store, and exits
    with 1 if any line is stale.
    """
    from perdure.code import stale as notes

    report = notes.of(files)

    def show() -> None:
        for one in report.stale:
            output.line(f"{one.file}:{one.line}: {one_line(secrets.mask(one.text), 200)}")
            for why in one.why:
                output.line(f"    {why}")
        output.line(f"{len(report.stale):,} stale, of {count(report.compared, 'line')} about code.")

    for note in report.notes:
        output.note(f"Note: {note}")
    call.show(report, show)
    return int(bool(report.stale))
