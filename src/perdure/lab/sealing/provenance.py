"""The seal: what was fixed before the first cell ran, and the code and machine that ran it."""

import hashlib
import importlib
import inspect
import json
import os
import platform
import subprocess
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import perdure
from perdure.lab.sealing.experiment import Config, Experiment

FORMAT = 1
SEALED = ("configuration", "prompts", "plan", "model")
_PACKAGE = Path(perdure.__file__).parent


def digest(value: Any) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()).hexdigest()


def evaluator_hash(experiment: Experiment) -> str:
    names = {experiment.evaluate.__module__, "perdure.lab.statistics", *experiment.evaluator_modules}
    return digest({name: inspect.getsource(importlib.import_module(name)) for name in names})


def seal_of(experiment: Experiment, config: Config) -> dict[str, Any]:
    seal = {
        "format": FORMAT,
        "experiment": experiment.name,
        "configuration": json.loads(json.dumps(config)),
        "model": experiment.model(config),
        "prompts": dict(experiment.prompts),
        "plan": inspect.cleandoc(experiment.plan),
    }
    hashes = {part: digest(seal[part]) for part in SEALED} | {"evaluator": evaluator_hash(experiment)}
    return seal | {"hashes": hashes, **circumstances()}


def circumstances() -> dict[str, Any]:
    """Names no user, host or folder, so that a run can be published as it is."""
    sources = {path.relative_to(_PACKAGE).as_posix(): digest(path.read_bytes()) for path in _PACKAGE.rglob("*.py")}
    # An installed copy may lie inside someone else's repository, whose commit says nothing of perdure.
    commit = _git("rev-parse", "HEAD") if _git("ls-files", "__init__.py") else None
    return {
        "code": {
            "version": perdure.__version__,
            "commit": commit,
            "dirty": bool(_git("status", "--porcelain", "--", ".") or _git("diff", "HEAD", "--name-only"))
            if commit
            else None,
            "source": digest(sources),
        },
        "environment": {
            "system": f"{platform.system()} {platform.release()} {platform.machine()}",
            "cores": os.cpu_count(),
            "filesystem": _filesystem(Path(tempfile.gettempdir()).resolve()),
            "python": f"{platform.python_implementation()} {platform.python_version()}",
            "packages": " ".join(sorted({f"{one.name}=={one.version}".lower() for one in metadata.distributions()})),
        },
    }


def _git(*words: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "--no-optional-locks", *words]
        return subprocess.run(command, cwd=_PACKAGE, capture_output=True, text=True, check=True).stdout.strip()
    return None


def _filesystem(folder: Path) -> str | None:
    with suppress(OSError, ValueError):
        mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
        return max((mount for mount in reversed(mounts) if folder.is_relative_to(mount[0])), key=lambda m: len(m[0]))[1]
    return None
