"""Structured results that fit a tool's output schema. Claude Code shows its model these in place of the text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from perdure.checks import fields
from perdure.mcp_client.link import Message

_PROSE = ("message", "content", "result", "text")


def _fits(value: Any, schema: Message, part: Any = None) -> bool:
    from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
    from referencing import Registry

    validator = Draft202012Validator(schema, registry=Registry())  # so that it fetches nothing
    try:
        return bool((validator if part is None else validator.evolve(schema=part)).is_valid(value))
    except Exception:  # the schema is the server's, and may be none
        return False


def saying(result: Message, note: str, schema: Message) -> Message:
    """With the note in a field of its own, or else at the end of a text. Unchanged if neither fits the schema."""
    texts = [{name: f"{result[name]}\n{note}"} for name in _PROSE if isinstance(result.get(name), str)]
    return next((result | more for more in ({"perdure": note}, *texts) if _fits(result | more, schema)), result)


def rebuilt(schema: Message, value: Any, arguments: Mapping[str, Any], note: str) -> Message | None:
    """From a stored result, or from what a check saw. No id or amount is made up."""
    seen = fields.document(value)
    if isinstance(seen, dict) and _fits(seen, schema):
        return saying(seen, note, schema)
    known, built = {**arguments, **(seen if isinstance(seen, dict) else {})}, dict[str, Any]()
    properties = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
    for name, part in properties.items():
        choices = (
            [note] * (name in _PROSE) + ([known[name]] if name in known else []) + [True] * (name in ("success", "ok"))
        )
        choices += [seen, [seen]] if len(properties) == 1 else []
        built.update([(name, one) for one in choices if _fits(one, schema, part)][:1])
    if not _fits(built, schema):
        return None
    return built if note in built.values() else saying(built, note, schema)
