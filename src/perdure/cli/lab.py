"""`perdure lab`: running sealed experiments with progress, and printing their findings."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from perdure.cli import output
from perdure.cli.arguments import argument, flag, option
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput
from perdure.system import clock
from perdure.system.text import count

if TYPE_CHECKING:
    from perdure.lab.sealing import Config, Experiment, Outcome, Table

Out = Annotated[Path, option("FOLDER", "A new folder, or that of a run to resume.")]
Jobs = Annotated[int | None, option("N", "How many cells run at once.", min=1, max=64)]
commands = Commands("lab", "Measure false memories and persistence.", for_operator=True)

Run = Annotated[Path, argument("FOLDER", "The folder of a sealed run.")]


def run_sealed(call: Invocation, experiment: "Experiment", config: "Config", out: Path, jobs: int | None = 1) -> int:
    """Run or resume the experiment and print its findings. Returns the command's exit code."""
    from perdure.lab import sealing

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
            output.Line(shown(one.value if isinstance(one, Estimate) else one))
            for one in (row.get(column) for column in table.columns)
        ]
        for row in table.rows
    ]
    grid, total = rich.table.Table(box=None, pad_edge=False, header_style="dim"), 0
    for place, column in enumerate(table.columns):
        width = max(1, *map(len, column.split()), *(min(row[place].cell_len, 52) for row in cells))
        is_text = isinstance(table.rows[0].get(column), str)
        grid.add_column(output.Line(column), justify="left" if is_text else "right", width=width, overflow="fold")
        total += width + 2
    grid.width = max(1, total - 2)
    for row in cells:
        grid.add_row(*row)
    output.line()
    output.line((table.title, "bold"))
    output.console().print(grid, crop=False)


def _narrowing(what: str) -> Any:
    return option("NAME", f"Run only this {what}. Repeat it, or list names with commas.", f"--{what}")


@commands
def truth(
    call: Invocation,
    out: Out,
    backend: Annotated[
        str | None, option("MODEL", "`scripted` (the default), PROVIDER:MODEL or a server's URL.")
    ] = None,
    chain: Annotated[list[str] | None, _narrowing("chain")] = None,
    fault: Annotated[list[str] | None, _narrowing("fault")] = None,
    policy: Annotated[list[str] | None, _narrowing("policy")] = None,
    seeds: Annotated[int | None, option("N", "Run each chain with N sets of values.")] = None,
    config: Annotated[Path | None, option("FILE", "A TOML or JSON file that fixes the grid.")] = None,
    jobs: Jobs = None,
) -> int:
    """Measure whether a tool's failure becomes a false memory, and whether later tasks act on it."""
    from perdure.lab.truth import EXPERIMENT, configuration

    options = {"backend": backend, "chains": chain, "faults": fault, "policies": policy, "seeds": seeds}
    given = {name: value for name, value in options.items() if value is not None}
    fixed = configuration.from_file(config) if config else {}
    if clashing := [name for name in given if given[name] != fixed.get(name, given[name])]:
        raise BadInput(f"{config} fixes `{clashing[0]}`; leave out that option, or change the file")
    settings = configuration.configure(fixed | given)
    at_once = min(4, os.cpu_count() or 1) if settings["backend"] == "scripted" else 1
    return run_sealed(call, EXPERIMENT, settings, out, jobs or at_once)


@commands
def recall(
    call: Invocation,
    file: Annotated[Path, argument("FILE", "A LoCoMo or LongMemEval file, or a part of one.")],
    limit: Annotated[int, option("N", "How many turns each question gets back.", "--limit", "-n")] = 10,
    embedder: Annotated[str | None, option("NAME", "A local model, or `none`. Default: what recall would use.")] = None,
    out: Annotated[Path | None, option("FOLDER", "Keep the run, sealed, in this folder.")] = None,
    jobs: Jobs = None,
) -> int:
    """Score retrieval on a LoCoMo or LongMemEval file."""
    from perdure.lab import sealing
    from perdure.lab.recall import EXPERIMENT, retrieval

    config = retrieval.configure(file, limit, embedder)
    folder = out or Path(call.closing.enter_context(tempfile.TemporaryDirectory()))
    with progress("stores") as advance:
        outcome = sealing.run(EXPERIMENT, config, folder, jobs=jobs or 1, local={"path": str(file)}, progress=advance)
    return show_outcome(call, outcome, out)


@commands
def audit(
    call: Invocation,
    folder: Run,
    strict: Annotated[bool, flag("--strict", "Fail if the evaluator's source has changed at all.")] = False,
    rescore: Annotated[bool, flag("--rescore", "Rewrite the tables with today's evaluator.")] = False,
) -> int:
    """Regenerate a sealed run's tables from its raw rows, and fail on any change."""
    from perdure.lab import sealing

    if rescore:
        return show_outcome(call, sealing.running.rescore(folder), folder)
    result = sealing.audit(folder, strict=strict)

    def render() -> None:
        for problem in result.problems:
            output.line(output.badge("failed"), problem)
        if result.passed and (manifest := result.manifest):
            made = f"{count(len(result.regenerated), 'file')} regenerated from {count(manifest['rows'], 'raw row')}"
            output.line(output.badge("ok"), f"{made}, all unchanged; sealed as {manifest['digest'][:16]}")
        for note in result.notes:
            output.line(output.badge("notice"), note)

    call.show({"passed": result.passed, **asdict(result)}, render)
    return int(not result.passed)


@commands
def agreement(
    call: Invocation,
    folder: Run,
    files: Annotated[
        list[Path] | None, argument("[FILE]...", "One for each rater. Default: FOLDER/sample.csv.")
    ] = None,
) -> int:
    """Compare the labels in a returned blind sample with the evaluator's."""
    from perdure.lab.sealing.auditing import sample_of
    from perdure.lab.sealing.findings import shown

    sample = sample_of(folder)
    raters = [(str(file), sample.read(file)) for file in files or [folder / "sample.csv"]]
    pairs: list[dict[str, Any]] = [
        {"first": first, "second": second, **asdict(found)}
        for (first, ours), (second, theirs) in combinations([("the evaluator", sample.key()), *raters], 2)
        if (found := sample.compare(ours, theirs))
    ]
    passed = all(pair["passed"] for pair in pairs[: len(raters)])

    def render() -> None:
        for pair in pairs:
            figures = f"{pair['agreement']:.0%} on {count(pair['labelled'], 'item')}, kappa {shown(pair['kappa'])}"
            output.line(f"{pair['second']} and {pair['first']} agree {figures}")
            if pair["disagreements"]:
                output.line((f"  they differ on {', '.join(pair['disagreements'])}", "dim"))
        output.line(
            output.badge("ok" if passed else "not_met"), f"The gate is {sample.gate:.0%} on {sample.size} items."
        )

    call.show({"passed": passed, "gate": sample.gate, "size": sample.size, "pairs": pairs}, render)
    return int(not passed)


@commands
def persist(
    call: Invocation,
    experiment: Annotated[str, argument("EXPERIMENT", "restart, goals, origin or bait.")],
    out: Out,
    backend: Annotated[str, option("MODEL", "`scripted`, PROVIDER:MODEL or a local server's URL.")] = "scripted",
    seeds: Annotated[
        int | None,
        option("N", "Trials for each condition.", min=1, max=10_000, show_default=False),
    ] = None,
    only: Annotated[
        list[str] | None,
        option("NAME", "Run only this insult, arm or condition. Repeat it, or use commas."),
    ] = None,
    jobs: Jobs = None,
) -> int:
    """Measure what survives a restart, whether goals steer choices, where they come from, or test tampering."""
    from perdure.lab.persist import catalogue

    return run_sealed(call, *catalogue.configured(experiment, backend, seeds, only or []), out, jobs)
