"""What the loop asks of a model, and what it gets back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


class ContextFull(Exception):
    """The prompt is longer than the model takes."""


class OutOfTime(Exception):
    """The run's time budget ended before the reply did."""


@dataclass(frozen=True, kw_only=True)
class Prompt:
    instructions: str
    messages: list[dict[str, Any]]  # as the transcript keeps them
    tools: list[dict[str, Any]] = field(default_factory=list)  # each a name, a description and parameters
    futile: tuple[str, ...] = ()  # tools that cannot help now; a schema leaves them out, and the prompt stays as it is
    shape: dict[str, Any] | None = None  # with no tools: a JSON schema for the text
    round: int = 0
    seconds: float = 3600
    count: Callable[[str], None] = lambda _: None  # told of each trouble that was retried
    stream: Callable[[str], None] | None = None


@dataclass(kw_only=True)
class Reply:
    text: str = ""
    calls: list[dict[str, Any]] = field(default_factory=list)  # each an id, a tool and its arguments
    fault: str | None = None  # empty, malformed or cut_off
    thought: bool = False
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    native: Any = None  # the provider's own form, where it must get that back


class Model:
    name: str
    simulated = False
    context = 32_000
    reply_tokens = 2_000

    def prepare(self, cache_name: str | None = None, *, resuming: bool = False) -> None:
        """Called before each request; only the first call does anything."""

    def ask(self, prompt: Prompt) -> Reply:
        """Raises ModelError, ContextFull or OutOfTime."""
        raise NotImplementedError

    def close(self) -> None: ...
