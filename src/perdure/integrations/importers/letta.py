"""A Letta Agent File: its memory blocks, and what the user and the agent said. Tools and prompts are not read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from perdure import BadInput
from perdure.integrations.importers.json_records import DECODER, why_not
from perdure.integrations.importers.rows import Rejected, Row, Rows, Skipped, as_meta, is_blank
from perdure.integrations.importers.source import MIB, Source

FILE_BYTES = 128 * MIB  # it is read whole, since agents refer to blocks that come after them


def read(source: Source) -> Rows:
    document: Any = source.whole(FILE_BYTES)
    try:
        document = DECODER.decode(document)
        document = DECODER.decode(document) if isinstance(document, str) else document  # some are encoded twice
    except (ValueError, RecursionError) as error:
        line = f" on line {error.lineno}" if hasattr(error, "lineno") else ""
        raise BadInput(f"{source.path} is not valid JSON{line} ({why_not(error)})") from None
    if not isinstance(document, dict) or not isinstance(document.get("agents"), list):
        raise BadInput(f"{source.path} is not a Letta Agent File: it has no list of `agents`")
    agents = [agent for agent in document["agents"] if isinstance(agent, dict)]
    scopes = _scopes(agents)
    blocks = _list(document, "blocks")
    for number, block in enumerate(blocks, 1):
        block_id = block.get("id") if isinstance(block, dict) else None
        owners = [scope for agent, scope in zip(agents, scopes, strict=True) if block_id in _list(agent, "block_ids")]
        for scope in owners or [None]:
            yield from _block(f"block {number}", block, scope)
    for place, (agent, scope) in enumerate(zip(agents, scopes, strict=True), 1):
        for number, block in enumerate(_list(agent, "memory_blocks"), 1):
            yield from _block(f"agent {place}, block {number}", block, scope)
        for number, message in enumerate(_list(agent, "messages"), 1):
            yield from _message(f"agent {place}, message {number}", message, agent.get("name"), scope)


def _scopes(agents: list[dict[str, Any]]) -> list[str | None]:
    """Two agents' `human` blocks may be about two people, even if the agents have one name."""
    if len(agents) == 1:
        return [None]
    names = [str(agent.get("name") or agent.get("id") or "") for agent in agents]
    uses = Counter(names)
    return [name if name and uses[name] == 1 else f"{name or 'agent'} {place}" for place, name in enumerate(names, 1)]


def _list(fields: object, name: str) -> list[Any]:
    found = fields.get(name) if isinstance(fields, dict) else None
    return found if isinstance(found, list) else []


def _block(where: str, block: object, scope: object) -> Rows:
    if not isinstance(block, dict):
        yield Rejected(where, "it is not a JSON object")
    elif is_blank(block.get("value")):
        yield Skipped(where, "the block is empty")
    else:
        meta = as_meta({name: block.get(name) for name in ("label", "description", "metadata")})
        text = block["value"].strip() if isinstance(block["value"], str) else block["value"]
        yield Row(where=where, text=text, when=block.get("created_at"), scope=scope, meta=meta)


def _message(where: str, message: object, name: object, scope: object) -> Rows:
    if not isinstance(message, dict):
        yield Rejected(where, "it is not a JSON object")
        return
    role = str(message.get("role")).strip().lower()
    if role in ("user", "assistant") and (text := "\n".join(_said(message)).strip()):
        when, thread = message.get("created_at"), f"letta {name or 'agent'}"
        yield Row(where=where, text=text, when=when, scope=scope, kind="observation", speaker=role, thread=thread)
    elif role in ("user", "assistant", "system", "tool", "approval", "summary"):
        yield Skipped(where, "it is a system message or a tool's")
    else:
        yield Rejected(where, f"its role is {role!r:.40}, which Letta does not have")


def _said(message: dict[str, Any]) -> Iterator[str]:
    """Older agents speak through the tool `send_message`, and get the user's words and heartbeats packed in JSON."""
    calls = [call.get("function") for call in _list(message, "tool_calls") if isinstance(call, dict)]
    sent = [call.get("arguments") for call in calls if isinstance(call, dict) and call.get("name") == "send_message"]
    content = [part for part in _list(message, "content") if isinstance(part, dict)]
    parts = [part.get("text") for part in content if "reasoning" not in str(part.get("type"))]
    for text in sent or parts or [message.get("content")]:
        with suppress(ValueError, RecursionError, TypeError, AttributeError):
            packed = DECODER.decode(text)  # type: ignore[arg-type]
            if sent or packed.get("type") == "user_message":
                text = packed.get("message")
            elif packed.get("type") in ("heartbeat", "login", "system_alert"):
                text = None
        if isinstance(text, str):
            yield text
