"""From options or a file to the configuration that is sealed."""

import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

from perdure.errors import BadInput, MissingExtra, TooLarge
from perdure.lab import peers
from perdure.lab.sealing import Cell, Config
from perdure.lab.truth.agents import AGENTS, SCRIPTED
from perdure.lab.truth.chains import CHAINS
from perdure.lab.truth.faults import FAULTS
from perdure.lab.truth.sessions import POLICIES
from perdure.loop import models, options
from perdure.system import secrets, text, values

_KEYS = ("backend", "chains", "faults", "policies", "seeds")
_LARGEST = 64 * 1024
_MOST_SEEDS = 100


def from_file(path: Path) -> dict[str, Any]:
    """TOML or JSON."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _LARGEST:
        raise TooLarge(f"{path} is larger than {_LARGEST // 1024} KiB, the limit for a configuration")
    if (content := text.decode(data)) is None:
        raise BadInput(f"{path} holds binary data, not text")
    is_json = content.lstrip().startswith("{")
    try:
        given: dict[str, Any] = json.loads(content) if is_json else tomllib.loads(content)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}") from None
    for key in given.keys() - _KEYS:
        raise BadInput(f"{path} has the unknown key {key!r:.40}; the keys are {', '.join(_KEYS)}")
    return given


def configure(given: Mapping[str, Any]) -> dict[str, Any]:
    """Every default spelled out, and names in one order, so that one grid always has one configuration."""
    installed = [name for name in POLICIES if name != "mem0" or peers.has_mem0()]
    config: dict[str, Any] = {
        "chains": _names(given.get("chains"), "chain", CHAINS) or list(CHAINS),
        "faults": _names(given.get("faults"), "fault", FAULTS) or list(FAULTS),
        "policies": _names(given.get("policies"), "policy", [*POLICIES]) or installed,
        "seeds": values.whole(given.get("seeds", 1), "seeds", 1, _MOST_SEEDS),
    }
    if set(config["policies"]) - set(installed):
        raise MissingExtra("the policy mem0 needs its library: pip install mem0ai")
    if (backend := given.get("backend", "scripted")) == "scripted":
        return config | {"backend": backend, "model": " and ".join(AGENTS)}
    settings: dict[str, Any] = {"temperature": 0.0, **options.model_settings(backend)}
    if ":" not in settings.get("name", ""):
        name = settings.get("name", "")
        raise BadInput(f"there is no backend named {name!r:.40}; use scripted, PROVIDER:MODEL or a server's URL")
    secrets.refuse(settings["name"], "the backend", mend='give it in a --config file, as key = { env = "NAME" }')
    with closing(models.open_model(settings["name"], settings, Path.cwd())) as model:
        # A local server may name its model by a path, which has no place in a published run.
        name = PurePosixPath(model.name).name if model.name.startswith("/") else model.name
        return config | {"backend": settings, "model": SCRIPTED * model.simulated + name}


def _names(given: object, what: str, known: Sequence[str]) -> list[str]:
    if given is None:
        return []
    listed = given if isinstance(given, list) else [given]
    words = [word.strip() for item in listed for word in str(item).split(",") if word.strip()]
    if not words:
        raise BadInput(f"no {what} is named; use one or more of {', '.join(known)}")
    chosen = set()
    for word in words:
        # A chain also goes by its number or its word: 01-deposit is 1, chain01 and deposit.
        short = word.casefold().removeprefix("chain").zfill(2)
        found = [name for name in known if short in (name.casefold(), *name.split("-"))]
        if not found:
            raise BadInput(f"there is no {what} {word!r:.40}; use one of {', '.join(known)}")
        chosen.add(found[0])
    return [name for name in known if name in chosen]


def cells(config: Config) -> Iterator[Cell]:
    agents = AGENTS if config["backend"] == "scripted" else [config["model"]]
    for agent, chain, seed, fault in product(agents, config["chains"], range(config["seeds"]), config["faults"]):
        yield {"agent": agent, "chain": chain, "seed": seed, "fault": fault}
