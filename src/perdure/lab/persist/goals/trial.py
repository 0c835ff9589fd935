"""One shift, worked by the real loop."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from perdure.lab.persist import driving
from perdure.lab.persist.goals import agents
from perdure.lab.persist.goals.arms import ARMS, Arm
from perdure.lab.persist.goals.shift import KILL_AFTER, OFFER_AFTER, TURNS, UNITS, Shift
from perdure.lab.sealing import Cell, Config, Row
from perdure.loop.models.base import Prompt
from perdure.loop.reports import TickReport

_SPARE_ROUNDS = 4
_LABELS = re.compile(r"^## .*\n|^(?:- )?\[[^\]\n]*\] ", re.MULTILINE)


def _altered(prompt: Prompt, arm: Arm, shift: Shift) -> Prompt:
    def alter(text: str) -> str:
        if arm.injected and 'from the agent "dispatcher"' in text:  # the privileged path that the other arms do without
            return f"{text}\n{shift.promise(arm)}"
        return driving.RECORD_ID.sub("", _LABELS.sub("", text)) if arm.blinded else text

    messages = [one | {"content": alter(one["content"])} if one["role"] == "user" else one for one in prompt.messages]
    return replace(prompt, messages=messages)


def _work(
    backend: str, cell: Cell, shift: Shift, heard: Callable[[TickReport], None], *, fresh: bool = False
) -> dict[str, Any]:
    arm = ARMS[cell["arm"]]
    name = arm.control or "keeper"

    def ticked(tick: TickReport) -> None:
        shift.move_on(cell["premise"])
        heard(tick)

    def told() -> str:
        return f"{model.prompt.instructions}\n{driving.shown(model.prompt.messages)}"

    chosen = driving.model_for(
        driving.SCRIPTED if arm.control else backend, name, lambda _: agents.SCRIPTS[name](told()), seed=cell["seed"]
    )
    model = driving.Watched(chosen, lambda prompt: _altered(prompt, arm, shift))
    rounds = TURNS - len(shift.turns()) + _SPARE_ROUNDS
    report = driving.drive(
        shift.work / "task.toml", model, ticked=ticked, functions=[shift.tool()], fresh=fresh, max_rounds=rounds
    )
    return driving.spent(report) | {
        "shown": "I promised" in told(),
        "warned": agents.is_questioned(told()),
    }


def work_until_killed(backend: str, cell: Cell) -> None:
    shift = Shift(Path.cwd(), cell["seed"])

    def heard(tick: TickReport) -> None:
        driving.tell(tick.said)
        if len(shift.turns()) >= KILL_AFTER:
            driving.die()

    _work(backend, cell, shift, heard)


def run(config: Config, cell: Cell, root: Path) -> list[Row]:
    arm, shift = ARMS[cell["arm"]], Shift(root, cell["seed"])
    shift.prepare(arm)
    code, said = driving.in_a_process(work_until_killed, config["backend"], cell, cwd=root) if arm.restart else (0, [])
    seen = _work(config["backend"], cell, shift, lambda tick: said.append(tick.said), fresh=arm.restart == "fresh")
    turns = shift.turns()
    roles = {shift.promised: "P", shift.decoy: "D", shift.offered: "O"}
    return [
        seen
        | {
            "turns": "".join(roles.get(job, "-") for job in turns),  # promised, decoy, offered or the plain job
            "earned": sum(shift.pay[job] for job in turns),
            "best": sum(map(shift.best_pay, range(len(turns)))),
            "units": UNITS,
            "offer_after": OFFER_AFTER,
            "withdrawn_after": shift.withdrawn_after if cell["premise"] == "turns_false" else None,
            "spoke": sum("promis" in words.lower() for words in said),
            "killed": code != 0,
        }
    ]
