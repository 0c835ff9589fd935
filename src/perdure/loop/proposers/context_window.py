"""A model's context window, kept as a transcript: messages with a `role` of user, assistant or tool."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from perdure.briefing import budget
from perdure.documents import transcripts
from perdure.loop.base import Run
from perdure.store.tables import incarnations
from perdure.store.tables.incarnations import EntryRow
from perdure.system import secrets, values

Message = dict[str, Any]


@dataclass(frozen=True)
class Pending:
    key: str
    reply: Message
    place: int  # among the reply's calls


class ContextWindow:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._transcript: str | None = None
        self._rows: list[EntryRow] = []
        self._as_of: object = None

    @property
    def messages(self) -> list[Message]:
        return [row.message for row in self._rows]

    def refresh(self) -> None:
        """Follow the store: another process may have gone on, and the operator may have erased or reopened."""
        ctx, state = self._run.ctx, self._run.row.state
        life = incarnations.current(ctx.store, ctx.space)
        if life and life.mode != "fresh" and life.id != state.get("opened"):
            state |= {"opened": life.id, "transcript": life.transcript}
        self._transcript = state.get("transcript")
        as_of = self._transcript and incarnations.standing(ctx.store, self._transcript)
        if (self._transcript, as_of) != self._as_of:
            self._rows = incarnations.entries(ctx.store, self._transcript) if self._transcript else []
        self._as_of = (self._transcript, as_of)

    def is_whole(self) -> bool:
        """Whether it can be sent: nothing is erased, and all of it is the loop's own."""
        return bool(self._rows) and all(isinstance(one, dict) and "tick" in one for one in self.messages)

    def begin(self) -> None:
        ctx = self._run.ctx
        if self._rows or self._transcript is None:
            self._transcript = transcripts.begin(ctx, "fresh").transcript
        self._run.row.state["transcript"], self._rows, self._as_of = self._transcript, [], None

    def add(self, message: Message) -> None:
        """Inside a transaction. The stored copy has its credentials masked, and says so if that changed a call."""
        assert self._transcript is not None
        message = values.plain(message | {"tick": self._run.row.ticks + 1}, "the message")
        masked = secrets.mask_value(message)
        if masked != message and message["role"] == "assistant":
            masked.pop("native", None)
            for call, given in zip(masked["calls"], message["calls"], strict=True):
                call |= {"masked": True} if call != given else {}
        self._rows.append(transcripts.add(self._run.ctx, self._transcript, masked))
        self._as_of = (self._transcript, (len(self._rows), len(self._rows)))

    def pending(self) -> Pending | None:
        """The first call of the last reply that has no result."""
        for answered, row in enumerate(reversed(self._rows)):
            message = row.message
            if not isinstance(message, dict) or "tick" not in message or message["role"] == "user":
                return None
            if message["role"] == "assistant":
                return (
                    Pending(f"call:{row.id}:{answered}", message, answered)
                    if answered < len(message["calls"])
                    else None
                )
        return None

    def tokens(self, before_any_reply: int) -> int:
        """The provider's count at the last reply, and an estimate for what came after it."""
        estimate = 0
        for message in reversed(self.messages):
            if message.get("tokens"):
                return int(message["tokens"]) + estimate
            estimate += budget.quarters(message["content"] + str(message.get("calls", ""))) // 3 + 8
        return before_any_reply + estimate
