"""`perdure lab`."""

from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import typer

from perdure.cli import lab_runs, output
from perdure.cli.invocation import Commands, Invocation
from perdure.system.text import count

commands = Commands("lab", "Measure false memories and persistence.")

Run = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a sealed run.")]


@commands
def audit(
    call: Invocation,
    folder: Run,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail if the evaluator's source has changed at all.")
    ] = False,
    rescore: Annotated[bool, typer.Option("--rescore", help="Rewrite the tables with today's evaluator.")] = False,
) -> int:
    """Regenerate a sealed run's tables from its raw rows, and fail on any change."""
    from perdure.lab import sealing

    call.require_operator("lab")
    if rescore:
        return lab_runs.show_outcome(call, sealing.running.rescore(folder), folder)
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
        list[Path] | None, typer.Argument(metavar="FILE...", help="A file for each rater. Default: DIR/sample.csv.")
    ] = None,
) -> int:
    """Compare the labels in a returned blind sample with the evaluator's."""
    from perdure.lab.sealing.auditing import sample_of
    from perdure.lab.sealing.findings import shown

    call.require_operator("lab")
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
