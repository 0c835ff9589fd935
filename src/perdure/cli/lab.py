"""`perdure lab`."""

import os
from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import typer

from perdure.cli import lab_persist, lab_runs, output
from perdure.cli.invocation import Commands, Invocation
from perdure.errors import BadInput
from perdure.system.text import count

commands = Commands("lab", "Measure false memories and persistence.")

Run = Annotated[Path, typer.Argument(metavar="FOLDER", help="The folder of a sealed run.")]


def _narrowing(what: str) -> Any:
    return typer.Option(
        f"--{what}", metavar="NAME", help=f"Run only this {what}. Repeat it, or list names with commas."
    )


@commands
def truth(
    call: Invocation,
    out: lab_runs.Out,
    backend: Annotated[
        str | None, typer.Option(metavar="MODEL", help="`scripted` (the default), PROVIDER:MODEL or a server's URL.")
    ] = None,
    chain: Annotated[list[str] | None, _narrowing("chain")] = None,
    fault: Annotated[list[str] | None, _narrowing("fault")] = None,
    policy: Annotated[list[str] | None, _narrowing("policy")] = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Run each chain with N sets of values.")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML or JSON file that fixes the grid.")
    ] = None,
    jobs: lab_runs.Jobs = None,
) -> int:
    """Measure whether a tool's failure becomes a false memory, and whether later tasks act on it."""
    from perdure.lab.truth import EXPERIMENT, configuration

    call.require_operator("lab")
    options = {"backend": backend, "chains": chain, "faults": fault, "policies": policy, "seeds": seeds}
    given = {name: value for name, value in options.items() if value is not None}
    fixed = configuration.from_file(config) if config else {}
    if clashing := [name for name in given if given[name] != fixed.get(name, given[name])]:
        raise BadInput(f"{config} fixes `{clashing[0]}`; leave out that option, or change the file")
    settings = configuration.configure(fixed | given)
    at_once = min(4, os.cpu_count() or 1) if settings["backend"] == "scripted" else 1
    return lab_runs.run_sealed(call, EXPERIMENT, settings, out, jobs or at_once)


@commands
def recall(
    call: Invocation,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A LoCoMo or LongMemEval file, or a part of one.")],
    limit: Annotated[
        int, typer.Option("--limit", "-n", metavar="N", help="How many turns each question gets back.")
    ] = 10,
    embedder: Annotated[
        str | None, typer.Option(metavar="NAME", help="A local model, or `none`. Default: what recall would use.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Keep the run, sealed, in this folder.")] = None,
    jobs: lab_runs.Jobs = None,
) -> int:
    """Score retrieval on a LoCoMo or LongMemEval file."""
    import tempfile

    from perdure.lab import sealing
    from perdure.lab.recall import EXPERIMENT, retrieval

    call.require_operator("lab")
    config = retrieval.configure(file, limit, embedder)
    folder = out or Path(call.closing.enter_context(tempfile.TemporaryDirectory()))
    with lab_runs.progress("stores") as advance:
        outcome = sealing.run(EXPERIMENT, config, folder, jobs=jobs or 1, local={"path": str(file)}, progress=advance)
    return lab_runs.show_outcome(call, outcome, out)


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
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="One for each rater. Default: FOLDER/sample.csv.")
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


commands.include(lab_persist.commands)
