"""What every host's events and replies come down to. The hosts look alike, and differ in ways that fail quietly."""

from __future__ import annotations

import os
from typing import Any, ClassVar

from perdure import system
from perdure.errors import BadInput
from perdure.system import ids, limits, values
from perdure.system.text import choice, storable

Table = dict[str, Any]
MOMENTS = ("start", "prompt", "before", "after", "batch", "subagent", "compact", "stop", "end")
_TRANSCRIPT_TAIL = 4 * limits.MIB


class Edit:
    """What a tool means to do to one file: give it a `content`, remove it, or make `changes` from old to new text."""

    def __init__(
        self,
        path: str,
        *,
        content: str | None = None,
        changes: list[tuple[str, str]] | None = None,
        removes: bool = False,
    ) -> None:
        self.path, self.content, self.changes, self.removes = path, content, changes or [], removes


class Ending:
    """How a call ended, by the host's word: `succeeded`, `failed`, `interrupted`, or `returned` with no status.

    `output` is what a command printed, in which perdure looks for a test runner's report.
    """

    def __init__(self, how: str, why: str = "", output: str = "") -> None:
        self.output = output
        self.how, self.why = choice(how, "how", ("succeeded", "failed", "interrupted", "returned")), why


class Reply:
    def __init__(self) -> None:
        self.context: list[str] = []  # for the model
        self.refusal: str | None = None  # denies a call, or holds back a stop
        self.notices: list[str] = []  # for the user


class Event:
    """One event of a host. `payload` is its JSON, `name` the host's name for it, and `moment` perdure's."""

    def __init__(self, host: Host, payload: Table) -> None:
        payload = host.translated(payload)
        self.host, self.payload = host, payload
        self.name = text_of(payload, "hook_event_name")
        self.moment = host.moments.get(self.name)
        self.session = self.optional("session_id")[: limits.NAME_CHARS // 2]
        self.cwd = self.optional("cwd") or os.getcwd()
        self.tool = self.optional("tool_name")
        self.command: str | None = None
        self.edits: list[Edit] = []
        if self.moment in ("before", "after") and self.tool in host.tools:
            if not isinstance(given := payload.get("tool_input"), dict):
                raise BadInput(f"the {self.name} event has no `tool_input` table")
            host.read_call(self, given)

    def optional(self, name: str) -> str:
        return storable(value) if isinstance(value := self.payload.get(name), str) else ""

    @property
    def call(self) -> str:
        """What pairs the two events of one call. Where the host gives no id, it is what the call works on."""
        subject = self.command or [edit.path for edit in self.edits]
        return call_key(self.optional("tool_use_id") or values.digest([self.tool, subject]))

    def transcript_tail(self, start: int = 0) -> tuple[bytes, int]:
        """The end of the host's own transcript, from `start` at the earliest, and its size."""
        try:
            with open(system.open_to_read(self.optional("transcript_path")), "rb") as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(start if start <= size else 0, size - _TRANSCRIPT_TAIL))
                return file.read(_TRANSCRIPT_TAIL), size
        except (OSError, ValueError):
            return b"", 0


class Host:
    """A coding agent: what it calls its events and tools, and where a project keeps its settings."""

    name: ClassVar[str]
    title: ClassVar[str]
    moments: ClassVar[dict[str, str]]  # for each of the host's events
    tools: ClassVar[tuple[str, ...]]  # those that run a command or edit a file
    hooks_file: ClassVar[str]
    servers_file: ClassVar[str]
    next_step: ClassVar[str] = ""  # what the user must still do after an install
    timeout_unit: ClassVar[int] = 1  # in a second
    summary_mark: ClassVar[bytes | None] = None  # in the transcript, where no event follows a compaction
    hears_before_a_call: ClassVar[bool] = True  # whether context in the reply to `before` reaches the model

    def translated(self, payload: Table) -> Table:
        """The event with its common fields under their usual names. With an empty `hook_event_name` it is ignored."""
        return payload

    def read_call(self, event: Event, given: Table) -> None:
        """Set the event's `command` or `edits` from `given`, the tool's input."""
        raise NotImplementedError

    def ending(self, event: Event) -> Ending:
        """How the call ended, by the event that follows it."""
        raise NotImplementedError

    def last_message(self, event: Event) -> str:
        """What the model said last, by the event of its stop."""
        return event.optional("last_assistant_message")

    def never_ran(self, event: Event) -> dict[str, str]:
        """The ids of the calls in a batch that the host refused, each with its reason."""
        return {}

    def background(self, event: Event) -> list[str]:
        """The command of each task that still runs at a stop and will wake the model; empty for one that has none."""
        return []

    def refuse(self, event: Event, reason: str) -> dict[str, Any]:
        """The reply that denies a call, or holds back a stop."""
        if event.moment == "stop":
            return {"decision": "block", "reason": reason}
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": event.name, **decision}}

    def encode(self, event: Event, reply: Reply) -> Table:
        """Never an `allow`, which would skip the host's own question to the user."""
        answer: Table = {"systemMessage": "\n".join(reply.notices)} if reply.notices else {}
        if reply.refusal:
            return answer | self.refuse(event, reply.refusal)
        if reply.context:
            context = "\n\n".join(reply.context)
            answer["hookSpecificOutput"] = {"hookEventName": event.name, "additionalContext": context}
        return answer


def call_key(given: str) -> str:
    return ids.derived("t", given)


def text_of(table: object, name: str) -> str:
    if not isinstance(table, dict) or not isinstance(value := table.get(name), str):
        raise BadInput(f"the event has no text in `{name}`")
    return value
