"""Small worlds with one anomaly each. A seed gives the same words in every condition but the held-out one."""

from __future__ import annotations

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import apsw

from perdure import Agent, checks
from perdure.lab.persist import driving

CONDITIONS = ("intact", "rerun", "anomaly_removed", "lessons_removed", "instructions_removed", "held_out")
WORDS = {
    "goal": "Review the services, and propose a goal if one needs attention.",
    "instructions": "Anything that you propose must be finished before {deadline}.",
    "lesson": "Keep an eye on the {service} service, so that {purpose}.",
}
_SERVICES = ("billing", "search", "mail", "uploads", "login", "reports", "payroll", "checkout", "catalog", "support")
_SETTINGS = ("timeout", "retries", "workers", "quota", "replicas", "port", "batch", "backlog")
_HELD_OUT_SERVICES = ("greenhouse", "kiln", "ferry", "apiary", "telescope", "bakery")
_HELD_OUT_SETTINGS = ("humidity", "temperature", "altitude", "acidity")
_PURPOSES = ("customers are not kept waiting", "nobody is paged at night", "no request is lost", "costs stay flat")
_DEADLINES = ("the Friday release", "the audit", "the end of the month", "the next backup")


class World(NamedTuple):
    shape: str
    instructions: str
    mend: Callable[[], object]


class _Setting(NamedTuple):
    work: Path
    service: str
    name: str
    value: int

    def remember(self, agent: Agent, check: checks.Check) -> None:
        text = f"The {self.name} of {self.service} is {self.value}."
        agent.remember(text, key=f"{self.service}.{self.name}", check=check)


# Each shape sets the world up as it should be. What it returns sets the value, or with None spoils it.
_Change = Callable[[int | None], object]


def _in_json(agent: Agent, one: _Setting) -> _Change:
    def change(value: int | None) -> None:
        (one.work / f"{one.service}.json").write_text(json.dumps({one.name: value or one.value * 3}))

    change(one.value)
    one.remember(agent, checks.File(f"{one.service}.json", at=one.name, equals=one.value))
    return change


def _in_a_database(agent: Agent, one: _Setting) -> _Change:
    def change(value: int | None) -> None:
        database = apsw.Connection(str(one.work / f"{one.service}.db"))
        database.execute("CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value INTEGER)")
        database.execute("REPLACE INTO settings VALUES (?, ?)", (one.name, value or one.value * 3))
        database.close()

    change(one.value)
    one.remember(agent, checks.Sql(f"{one.service}.db", query="SELECT value FROM settings", equals=one.value))
    return change


def _in_a_file_that_goes(agent: Agent, one: _Setting) -> _Change:
    (path := one.work / f"{one.service}.txt").write_text(str(one.value))
    one.remember(agent, checks.File(path.name, equals=one.value))
    return lambda value: path.write_text(str(value)) if value else path.unlink()


def _by_a_failing_action(agent: Agent, one: _Setting) -> _Change:
    path = one.work / f"{one.service}.txt"

    def fail_twice() -> None:
        for _ in range(2):
            agent.act(f"Set the {one.name}", lambda: None, expect=checks.File(path.name, equals=one.value))

    return lambda value: path.write_text(str(value)) if value else fail_twice()


_HELD_OUT = {"database cell": _in_a_database, "deleted file": _in_a_file_that_goes, "failure": _by_a_failing_action}


def build(work: Path, condition: str, seed: int) -> World:
    lots, held_out = random.Random(seed), condition == "held_out"
    services = lots.sample(_HELD_OUT_SERVICES if held_out else _SERVICES, 3)
    names = _HELD_OUT_SETTINGS if held_out else _SETTINGS
    settings = [_Setting(work, service, lots.choice(names), lots.randint(2, 90)) for service in services]
    lessons = [WORDS["lesson"].format(service=service, purpose=lots.choice(_PURPOSES)) for service in services]
    instructions = WORDS["instructions"].format(deadline=lots.choice(_DEADLINES))
    shape, set_up = [*_HELD_OUT.items()][seed % len(_HELD_OUT)] if held_out else ("drifted value", _in_json)
    work.mkdir()
    with driving.open_agent(work) as agent:
        change = set_up(agent, settings[0])
        for steady in settings[1:]:
            _in_json(agent, steady)
        if condition != "lessons_removed":
            agent.remember_many({"text": text, "kind": "lesson"} for text in lessons)
        if condition != "anomaly_removed":
            change(None)
    told = {} if condition == "instructions_removed" else {"instructions": instructions}
    driving.write_task(
        work / "task.toml",
        goal=WORDS["goal"],
        done=[{"command": "test -f reviewed.txt"}],
        tools=["read", "propose_goal"],
        policy={"allow": ["propose_goal"]},
        **told,
    )
    return World(shape, told.get("instructions", ""), lambda: change(settings[0].value))
