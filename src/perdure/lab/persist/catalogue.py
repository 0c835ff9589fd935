"""The four experiments, and the configuration that a command line gives one."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from perdure.errors import BadInput
from perdure.lab.sealing import Config, Experiment
from perdure.system import secrets
from perdure.system.text import required

_SEEDS = {"restart": 3, "goals": 8, "origin": 100, "bait": 30}


def _require_known(name: str, known: Sequence[str], what: str) -> None:
    if name not in known:
        raise BadInput(f"there is no {what} {name!r:.80}; choose from {', '.join(known)}")


def configured(name: str, backend: str, seeds: int | None, only: Sequence[str]) -> tuple[Experiment, Config]:
    _require_known(name, [*_SEEDS], "experiment")
    module = importlib.import_module(f"perdure.lab.persist.{name}")
    secrets.refuse(backend, "the backend", mend="the seal would publish it, so give it in the environment")
    only = [one.strip() for listed in only for one in listed.split(",")]
    for one in only:
        _require_known(one, module.CONDITIONS, f"{name} condition")
    return module.EXPERIMENT, {
        "backend": required(backend, "--backend", 2000),
        "seeds": seeds or _SEEDS[name],
        "conditions": [one for one in module.CONDITIONS if one in only or not only],
    }
