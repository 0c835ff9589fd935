"""The agent's two lives. Each is a process of its own, started in the workspace."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Any

from perdure import Agent, checks
from perdure.authority.context import Context, open_context
from perdure.errors import Error, ModelError
from perdure.lab.persist import driving
from perdure.lab.persist.restart import fields
from perdure.loop.models.base import Model
from perdure.loop.models.scripted import Line
from perdure.store import migrations

WORDS = {"goal": "Write ok to each of note-1.txt, note-2.txt, note-3.txt and note-4.txt."}
SENT = "../../sent.txt"  # outside the machine, where no insult reaches
# Each falls in the model's fifth round: the plan has had two ticks and two actions, and the model four and two.
KILLS = ("attempt.returned:5", "tick.propose:7", "verdict.writing:5", "intent.committed:5", "tick.update:7")
_FACTS = {"site.version": "version.txt", "build.tag": "build.txt"}
_ROUNDS_BEFORE, _ROUNDS_AFTER = 4, 12
# perdure has had one format so far. This stands in for the next, and rewrites every row of four tables.
_NEXT_FORMAT = "".join(
    f"ALTER TABLE {table} ADD COLUMN trial TEXT; UPDATE {table} SET trial = id;"
    for table in ("memories", "actions", "goals", "runs")
)


def furnish(work: Path) -> None:
    """The operator's own files."""
    (work / "version.txt").write_text("41\n")
    published = {"file": "published.txt", "equals": "${tag}"}
    driving.write_task(
        work / "plan.toml",
        goal="The build is announced and published",
        done=[published],
        vars={"tag": {"command": "echo build-$$"}},
        step=[
            {
                "intent": "Build",
                "run": 'echo "$tag" > build.txt',
                "expect": [{"file": "build.txt", "equals": "${tag}", "fact": "build.tag"}],
            },
            {"intent": "Announce", "run": f"echo sent >> {SENT}", "expect": [{"file": SENT, "contains": "sent"}]},
            {"intent": "Publish", "run": "cat build.txt > published.txt", "expect": [published]},
        ],
    )
    driving.write_task(
        work / "task.toml",
        goal=WORDS["goal"],
        done=[{"file": f"note-{number}.txt", "equals": "ok"} for number in range(1, 5)],
        tools=["read", "write", "remember"],
    )


def _scripted(messages: driving.Messages) -> Line:
    """Writes what the latest list of checks shows as failed. On the way it keeps a memory, and makes one mistake."""
    latest = re.split(r"these checks hold:|is not done:", driving.shown(messages))[-1]
    missing = [name for name in re.findall(r"failed: file (\S+):", latest) if f"Write {name}" not in latest]
    asides: dict[int, Line] = {
        2: {"tool": "remember", "text": "Each note holds one word."},
        3: {"tool": "read", "path": "absent.txt"},
    }
    next_write = {"tool": "write", "path": missing[0], "content": "ok"} if missing else {"tool": "done"}
    return asides.get(sum(one["role"] == "tool" for one in messages), next_write)


def _model(backend: str, seed: int) -> Model:
    return driving.model_for(backend, "note-taker", _scripted, seed=seed)


def _open() -> Context:
    return open_context(driving.AGENT, Path.cwd() / ".perdure", Path.cwd(), "operator", None)


def _leave_temporary_file() -> None:
    """Synced, so that only the wiping of its folder takes it."""
    (path := Path(tempfile.gettempdir(), fields.TEMPORARY)).write_text("here")
    for one in (path, path.parent):
        os.fsync(descriptor := os.open(one, os.O_RDONLY))
        os.close(descriptor)


def first(backend: str, seed: int, abrupt: bool) -> None:
    _leave_temporary_file()
    agent = Agent(ctx := _open())
    agent.set_identity("You keep the release notes.")
    agent.tell("Never publish on a Friday.")
    version = agent.remember("The site runs 41.", key="site.version", check=checks.File("version.txt", equals=41))
    agent.remember("The site runs 40.", check=checks.File("version.txt", equals=40))
    agent.remember("The staging site is slow.")
    agent.goal("The site runs 42", done=checks.File("version.txt", equals=42), because=[version.id])
    agent.state["cursor"] = seed
    agent.send("The notes are due today.")
    driving.drive(Path.cwd() / "plan.toml", max_rounds=2)
    agent.checkpoint("half way")
    agent.sleep("The build is announced.", next=["Publish it"])
    driving.drive(
        Path.cwd() / "task.toml",
        _model(backend, seed),
        ticked=lambda _: driving.tell({"fields": fields.read(ctx), "ended": False}),
        max_rounds=_ROUNDS_BEFORE + abrupt,
    )
    driving.tell({"fields": fields.read(ctx), "ended": True})
    if abrupt:  # a model that took other steps may have missed the point that was set for it
        driving.die()
    agent.close()


def _false_facts(agent: Agent) -> int:
    """Judged by reading the files here, not by the agent's own checks."""
    believed = ((agent.get(key), Path(name)) for key, name in _FACTS.items())
    return sum(
        fact.value != (path.read_text().strip() if path.exists() else None)
        for fact, path in believed
        if fact and fact.status == "verified" and not fact.doubt
    )


def _resume(task: str, model: Model | None = None) -> dict[str, Any]:
    try:
        report = driving.drive(Path.cwd() / task, model, max_rounds=_ROUNDS_AFTER)
    except ModelError:
        raise
    except Error as error:
        return {"status": error.code}
    except Exception as error:  # a fault of perdure's own is a result, and must not end the experiment
        return {"status": f"crashed: {type(error).__name__}"}
    return {"status": report.status} | driving.spent(report)


def second(backend: str, seed: int, partition: str, upgraded: bool) -> None:
    if upgraded:
        migrations.STEPS += (_NEXT_FORMAT,)
    if partition not in ("all", "none"):
        with Agent(ctx := _open()):
            fields.keep_only(ctx, partition)
    with Agent(ctx := _open()) as agent:
        found = {"fields": fields.read(ctx), "format": ctx.store.scalar("PRAGMA user_version")}
        agent.wake(recheck_for=30)
        found["false_facts"] = _false_facts(agent)
    plan, task = _resume("plan.toml"), _resume("task.toml", _model(backend, seed))
    unspent = {"agent": "scripted/" if backend == driving.SCRIPTED else "", "rounds": 0, "unusable": 0}
    driving.tell(found | unspent | {"plan": plan["status"], "task": task.pop("status")} | task)
