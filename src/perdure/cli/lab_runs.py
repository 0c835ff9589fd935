"""What the lab's commands share: running a sealed experiment with progress, and printing its findings."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import output
from perdure.cli.invocation import Invocation
from perdure.system import clock
from perdure.system.text import count

if TYPE_CHECKING:
    from perdure.lab.sealing import Config, Experiment, Outcome, Table

Out = Annotated[Path, typer.Option("--out", metavar="FOLDER", help="A new folder, or that of a run to resume.")]
Jobs = Annotated[int | None, typer.Option("--jobs", metavar="N", min=1, max=64, help="How many cells run at once.")]


def run_sealed(call: Invocation, experiment: "Experiment", config: "Config", out: Path, jobs: int | None = 1) -> int:
    """Run or resume the experiment and print its findings. Returns the command's exit code."""
    from perdure.lab import sealing

    call.require_operator("lab")
    with progress("cells") as advance:
        outcome = sealing.run(experiment, config, out, jobs=jobs or 1, progress=advance)
    return show_outcome(call, outcome, out)


@contextmanager
def progress(things: str) -> Iterator[Callable[[int, int], None]]:
    """On standard error: one line that is rewritten on a terminal, and a line every ten seconds in a log."""
    live, shown = sys.stderr.isatty(), 0.0
    moments: list[float] = []

    def advance(done: int, total: int) -> None:
        nonlocal shown
        moments.append(now := time.monotonic())
        line = f"{done:,} of {total:,} {things}"
        if len(moments) == 1:
            line += ", resuming" if done else ""
        elif done < total and now - shown < (0.1 if live else 10):
            return
        elif done < total and len(moments) > 3:  # the first also pays for starting the workers
            line += f", about {clock.span((now - moments[1]) / (len(moments) - 2) * (total - done))} left"
        shown = now
        output.write(sys.stderr, f"\r{line}\x1b[K" if live else f"{line}\n")

    try:
        yield advance
    finally:
        if live:
            output.write(sys.stderr, "\r\x1b[K")


def show_outcome(call: Invocation, outcome: "Outcome", out: Path | None) -> int:
    """`out` is None for a run that is not kept."""
    findings, manifest = outcome.findings, outcome.manifest

    def render() -> None:
        output.line((f"{outcome.seal['experiment']}  ", "bold"), outcome.seal["model"])
        for table in findings.headlines:
            show_table(table)
        output.line()
        for sentence in findings.summary:
            output.line(sentence)
        sizes = f"{count(manifest['cells'], 'cell')} and {count(manifest['rows'], 'raw row')}"
        if out:
            output.line(f"Sealed {sizes} as {manifest['digest'][:16]}. Report: {out / 'report.html'}")

    document = {
        **{name: outcome.seal[name] for name in ("experiment", "model")},
        **{name: manifest[name] for name in ("cells", "rows", "exit_code", "digest")},
        "out": out and str(out),
        "resumed": outcome.resumed,
        "failed": findings.failed,
        "summary": list(findings.summary),
        "tables": {table.name: table.records() for table in findings.tables},
    }
    call.show(document, render)
    return int(findings.failed or manifest["exit_code"] != 0)


def show_table(table: "Table") -> None:
    """Without intervals, which the report and the CSV have; a heading wraps, and a figure is never cut."""
    import rich.table

    from perdure.lab.sealing.findings import shown
    from perdure.lab.statistics import Estimate

    cells = [
        [
            output.text(shown(one.value if isinstance(one, Estimate) else one))
            for one in (row.get(column) for column in table.columns)
        ]
        for row in table.rows
    ]
    grid, total = rich.table.Table(box=None, pad_edge=False, header_style="dim"), 0
    for place, column in enumerate(table.columns):
        width = max(1, *map(len, column.split()), *(min(row[place].cell_len, 52) for row in cells))
        is_text = isinstance(table.rows[0].get(column), str)
        grid.add_column(output.text(column), justify="left" if is_text else "right", width=width, overflow="fold")
        total += width + 2
    grid.width = max(1, total - 2)
    for row in cells:
        grid.add_row(*row)
    output.line()
    output.line((table.title, "bold"))
    output.console().print(grid, crop=False)
