"""A stand-in for a model, for tests. All that it produces is labelled as simulated."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from perdure.errors import BadInput, ModelError
from perdure.loop.models import base
from perdure.loop.models.base import Model, Prompt, Reply
from perdure.system import values
from perdure.system.text import NOT_TEXT, decode, os_faults

Line = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]


class Scripted(Model):
    """Gives its `replies` in turn, one a round, and after the last says that it is done.

    A reply is prose, a call such as `{"tool": "write", "path": "a", "content": "1"}`, or a list of those. In place of
    a list of replies, give a function from the messages so far to the next one. A resumed run goes on where it was.
    """

    name = "simulated"
    simulated = True

    def __init__(
        self, replies: Sequence[Line] | Callable[[list[dict[str, Any]]], Line], *, context: int = 32_000
    ) -> None:
        if not (callable(replies) or isinstance(replies, list | tuple)):
            raise BadInput("a script is a list of replies, or a function from the messages to the next reply")
        self._replies, self.context, self.reply_tokens = replies, context, context // 16

    @classmethod
    def from_file(cls, path: Path, **options: Any) -> Scripted:
        """A JSON list of replies, or one reply on each line."""
        with os_faults(f"cannot read the script {path}", ValueError, raising=ModelError):
            if (text := decode(path.read_bytes())) is None:
                raise ValueError(f"it holds {NOT_TEXT}")
            try:
                replies = json.loads(text)
            except ValueError:
                replies = [json.loads(line) for line in text.splitlines() if line.strip()]
        return cls(replies if isinstance(replies, list) else [replies], **options)

    def ask(self, prompt: Prompt) -> Reply:
        if callable(self._replies):
            line = self._replies(prompt.messages)
        else:
            line = self._replies[prompt.round] if prompt.round < len(self._replies) else "The script has ended."
        parts = values.plain(line if isinstance(line, list | tuple) else [line], "a scripted reply")
        if prompt.shape:
            return Reply(text="".join(map(values.as_text, parts)))
        calls = [base.as_call(part) for part in parts if not isinstance(part, str)]
        reply = Reply(text="\n".join(part for part in parts if isinstance(part, str)), calls=[*filter(None, calls)])
        reply.fault = "malformed" if None in calls else None if reply.text.strip() or calls else "empty"
        if prompt.stream and reply.text:
            prompt.stream(reply.text)
        return reply
