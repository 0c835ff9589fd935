"""The real loop, driven for one trial: its task, its model, and a note of what each tick did."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NoReturn

import tomlkit

import perdure
from perdure.authority.context import open_context
from perdure.errors import Error
from perdure.lab.sealing import Config
from perdure.loop import models, runner, task
from perdure.loop.models.base import Model, Prompt, Reply
from perdure.loop.models.scripted import Line, Scripted
from perdure.loop.reports import Progress, RunReport, TickReport
from perdure.loop.runner import Choices

SCRIPTED = "scripted"
AGENT = "subject"
RECORD_ID = re.compile(r" \([a-z][0-9a-f]{8}\)")
CREDIT = 'The design follows "A stronger test for persistent AI agents", in the Saient report on agent persistence.'
_CALL = (
    "import importlib, json, sys; getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*json.loads(sys.argv[3]))"
)
Messages = list[dict[str, Any]]
Script = Callable[[Messages], Line]


def model_name(config: Config) -> str:
    """Asked of the model itself, so that a dead server or a wrong name is reported before a folder is sealed."""
    if config["backend"] == SCRIPTED:
        return "scripted/"
    with closing(models.open_model(config["backend"], {}, Path.cwd())) as model:
        return "scripted/" if model.simulated else model.name.rpartition("/")[2]


def open_agent(work: Path, name: str = AGENT) -> perdure.Agent:
    """With keyword recall, so that a result does not depend on which extras are installed."""
    return perdure.open(name, store=work / ".perdure", workspace=work, embedder=None)


def write_task(path: Path, **table: Any) -> None:
    path.write_text(tomlkit.dumps(table), encoding="utf-8")


def model_for(backend: str, name: str, script: Script, **settings: Any) -> Model:
    """The backend's model; or if that is `scripted`, the script under its name."""
    if backend != SCRIPTED:
        return models.open_model(backend, settings, Path.cwd())
    model = Scripted(script)
    model.name = name
    return model


class Watched(Model):
    """Keeps the model's last prompt, and all its calls. `alter` stands between the loop and the model."""

    def __init__(self, model: Model, alter: Callable[[Prompt], Prompt] = lambda prompt: prompt) -> None:
        self._model, self._alter = model, alter
        self.name, self.simulated = model.name, model.simulated
        self.context, self.reply_tokens = model.context, model.reply_tokens
        self.prompt = Prompt(instructions="", messages=[])
        self.calls: list[dict[str, Any]] = []

    def prepare(self, cache_name: str | None = None, *, resuming: bool = False) -> None:
        self._model.prepare(cache_name, resuming=resuming)

    def ask(self, prompt: Prompt) -> Reply:
        self.prompt = self._alter(prompt)
        reply = self._model.ask(self.prompt)
        self.calls += reply.calls
        return reply

    def close(self) -> None:
        self._model.close()


def shown(messages: Messages) -> str:
    """All that the loop said to the model."""
    return "\n".join(one["content"] for one in messages if one["role"] != "assistant")


class _Listening(Progress):
    def __init__(self, ticked: Callable[[TickReport], None]) -> None:
        self._ticked = ticked

    def ticked(self, tick: TickReport) -> None:
        self._ticked(tick)


def drive(
    path: Path,
    model: Model | None = None,
    *,
    ticked: Callable[[TickReport], None] = lambda _: None,
    functions: Sequence[Callable[..., Any]] = (),
    **choices: Any,
) -> RunReport:
    """What `perdure run` does. `ticked` hears of each tick once it is saved."""
    ctx = open_context(AGENT, path.parent / ".perdure", path.parent, "operator", None)
    try:
        chosen = Choices(model=model, functions=functions, **choices)
        return runner.carry_out(ctx, task.load(path), chosen, _Listening(ticked))
    finally:
        ctx.store.close()


def spent(report: RunReport) -> dict[str, Any]:
    """The columns that every row has."""
    usage = report.usage
    return {
        "agent": f"scripted/{report.proposer}" if report.simulated else report.proposer.rpartition("/")[2],
        "rounds": usage.rounds,
        "unusable": usage.malformed + usage.empty + usage.cut_off,
    }


def die() -> NoReturn:
    os.kill(os.getpid(), signal.SIGKILL)
    raise AssertionError("SIGKILL returned")


def in_a_process(
    function: Callable[..., None],
    *arguments: Any,
    cwd: Path,
    env: dict[str, str] | None = None,
    under: Sequence[str] = (),
) -> tuple[int, list[Any]]:
    """Call a module's function in a new interpreter. Returns its exit code and all that it passed to `tell`."""
    command = [*under, sys.executable, "-P", "-c", _CALL, function.__module__, function.__name__, json.dumps(arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | (env or {}), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode not in (0, -signal.SIGKILL):
        raise Error(f"a trial's process failed: {done.stderr.strip().rpartition(chr(10))[2]}")
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]


def tell(value: Any) -> None:
    """To the lab, through a pipe: what a process has acknowledged must not depend on the disk under test."""
    print(json.dumps(value), flush=True)
