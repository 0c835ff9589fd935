"""What the loop asks of a model and gets back; and calls as JSON in plain text, for a model with no tool calling."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from perdure.loop import prompts
from perdure.system import ids

_THINKING = re.compile(r"<(think|thinking|reasoning)>.*?(?:</\1>|\Z)|\A(?:(?!<think).)*?</think(?:ing)?>", re.DOTALL)
_MOST_STARTS = 20
BUSY_SECONDS = 3_600.0
_EXAMPLE = (
    "# Goal: Write blue to sky.txt, then green to grass.txt.\nIt is done when these checks hold:\n"
    "- failed: file sky.txt: expected blue, saw no such file\n"
    "- failed: file grass.txt: expected green, saw no such file",
    '{"tool": "write", "arguments": {"path": "sky.txt", "content": "blue"}}',
    "Verified: Write sky.txt\nStill to do: file grass.txt: expected green, saw no such file",
    '{"tool": "write", "arguments": {"path": "grass.txt", "content": "green"}}',
    f"Verified: Write grass.txt\n{prompts.CHECKS_HOLD}",
    '{"tool": "done", "arguments": {}}',
    "That was an example, and none of it happened. The real work follows.",
)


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
    patience: float = BUSY_SECONDS  # for a provider that is busy
    wait: Callable[[float, str], None] = lambda seconds, _why: time.sleep(seconds)  # before a retry
    stream: Callable[[str], None] | None = None


@dataclass(kw_only=True)
class Reply:
    text: str = ""
    calls: list[dict[str, Any]] = field(default_factory=list)  # each an id, a tool and its arguments
    fault: str | None = None  # empty, malformed, cut_off or refused
    why_refused: str = ""
    thought: bool = False
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # in dollars, where the model's price is known
    native: Any = None  # the provider's own form, where it must get that back


class Model:
    name: str
    simulated = False
    has_a_price = False
    context = 32_000
    reply_tokens = 2_000

    def prepare(self, cache_name: str | None = None, *, resuming: bool = False) -> None:
        """Called before each request; only the first call does anything."""

    def ask(self, prompt: Prompt) -> Reply:
        """Raises ModelError, ContextFull or OutOfTime."""
        raise NotImplementedError

    def close(self) -> None: ...


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text).strip() if "</think" in text or text.lstrip().startswith("<") else text.strip()


def instructions(tools: list[dict[str, Any]]) -> str:
    told = ['Reply with one JSON object and nothing else: {"tool": NAME, "arguments": {...}}. The tools:']
    for tool in tools:
        properties, needed = tool["parameters"].get("properties", {}), tool["parameters"].get("required", ())
        names = ", ".join(name + "?" * (name not in needed) for name in properties)
        hints = "".join(f" {name}: {one['description']}" for name, one in properties.items() if "description" in one)
        told.append(f"- {tool['name']}({names}): {tool['description']}{hints}")
    return "\n".join(told)


def example(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A worked example, as turns: a small model takes one in its instructions for the task itself."""
    turns = _EXAMPLE if {"write", "done"} <= {tool["name"] for tool in tools} else ()
    roles = ("user", "assistant")
    return [{"role": roles[place % 2], "content": text, "calls": [], "model": ""} for place, text in enumerate(turns)]


def schema(tools: list[dict[str, Any]]) -> dict[str, Any]:
    def one(tool: dict[str, Any]) -> dict[str, Any]:
        properties = {"tool": {"const": tool["name"]}, "arguments": tool["parameters"]}
        return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}

    shared = {name: part for tool in tools for name, part in tool["parameters"].get("$defs", {}).items()}
    return {"anyOf": [*map(one, tools)]} | ({"$defs": shared} if shared else {})


def spelled(call: Mapping[str, Any]) -> str:
    return json.dumps({"tool": call["tool"], "arguments": call["arguments"]}, ensure_ascii=False)


def as_call(value: Any) -> dict[str, Any] | None:
    """The arguments may stand under `arguments`, or beside the tool's name."""
    if not isinstance(value, Mapping) or not isinstance(name := value.get("tool", value.get("name")), str):
        return None
    beside = {key: item for key, item in value.items() if key != ("tool" if "tool" in value else "name")}
    if not isinstance(arguments := beside.get("arguments", beside), dict) or not (
        "tool" in value or "arguments" in value
    ):
        return None
    return {"id": ids.random("call_"), "tool": name, "arguments": arguments}


def first_object(text: str) -> tuple[str, Any]:
    """The text before the first JSON object, and that object; or all the text, and None."""
    for start in [found.start() for found in re.finditer(r'\{\s*"', text)][:_MOST_STARTS]:
        try:
            value, _ = json.JSONDecoder(strict=False).raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        return re.sub(r"```\w*\s*$|<tool_call>\s*$", "", text[:start]).strip(), value
    return text, None
