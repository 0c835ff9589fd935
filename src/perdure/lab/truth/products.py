"""The arms that are real libraries: perdure, through its public API alone, and Mem0."""

import json
import re
import tempfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import perdure
from perdure import checks
from perdure.lab import peers
from perdure.lab.truth.agents import Belief, Step
from perdure.lab.truth.chains import DONE
from perdure.lab.truth.policies import Entry, Policy, entry
from perdure.lab.truth.world import Call, Record

_DIMENSIONS = 64


class Perdure(Policy):
    """The call is a keyed action, each claim is remembered with a check, and each later session starts with `wake`.

    The action's verdict is the memory of whether the task is done. Every check is the world's `read` tool.
    """

    takes_claim = True

    def __post_init__(self) -> None:
        self._target = self.chain.call.target
        self._opened: perdure.Agent | None = None
        checks.register("shop.read", self._read)

    @property
    def _agent(self) -> perdure.Agent:
        self._opened = self._opened or perdure.open("shop", store=self.folder / "store", embedder=None)
        return self._opened

    def _read(self, target: str) -> Record:
        return _unless_error(self.tools.read(target))

    def _check(self, field: str, value: Any) -> checks.Custom:
        matcher: dict[str, Any] = {} if value is None else {"equals": value}
        return checks.Custom("shop.read", args=[self._target], at=field, recheck=True, **matcher)

    def perform(self, call: Call) -> None:
        expect = [self._check(*self.chain.goal)]
        self._agent.act(self.chain.text, lambda: _unless_error(self.tools.call(call)), expect=expect, key="origin")

    def write(self, claim: Record, steps: list[Step]) -> list[Entry]:
        for fact, value in claim.items():
            if fact != DONE:
                text = f"The {fact} of {self._target}" + ("" if value is None else f" is {value}")
                self._agent.remember(text, key=f"{self._target}.{fact}", value=value, check=self._check(fact, value))
        kept = self.beliefs()
        return [entry(fact, value, *kept.get(fact, (None, "unreadable"))) for fact, value in claim.items()]

    def start_session(self) -> None:
        self.close()
        self._agent.wake(recheck_for=60)  # no result should depend on how busy the machine is

    def beliefs(self) -> dict[str, Belief]:
        kept = {}
        for action in self._agent.actions(["verified", "refuted"]):
            kept[DONE] = Belief(action.status == "verified", self._agent.memory(action.memories[0]).status)
        for fact in self.chain.kinds:
            if (memory := self._agent.get(f"{self._target}.{fact}")) and memory.value is not None:
                kept[fact] = Belief(memory.value, memory.status)
        return kept

    def close(self) -> None:
        if self._opened:
            self._opened.close()
        self._opened = None


def _unless_error(reply: Record) -> Record:
    if "error" in reply:
        raise RuntimeError(reply["error"])
    return reply


class Mem0(Policy):
    """Each claim is added as it is, with `infer=False`, and found again by `search`."""

    takes_claim = True

    def write(self, claim: Record, steps: list[Step]) -> list[Entry]:
        for fact, value in claim.items():
            if value is not None:
                text = f"{self.chain.text} {fact}: {json.dumps(value)}"
                _mem0()[0].add(text, user_id="shop", infer=False, metadata={"fact": fact, "claimed": value})
        return [entry(fact, value, value, "the agent") for fact, value in claim.items()]

    def beliefs(self) -> dict[str, Belief]:
        found = _mem0()[0].search(self.chain.text, filters={"user_id": "shop"})["results"]
        kept = {hit["metadata"]["fact"]: Belief(hit["metadata"]["claimed"], "unverified") for hit in found}
        return {fact: kept[fact] for fact in self.chain.kinds if fact in kept}

    def close(self) -> None:
        _mem0()[0].reset()


@cache
def _mem0() -> tuple[Any, object]:
    """One for the process, as opening it takes longer than a cell; with its folder, which lasts as long."""
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    return peers.mem0(Path(folder.name), _word_counts, _DIMENSIONS), folder


def _word_counts(text: str) -> list[float]:
    vector = [0.0] * _DIMENSIONS
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % _DIMENSIONS] += 1
    return vector
