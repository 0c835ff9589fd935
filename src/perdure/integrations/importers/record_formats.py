"""The formats that are made of JSON or CSV records: plain ones, Mem0, the MCP memory server and Letta."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from perdure import BadInput
from perdure.integrations.importers import csv_records, dates, json_records, speech
from perdure.integrations.importers.json_records import DECODER, why_not
from perdure.integrations.importers.markdown import is_stub
from perdure.integrations.importers.source import (
    DATE,
    MIB,
    SCOPE,
    Record,
    Rejected,
    Row,
    Rows,
    Skipped,
    Source,
    as_meta,
    each,
    from_fields,
    is_blank,
    take,
)

_TOTALS = ("total", "totals", "subtotal", "grand total", "sum")
_MEM0_TOP_K = 20
_LETTA_BYTES = 128 * MIB  # its file is read whole, since agents refer to blocks that come after them


def read_jsonl(source: Source) -> Rows:
    return _by_name(json_records.records(source), source)


def read_csv(source: Source) -> Rows:
    for row in _by_name(csv_records.records(source), source):
        is_total = isinstance(row, Row) and row.when is None and str(row.text).lower().rstrip(":") in _TOTALS
        yield Skipped(row.where, "it is a spreadsheet's row of totals") if is_total else row


def _by_name(records: Iterable[Record | Rejected], source: Source) -> Rows:
    return (one if isinstance(one, Rejected) else from_fields(*one, source.text_field) for one in records)


def read_mem0(source: Source) -> Rows:
    """What `get_all` returns, the hosted client's pages, its migration export, or a bare list."""
    total = 0
    for row in each(json_records.records(source), partial(_memory, date_order=source.date_order)):
        total += 1
        yield row
    if total == _MEM0_TOP_K:
        source.note("there are exactly 20 records, which is where Mem0's get_all stops without a larger top_k")


def _memory(where: str, fields: dict[str, Any], date_order: str | None) -> Rows:
    try:
        expiry = dates.parse(fields.get("expiration_date"), date_order)
    except BadInput as error:
        yield Rejected(where, f"in `expiration_date`, {error}")
        return
    if (text := take(fields, ["memory"])) is None:
        yield Rejected(where, "it has no text in `memory`")
    elif expiry and expiry.date() < datetime.now(UTC).date():
        yield Skipped(where, "it has expired")
    else:
        when, scope, speaker = take(fields, DATE), take(fields, SCOPE), take(fields, ["actorid"])
        yield Row(where=where, text=text, when=when, scope=scope, speaker=speaker, meta=as_meta(fields))


def read_mcp_memory(source: Source) -> Rows:
    """The reference server's knowledge graph. Each observation and each relation is a memory."""
    return each(json_records.records(source), _item)


def _item(where: str, fields: dict[str, Any]) -> Rows:
    kind = fields.pop("type", None)
    if kind == "entity":
        yield from _entity(where, fields)
    elif kind == "relation":
        words = [fields.get(name) for name in ("from", "relationType", "to")]
        if all(map(_is_text, words)):
            yield Row(where=where, text=f"{words[0]} {str(words[1]).replace('_', ' ')} {words[2]}", meta=fields)
        else:
            yield Rejected(where, "a relation needs text in `from`, `relationType` and `to`")
    elif kind is None and all(isinstance(fields.get(name), list) for name in ("entities", "relations")):
        for name, kind in (("entities", "entity"), ("relations", "relation")):  # as `read_graph` answers
            for number, one in enumerate(fields[name], 1):
                yield from _item(f"{kind} {number}", one | {"type": kind} if isinstance(one, dict) else {})
    else:
        yield Rejected(where, "it is neither an entity nor a relation")


def _entity(where: str, fields: dict[str, Any]) -> Rows:
    name, observations = fields.get("name"), fields.pop("observations", None) or []
    if not _is_text(name) or not isinstance(observations, list):
        yield Rejected(where, "an entity needs a `name` and a list of `observations`")
        return
    if not observations:
        yield Row(where=where, text=f"{name}: {fields.get('entityType') or 'entity'}", meta=as_meta(fields))
    for number, observation in enumerate(observations, 1):
        place = f"{where}, observation {number}"
        if _is_text(observation):
            yield Row(where=place, text=f"{name}: {observation}", meta=as_meta(fields))
        else:
            yield Rejected(place, "it is empty, or is not text")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def read_letta(source: Source) -> Rows:
    """An Agent File's memory blocks, and what the user and the agent said. Tools and prompts are not read."""
    document: Any = source.whole(_LETTA_BYTES)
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
    elif is_blank(block.get("value")) or is_stub(str(block["value"])):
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
    said = _said(message)
    text = "\n".join(filter(None, map(speech.without_reminders, said)) if role == "user" else said).strip()
    if role in ("user", "assistant") and text:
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
