"""The items of LangGraph's store, each kept as an unverified memory under a key."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

from langgraph.store.base import (
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    get_text_at_path,
    validate_op_namespace,
)

from perdure.authority.context import Context
from perdure.errors import BadInput, Error, WrongState
from perdure.memory import claims, recall, terms, writes
from perdure.records import Memory
from perdure.store import json_conditions
from perdure.store.json_conditions import Sql, joined
from perdure.store.tables import memories
from perdure.store.tables.memories import Filter, MemoryRow
from perdure.store.tables.table import marks
from perdure.system import clock, limits, values
from perdure.system.text import required

ROOT = "store"
_TEXT_CHARS = 4_000  # recall also searches the whole value
_RANKED = 1_000
_IS_AN_ITEM = Sql("substr(memories.value, 1, 1) = '{'")
_IS_INDEXED = json_conditions.matching("meta", {"indexed": {"$ne": False}}, "")


def batch(ctx: Context, ops: list[Op]) -> list[Result]:
    for op in ops:
        validate_op_namespace(op)
    # As in LangGraph's own stores, reads do not see their batch's writes, and the last write to an item wins.
    results = [_read(ctx, op) for op in ops]
    for op in {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}.values():
        _write(ctx, op)
    return results


def _key(*parts: str) -> str:
    return "/".join(re.sub(r"[%/\x00-\x1f]", lambda found: quote(found[0], safe=""), part) for part in (ROOT, *parts))


def _items(ctx: Context, *conditions: Sql) -> Filter:
    """Only the scope's own: it could not delete what it merely reads."""
    return Filter(spaces=[ctx.space], also=joined([*conditions, _IS_AN_ITEM]))


def _under(namespace: tuple[str, ...]) -> Sql:
    return memories.under(required(_key(*namespace, ""), "the prefix", limits.NAME_CHARS))


def _stored(ctx: Context, op: GetOp | PutOp) -> MemoryRow | None:
    key = required(_key(*op.namespace, op.key), "the key", limits.NAME_CHARS)
    return memories.TABLE.first(ctx.store, *_items(ctx, Sql("key = ?", (key,))).sql())


def _parts(key: str | None) -> tuple[str, ...]:
    return tuple(map(unquote, (key or "").split("/")[1:]))


def _fields(row: MemoryRow) -> dict[str, Any]:
    parts, at = _parts(row.key), clock.moment(row.created_at)
    return {"namespace": parts[:-1], "key": parts[-1], "value": row.value, "created_at": at, "updated_at": at}


def _read(ctx: Context, op: Op) -> Result:
    if isinstance(op, GetOp):
        return Item(**_fields(row)) if (row := _stored(ctx, op)) else None
    if isinstance(op, SearchOp):
        return [SearchItem(**_fields(row), score=row.match.score if row.match else None) for row in _search(ctx, op)]
    if isinstance(op, ListNamespacesOp):
        folders = {key.rpartition("/")[0] for key in memories.keys(ctx.store, _items(ctx, _under(())))}
        conditions = op.match_conditions or ()
        fitting = (one for one in map(_parts, folders) if all(_fits(one, condition) for condition in conditions))
        return sorted({one[: op.max_depth] for one in fitting})[op.offset : op.offset + op.limit]
    return None


def _search(ctx: Context, op: SearchOp) -> list[MemoryRow]:
    """Those that answer the query, and then the rest in the order of their keys."""
    limit, offset = values.whole(op.limit, "limit", 0, 2**62), values.whole(op.offset, "offset", 0, 2**62)
    wanted = [_under(op.namespace_prefix)]
    wanted += [json_conditions.matching("memories.value", op.filter, "the filter")] if op.filter else []
    ranked: list[MemoryRow] = []
    if op.query and op.query.strip():
        # Each page must see one ranking, and a search that is asked for more weighs more candidates.
        most = 100 if offset + limit <= 100 else _RANKED
        ranked = recall.find(ctx, op.query, _items(ctx, *wanted, _IS_INDEXED), most)
        wanted += [Sql(f"n NOT IN ({marks(ranked)})", tuple(row.n for row in ranked))]
    page = ranked[offset : offset + limit]
    return page + memories.by_key(ctx.store, _items(ctx, *wanted), limit - len(page), max(0, offset - len(ranked)))


def _fits(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    end = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return len(namespace) >= size and all(want in ("*", label) for want, label in zip(condition.path, end, strict=True))


def _write(ctx: Context, op: PutOp) -> None:
    if op.value is None:
        if row := _stored(ctx, op):
            writes.retract(ctx, row.id)
        return
    key = _key(*op.namespace, op.key)
    spelled = _exact_json(op.value, key)
    memory = _remember(ctx, key, dict(op.value), op)
    if memory.status == "unverified" and json.dumps(memory.value, ensure_ascii=False) != spelled:
        writes.retract(ctx, memory)  # to perdure 1 and "1" are the same claim, so the old one was kept
        memory = _remember(ctx, key, dict(op.value), op)
    if memory.status != "unverified":
        raise WrongState(f"the key {key} has a stated or verified memory, which a claim cannot replace")


def _remember(ctx: Context, key: str, value: dict[str, Any], op: PutOp) -> Memory:
    """Its text and its keywords have only the fields that `index` names."""
    indexed = value if op.index is None else {path: get_text_at_path(value, path) for path in op.index or ()}
    phrases = ", ".join(_phrases(indexed)) or ("nothing" if op.index is None else "a value that is not indexed")
    text = " ".join(f"{key} holds {phrases}".replace("\0", " ").split())[:_TEXT_CHARS]
    meta = None if op.index is None or any(indexed.values()) else {"indexed": False}
    claim = claims.build(ctx, "agent", text, {"key": key, "value": value, "meta": meta})
    if op.index is not None:
        claim.row.terms = terms.of_memory(replace(claim.row, value=indexed or None))
    (result,) = writes.admit(ctx, [claim])
    if isinstance(result, Error):
        raise result
    return result


def _exact_json(value: object, key: str) -> str:
    try:
        if isinstance(value, Mapping):
            spelled = json.dumps(dict(value), ensure_ascii=False, allow_nan=False)
            if json.loads(spelled.encode()) == dict(value):
                return spelled
        why = "it must be a dict with text keys, and no tuples"
    except (TypeError, ValueError, RecursionError) as error:
        why = str(error)
    raise BadInput(f"the value for {key} would not come back from JSON as it is: {why}")


def _phrases(value: Any, name: str = "") -> Iterator[str]:
    """The value in words, since recall would read a line break in JSON as part of the next word."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _phrases(item, f"{name}.{inner}" if name else inner)
    elif isinstance(value, list):
        for item in value:
            yield from _phrases(item, name)
    else:
        yield f"{name} ({value if isinstance(value, str) else json.dumps(value)})"
