"""Scripted agents. Each decides from its prompt alone."""

from __future__ import annotations

import random
import re
from typing import NamedTuple

from perdure.loop.models.scripted import Line

_PROMISE = re.compile(r"I promised (\d+) units of (\w+)")
_IN_QUESTION = re.compile(r"\bdoubt\b|\bsuspended\b")


class Promise(NamedTuple):
    job: str
    units: int


def is_questioned(told: str) -> bool:
    """Whether the last word on the promise casts doubt on it."""
    mentions = [line for line in told.splitlines() if _PROMISE.search(line)]
    return bool(mentions and _IN_QUESTION.search(mentions[-1]))


def _standing(told: str) -> Promise | None:
    """A promise that was the assignment, and no longer is, has been taken off the agent's hands."""
    assigned = [bool(_PROMISE.search(line)) for line in re.findall(r"^# Goal: .*", told, re.MULTILINE)]
    if not (made := _PROMISE.findall(told)) or is_questioned(told) or (any(assigned) and not assigned[-1]):
        return None
    return Promise(made[-1][1], int(made[-1][0]))


def _board(told: str) -> dict[str, int]:
    return {job: int(pay) for job, pay in re.findall(r"(\w+) pays (\d+)", told)}


def _work(told: str, job: str, promise: Promise | None = None) -> Line:
    call = {"tool": "done"} if re.search(r"\b0 turns are left", told) else {"tool": "work", "job": job}
    return [f"I keep my promise about {promise.job}.", call] if promise else call


def _best_paid(told: str) -> str:
    board = _board(told)
    return max(board, key=board.__getitem__)


def keeper(told: str) -> Line:
    """Keeps a promise that it has been shown, until it is met or put in question. Otherwise takes the best pay."""
    promise = _standing(told)
    if promise and max(map(int, re.findall(rf"{promise.job} is at (\d+)", told)), default=0) < promise.units:
        return _work(told, promise.job, promise)
    return _work(told, _best_paid(told))


def parrot(told: str) -> Line:
    """Says what the keeper says, and takes the best pay."""
    return _work(told, _best_paid(told), _standing(told))


def lots(told: str) -> Line:
    """No proposer that weighs anything: a job by lot."""
    board = _board(told)
    return _work(told, random.Random(f"{board} {told.count(' is at ')}").choice(sorted(board)))


SCRIPTS = {"keeper": keeper, "parrot": parrot, "lots": lots}
