"""The tools' structured output."""

from __future__ import annotations

from typing import Self

from pydantic import BaseModel, Field

import perdure
from perdure.briefing import memory_text
from perdure.integrations import model_text
from perdure.system import ids


class Result(BaseModel):
    def as_text(self) -> str:
        """For a host that does not show structured output to its model."""
        return self.model_dump_json(exclude_none=True)


class Text(Result):
    text: str

    def as_text(self) -> str:
        return self.text


class Browsed(Text):
    action: str | None = Field(default=None, description="After a submit, the id of the form's action.")
    status: str | None = Field(default=None, description="That action's: verified, unknown, refuted or blocked.")
    duplicate_of: str | None = Field(default=None, description="If nothing was sent: the action that had these values.")


class Kept(Result):
    id: str


class Evidence(BaseModel):
    check: str
    outcome: str = Field(description="held, failed or unreadable")
    expected: str
    seen: str
    at: str = Field(description="When it was read.")


def _evidence(found: list[perdure.Evidence]) -> list[Evidence]:
    return [Evidence(**vars(one) | {"at": one.at.isoformat(timespec="seconds")}) for one in found]


class Memory(BaseModel):
    id: str
    kind: str
    status: str
    caution: str | None = Field(None, description="That its check was not run now, and when it last was.")
    source: str
    shared_by: str | None = Field(None, description="The other agent whose memory this is.")
    proof: str | None = Field(None, description="What a check read. Only this is verified.")
    text: str | None = None
    reading: str | None = Field(None, description="In place of `text`: what a model took its check or quote to mean.")
    quote: str | None = Field(None, description="The user's words. Only these are stated.")
    said: str | None = None
    outdated: str | None = None
    passage: str | None = Field(None, description="The part of a long text that matched.")
    key: str | None = None
    changed_from: str | None = None
    doubt: str | None = Field(None, description="Why not to rely on it now.")
    expires: str | None = None
    recorded: str
    score: float | None = None

    @classmethod
    def of(cls, memory: perdure.Memory, reader: str | None = None) -> Self:
        score = None if memory.score is None else round(memory.score, 3)
        return cls.model_validate({**memory_text.fields(memory, reader), "score": score})


class Recalled(Result):
    memories: list[Memory]
    note: str | None = None


class Remembered(Result):
    memory: Memory
    evidence: list[Evidence]
    instead: Memory | None = Field(None, description="What the key holds, if that is not this memory.")
    note: str | None = None

    @classmethod
    def of(cls, memory: perdure.Memory, standing: perdure.Memory | None, quote: str = "") -> Self:
        instead = Memory.of(standing) if standing and standing.id != memory.id else None
        note = memory_text.about_quote(quote, memory)
        return cls(memory=Memory.of(memory), evidence=_evidence(memory.evidence), instead=instead, note=note)


class Action(Result):
    id: str
    status: str = Field(description="running, verified, refuted, unknown, unchecked or blocked")
    reason: str | None = None
    message: str
    attempt: bool = Field(description="True only when you should now make the attempt.")
    next: str
    evidence: list[Evidence] = Field(description="While it is running, how the checks read before the attempt.")
    memories: list[str] = Field(description="The ids of the memories that it earned.")

    @classmethod
    def of(cls, action: perdure.Action) -> Self:
        is_running = action.status == "running"
        return cls(
            id=ids.short(action.id),
            status=action.status,
            reason=action.reason,
            message=action.message,
            attempt=is_running and not action.replayed,
            next=_advice(action),
            evidence=_evidence(action.baseline if is_running else action.evidence),
            memories=[*map(ids.short, action.memories)],
        )


def _advice(action: perdure.Action) -> str:
    if action.status == "running" and action.replayed:
        return "It was begun earlier, and may have happened. Do not do it again: `settle` this id to find out."
    if action.status == "running":
        return "Do it now, once, then `settle` this id whether or not it seemed to work."
    if action.status in ("verified", "unchecked"):
        return "It was done earlier. Do not do it again." if action.replayed else "It is done."
    if action.status == "refuted" and action.replayed:
        return "An earlier attempt may have left an effect. Do not do it again: tell the user, who can resolve it."
    if action.status == "refuted":
        return "It is not done. Deal with the cause, then `intend` with the same key to learn if you may try again."
    return model_text.ADVICE[action.status]


class Goal(Result):
    id: str
    text: str
    status: str = Field(description="active, suspended, done, abandoned, or claimed with no check")
    reason: str | None = None
    name: str | None = None
    progress: str
    evidence: list[Evidence]

    @classmethod
    def of(cls, goal: perdure.Goal) -> Self:
        return cls.model_validate(vars(goal) | {"id": ids.short(goal.id), "evidence": _evidence(goal.evidence)})


class Goals(Result):
    goals: list[Goal]
    omitted: int = Field(description="Older goals that have ended.")


class Checkpoint(Result):
    id: str
    files: int
    bytes: int
    skipped: dict[str, int] = Field(description="For each reason, how many paths it does not hold.")
