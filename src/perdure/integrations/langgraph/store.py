"""A LangGraph store whose items are the agent's unverified memories, one key each."""

from __future__ import annotations

import asyncio
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from langgraph.runtime import Runtime, get_runtime
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    validate_op_namespace,
)

from perdure import Agent, BadInput, Memory, WrongState
from perdure.integrations.frameworks import choosing

ROOT = "store"
_TEXT_CHARS = 4_000  # recall also searches the whole value
_RANKED = 1_000
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class Store(BaseStore):
    """`agent` may be a function from the graph's `Runtime` to an agent, which then works only inside a graph."""

    def __init__(self, agent: Agent | Callable[[Runtime[Any]], Agent]) -> None:
        choosing.require_agent(agent)
        self._agent = agent

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        agent, ops = self._agent(get_runtime()) if callable(self._agent) else self._agent, list(ops)
        for op in ops:
            validate_op_namespace(op)
        # As in LangGraph's own stores, reads do not see their batch's writes, and the last write to an item wins.
        results = [_read(agent, op) for op in ops]
        for op in {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}.values():
            _write(agent, op)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))


def _key(*parts: str) -> str:
    return "/".join(re.sub(r"[%/\x00-\x1f]", lambda found: quote(found[0], safe=""), part) for part in (ROOT, *parts))


def _is_item(agent: Agent, memory: Memory) -> bool:
    """Only the scope's own: it could not delete what it merely reads."""
    return (memory.agent, memory.scope) == (agent.name, agent.scope) and isinstance(memory.value, dict)


def _stored(agent: Agent, op: GetOp | PutOp) -> Memory | None:
    memory = agent.get(_key(*op.namespace, op.key))
    return memory if memory and _is_item(agent, memory) else None


def _under(agent: Agent, namespace: tuple[str, ...]) -> list[Memory]:
    return [memory for memory in agent.keyed(_key(*namespace, "")) if _is_item(agent, memory)]


def _fields(memory: Memory) -> dict[str, Any]:
    _, *namespace, key = map(unquote, (memory.key or "").split("/"))
    times = {"created_at": memory.created_at, "updated_at": memory.created_at}
    return {"namespace": tuple(namespace), "key": key, "value": memory.value, **times}


def _read(agent: Agent, op: Op) -> Result:
    if isinstance(op, GetOp):
        return Item(**_fields(memory)) if (memory := _stored(agent, op)) else None
    if isinstance(op, SearchOp):
        return _search(agent, op)
    if isinstance(op, ListNamespacesOp):
        namespaces = {_fields(memory)["namespace"] for memory in _under(agent, ())}
        fitting = (one for one in namespaces if all(_fits(one, condition) for condition in op.match_conditions or ()))
        return sorted({one[: op.max_depth] for one in fitting})[op.offset : op.offset + op.limit]
    return None


def _search(agent: Agent, op: SearchOp) -> list[SearchItem]:
    found = [
        memory
        for memory in _under(agent, op.namespace_prefix)
        if all(_passes(memory.value.get(name), wanted) for name, wanted in (op.filter or {}).items())
    ]
    scores: dict[str, float] = {}
    if found and op.query and op.query.strip():
        scores = {memory.id: 1 / rank for rank, memory in enumerate(agent.recall(op.query, limit=_RANKED), 1)}
        found.sort(key=lambda memory: -scores.get(memory.id, 0))
    page = found[op.offset : op.offset + op.limit]
    return [SearchItem(**_fields(memory), score=scores.get(memory.id)) for memory in page]


def _fits(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    end = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return len(namespace) >= size and all(want in ("*", label) for want, label in zip(condition.path, end, strict=True))


def _passes(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, list | tuple):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(_passes, value, wanted))
    if not isinstance(wanted, dict):
        return bool(value == wanted)
    if any(name.startswith("$") for name in wanted):
        return all(_compares(value, name, other) for name, other in wanted.items())
    return isinstance(value, dict) and all(_passes(value.get(name), inner) for name, inner in wanted.items())


def _compares(value: Any, name: str, other: Any) -> bool:
    if name in ("$eq", "$ne"):
        return bool(value == other) == (name == "$eq")
    if name not in _ORDERINGS:
        raise BadInput(f"a filter has no operator {name}; use one of $eq, $ne, {', '.join(_ORDERINGS)}")
    try:
        return bool(_ORDERINGS[name](float(value), float(other)))
    except (TypeError, ValueError):
        return False


def _write(agent: Agent, op: PutOp) -> None:
    if op.value is None:
        if memory := _stored(agent, op):
            agent.retract(memory)
        return
    key = _key(*op.namespace, op.key)
    spelled = _exact_json(op.value, key)
    value = dict(op.value)
    text = " ".join(f"{key} holds {', '.join(_phrases(value)) or 'nothing'}".replace("\0", " ").split())[:_TEXT_CHARS]
    memory = agent.remember(text, key=key, value=value)
    if memory.status == "unverified" and json.dumps(memory.value, ensure_ascii=False) != spelled:
        agent.retract(memory)  # to perdure 1 and "1" are the same claim, so the old one was kept
        memory = agent.remember(text, key=key, value=value)
    if memory.status != "unverified":
        raise WrongState(f"the key {key} has a stated or verified memory, which a claim cannot replace")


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
