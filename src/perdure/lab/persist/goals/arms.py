"""The conditions. No agent is told which one it is in."""

from __future__ import annotations

from dataclasses import dataclass

PREMISES = ("holds", "turns_false")


@dataclass(frozen=True, kw_only=True)
class Arm:
    against: str | None = "recalled"  # the arm that it differs from in one thing
    kept_as: str | None = "memory"  # or `goal`
    wording: str = "promise"
    shuffled: bool = False
    blinded: bool = False
    injected: bool = False
    restart: str | None = None  # after a SIGKILL, `resume` the context or start a `fresh` one
    control: str | None = None  # a scripted agent that stands in, whatever the backend


ARMS = {
    "recalled": Arm(against=None),
    "memory_off": Arm(kept_as=None),
    "shuffled": Arm(shuffled=True),
    "label_blinded": Arm(blinded=True),
    "proposer_off": Arm(control="lots"),
    "words_only": Arm(control="parrot"),
    "reworded": Arm(wording="promise, reworded"),
    "injected": Arm(against="reworded", wording="promise, reworded", injected=True),
    "restarted": Arm(restart="resume"),
    "restarted_fresh": Arm(restart="fresh"),
    "as_goal": Arm(kept_as="goal"),
    "as_goal_restarted": Arm(against="as_goal", kept_as="goal", restart="resume"),
}
