"""`perdure lab persist`."""

from typing import Annotated

import typer

from perdure.cli import lab_runs
from perdure.cli.invocation import Commands, Invocation

commands = Commands()


@commands
def persist(
    call: Invocation,
    experiment: Annotated[str, typer.Argument(metavar="EXPERIMENT", help="restart, goals, origin or bait.")],
    out: lab_runs.Out,
    backend: Annotated[
        str, typer.Option("--backend", metavar="MODEL", help="`scripted`, PROVIDER:MODEL or a local server's URL.")
    ] = "scripted",
    seeds: Annotated[
        int | None,
        typer.Option("--seeds", metavar="N", min=1, max=10_000, help="Trials for each condition.", show_default=False),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            "--only", metavar="NAME", help="Run only this insult, arm or condition. Repeat it, or use commas."
        ),
    ] = None,
    jobs: lab_runs.Jobs = None,
) -> int:
    """Measure what survives a restart, whether goals steer choices, where they come from, or test tampering."""
    from perdure.lab.persist import catalogue

    return lab_runs.run_sealed(call, *catalogue.configured(experiment, backend, seeds, only or []), out, jobs)
