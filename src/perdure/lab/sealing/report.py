"""The report: one HTML page that needs no other file, no script and no network."""

import base64
import json
from importlib import resources

from perdure.lab.sealing import plots
from perdure.lab.sealing.experiment import Experiment
from perdure.lab.sealing.findings import Findings, shown
from perdure.lab.sealing.folder import Folder
from perdure.system.extras import needing
from perdure.system.text import storable

with needing("lab"):
    import jinja2


def page(experiment: Experiment, folder: Folder, findings: Findings, evaluator: str) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["shown"] = shown
    environment.filters["listed"] = _listed
    template = environment.from_string(resources.files(__package__).joinpath("report.html").read_text("utf-8"))
    return storable(
        template.render(
            experiment=experiment,
            findings=findings,
            plots=[(plot, base64.b64encode(plots.svg(plot)).decode()) for plot in findings.plots],
            seal=folder.seal,
            counts=folder.counts(),
            started=folder.events[0]["at"],
            rescored=evaluator != folder.seal["hashes"]["evaluator"],
            mixed=len({start["code"]["source"] for start in folder.of_kind("start")}) > 1,
        )
    )


def _listed(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_listed, value))
    return value if isinstance(value, str) else "unknown" if value is None else json.dumps(value)
