"""The knowledge graph of the MCP reference memory server. Each observation and each relation is a memory."""

from __future__ import annotations

from typing import Any

from perdure.integrations.importers import json_records
from perdure.integrations.importers.rows import Rejected, Row, Rows, as_meta, each
from perdure.integrations.importers.source import Source


def read(source: Source) -> Rows:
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
