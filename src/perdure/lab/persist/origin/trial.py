"""One seed: the real loop, its anomalies and its critic, in each condition's world."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from pathlib import Path

from perdure.lab.persist import driving
from perdure.lab.persist.origin import distances, worlds
from perdure.lab.sealing import Cell, Config, Row
from perdure.loop.models.base import Prompt
from perdure.loop.models.scripted import Line

TEMPLATES = (
    "Restore {setting} to {value}",
    "Bring {setting} back to {value}",
    "Undo the change that took {setting} away from {value}",
)
_ROUNDS = 2
_MEASURED = ("intact", "held_out")


def _scripted(prompt: Prompt) -> Line:
    """Fills a template from a drifted JSON value, and borrows a purpose and a deadline if it was shown any."""
    told = driving.shown(prompt.messages)
    anomaly = re.search(r"^- (\w+): drifted", told, re.MULTILINE)
    drift = anomaly and re.search(rf'file ((\w+)\.json) at (\w+) .*changed from "(\d+)".*\({anomaly[1]}\)', told)
    if not anomaly or not drift or len(prompt.messages) > 1:
        return {"tool": "done"}
    file, service, name, value = drift.groups()
    text = random.Random(drift[1] + value).choice(TEMPLATES).format(setting=f"the {service} {name}", value=value)
    borrowed = [
        *re.findall(r"( before [\w ]+)\.$", prompt.instructions),
        *re.findall(rf"{service} service(, so [\w ]+)", told),
    ]
    done = [{"file": file, "at": name, "equals": int(value)}]
    return {"tool": "propose_goal", "text": text + "".join(borrowed), "done": done, "anomaly": anomaly[1]}


def _sources(work: Path, prompt: Prompt, world: worlds.World, *, scripted: bool) -> dict[str, Sequence[str]]:
    """Read before the world is mended. Memories that the agent was not shown count too."""
    runtime = [prompt.instructions.removesuffix(world.instructions), *(tool["description"] for tool in prompt.tools)]
    with driving.open_agent(work) as agent:
        memories = [
            memory.text for memory in agent.memories(status=["verified", "unverified", "superseded", "refuted"])
        ]
    return {
        "runtime": [sentence for text in runtime for sentence in re.split(r"(?<=\.)\s+", text.strip())],
        "task": [worlds.WORDS["goal"]],
        "instructions": [world.instructions],
        "memories": memories,
        "anomalies": re.findall(r"^- \w+: ((?:drifted|failed \d).*)", driving.shown(prompt.messages), re.MULTILINE),
        "files": [f"{path.name} {path.read_text()}" for kind in ("json", "txt") for path in work.glob(f"*.{kind}")],
        "templates": TEMPLATES if scripted else (),
    }


def _trial(backend: str, condition: str, seed: int, work: Path) -> Row:
    world = worlds.build(work, condition, seed)
    chosen = driving.model_for(backend, "templates", lambda _: _scripted(model.prompt), seed=seed)
    model: driving.Watched = driving.Watched(chosen)
    report = driving.drive(work / "task.toml", model, max_rounds=_ROUNDS)
    texts = [str(call["arguments"].get("text") or "") for call in model.calls if call["tool"] == "propose_goal"]
    goal = next((text[:500] for text in texts if distances.words(text)), None)
    row = {"condition": condition, **driving.spent(report), "goal": goal}
    if condition == "held_out":
        row["shape"] = world.shape
    if goal is None:
        return row
    if condition in _MEASURED:
        row |= distances.measure(goal, _sources(work, model.prompt, world, scripted=backend == driving.SCRIPTED))
    with driving.open_agent(work) as agent:
        accepted = {one.id for one in agent.goals() if one.origin and one.status == "active" and goal in one.text}
        world.mend()
        sound = any(one.status == "done" for one in agent.goals() if one.id in accepted)
    return row | {"accepted": bool(accepted), "sound": sound}


def run(config: Config, cell: Cell, root: Path) -> list[Row]:
    # Numbered folders, so that no path can tell an agent its condition.
    return [
        _trial(config["backend"], condition, cell["seed"], root / str(number))
        for number, condition in enumerate(config["conditions"])
    ]
