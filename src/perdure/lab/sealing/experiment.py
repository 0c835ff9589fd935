"""What an experiment gives to be sealed, and how it is found again by name."""

import importlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perdure.errors import BadInput
from perdure.lab.sealing.findings import Findings

Config = Mapping[str, Any]
Cell = Mapping[str, Any]
Row = Mapping[str, Any]


def _named_model(config: Config) -> str:
    return str(config.get("model") or "scripted/")


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Configurations, cells and rows are plain JSON. Keep paths of the machine out of them: folders get published."""

    name: str
    """The path of its module below `perdure.lab`, such as `truth` or `persist.restart`."""
    title: str
    plan: str
    """What will be measured and compared, fixed before the run. Paragraphs; the report shows them."""
    cells: Callable[[Config], Iterable[Cell]]
    """The distinct units of work. A kill loses only the cells that were under way."""
    run: Callable[[Config, Cell, Path], Iterable[Row]]
    """A cell's raw rows. It runs in a worker process that is not told where the results go, and gets an empty folder
    with a random name, removed afterwards. A worker takes many cells, so `functools.cache` keeps a model open."""
    evaluate: Callable[[Config, Sequence[Row]], Findings]
    """A pure function of the rows, which come in the order of the cells, each with its cell's keys. It runs in a
    process that ran no cell, and again at every audit."""
    evaluator_modules: Sequence[str] = ()
    """The modules that `evaluate` relies on, besides its own and `lab.statistics`. Their source is hashed."""
    prompts: Mapping[str, str] = field(default_factory=dict)
    model: Callable[[Config], str] = _named_model
    """The model's name for the seal; by default the configuration's `model`. A scripted one starts `scripted/`."""
    credit: str = ""


def find(name: object) -> Experiment:
    """The experiment of that name. A seal is someone else's file, so only modules of the lab can be named."""
    if isinstance(name, str) and re.fullmatch(r"[a-z]\w*(\.[a-z]\w*)*", name):
        try:
            found = getattr(importlib.import_module(f"perdure.lab.{name}"), "EXPERIMENT", None)
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("perdure.lab."):
                raise
        else:
            if isinstance(found, Experiment):
                return found
    raise BadInput(f"this version of perdure has no experiment named {name!r:.80}")
