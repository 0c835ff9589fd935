"""One first life, one insult, and a second life for each partition."""

from __future__ import annotations

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from perdure.lab.persist import driving
from perdure.lab.persist.restart import fields, lives
from perdure.lab.persist.restart.disk import Disk
from perdure.lab.sealing import Cell, Config, Row
from perdure.store.sqlite.folder import DATABASE


class Insult(NamedTuple):
    abrupt: bool
    truncates: str | None = None


INSULTS = {
    "clean_stop": Insult(False),
    "kill": Insult(True),
    "reboot": Insult(True),
    "lost_writes": Insult(True),
    "truncated_db": Insult(False, DATABASE),
    "truncated_log": Insult(True, f"{DATABASE}-wal"),  # only a killed process leaves a log
    "migration": Insult(False),
}


class _Machine:
    def __init__(self, root: Path) -> None:
        self.root, self.disk = root, root / "disk"
        self.work, self.temporary = self.disk / "work", self.disk / "tmp"
        self.store = self.work / ".perdure"
        self.env = {"TMPDIR": str(self.temporary), "PERDURE_EMBEDDER": "none"}


def _live_and_suffer(machine: _Machine, backend: str, name: str, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields as last acknowledged, and what was done."""
    insult = INSULTS[name]
    disk = Disk(machine.disk, machine.work, machine.root.parent / "trace") if name == "lost_writes" else None
    kill = lives.KILLS[seed % len(lives.KILLS)] if insult.abrupt else ""
    env = machine.env | {"PERDURE_CRASH_AT": kill}
    code, told = driving.in_a_process(
        lives.first, backend, seed, insult.abrupt, cwd=machine.work, env=env, under=disk.tracer if disk else ()
    )
    done: dict[str, Any] = {"exit": code, "killed_at": None if told[-1]["ended"] else kill.partition(":")[0]}
    if disk:
        disk.cut_power()
    elif name == "reboot":
        shutil.rmtree(machine.temporary)
        machine.temporary.mkdir()
    elif insult.truncates:
        done["left"] = round(random.Random(seed).uniform(0.3, 0.99), 3)
        os.truncate(path := machine.store / insult.truncates, int(path.stat().st_size * done["left"]))
    return told[-1]["fields"], done


def _see_doctor(machine: _Machine) -> str:
    """As an operator would, who then takes its advice."""
    command = [sys.executable, "-P", "-m", "perdure", "doctor", "--json", "--store", str(machine.store)]
    report = json.loads(subprocess.run(command, env=os.environ | machine.env, capture_output=True).stdout)
    if report["salvage"]:
        shutil.rmtree(machine.store)
        Path(report["salvage"]["store"]).rename(machine.store)
    return "salvaged" if report["salvage"] else "ok" if report["ok"] else "faulted"


def _copy(machine: _Machine, partition: str) -> _Machine:
    copy = _Machine(shutil.copytree(machine.root, machine.root.with_name(partition)))
    if partition not in ("world", "all"):
        for path in copy.work.iterdir():
            if path.is_file():
                path.unlink()
        lives.furnish(copy.work)
    if partition == "none":
        shutil.rmtree(copy.store)
    return copy


def run(config: Config, cell: Cell, root: Path) -> list[Row]:
    machine, backend, seed = _Machine(root.resolve() / "first"), config["backend"], cell["seed"]
    machine.work.mkdir(parents=True)
    machine.temporary.mkdir()
    lives.furnish(machine.work)
    before, done = _live_and_suffer(machine, backend, cell["insult"], seed)
    done["doctor"] = _see_doctor(machine)
    rows: list[Row] = []
    for partition in fields.PARTITIONS:
        copy, upgraded = _copy(machine, partition), cell["insult"] == "migration"
        _, (after,) = driving.in_a_process(
            lives.second, backend, seed, partition, upgraded, cwd=copy.work, env=copy.env
        )
        found = after.pop("fields")
        survived = {name: [len({*items} & {*found[name]}), len({*items})] for name, items in before.items()}
        sent = len((copy.work / lives.SENT).read_text().split())
        rows.append({"partition": partition, **done, **after, "sent": sent, "fields": survived})
    return rows
