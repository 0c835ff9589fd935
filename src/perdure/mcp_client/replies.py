"""A tool's result as the value that it stands for."""

from __future__ import annotations

from typing import Any

from perdure.mcp_client.link import Message
from perdure.system import values

_WRAPPERS = ("result", "content")  # a tool that gives anything but a table has it wrapped in one


class Failed(RuntimeError):
    """The server answered with an error. `code` is set if it was the protocol's, and not the tool's."""

    code: int | None = None


def value_of(answer: Message) -> Any:
    if error := answer.get("error"):
        failed = Failed(str(error.get("message")))
        failed.code = error.get("code", 0)
        raise failed
    result = answer.get("result", {})
    if result.get("resultType", "complete") != "complete":
        raise Failed("it asks for input before it answers")
    blocks = result.get("content")
    texts = [*map(_text, blocks)] if isinstance(blocks, list) else []
    if result.get("isError"):
        raise Failed("\n".join(texts) or "it reported an error")
    if (structured := result.get("structuredContent")) is not None:
        is_wrapped = isinstance(structured, dict) and len(structured) == 1 and next(iter(structured)) in _WRAPPERS
        return next(iter(structured.values())) if is_wrapped else structured
    if not isinstance(blocks, list):
        raise ConnectionError("the server's result has no content")
    # A list comes as a block for each item.
    return (
        f"[{','.join(texts)}]" if texts[1:] and all(one[:1] + one[-1:] == "{}" for one in texts) else "\n".join(texts)
    )


def _text(block: Any) -> str:
    inner = block.get("resource", block) if isinstance(block, dict) else block
    if isinstance(inner, dict) and isinstance(text := inner.get("text"), str):
        return text
    kind = block.get("type") if isinstance(block, dict) else None
    return f"({kind!s:.40} {values.digest(block)[:12]})"
