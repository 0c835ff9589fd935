"""A packet's checks, in which `{fact.NAME}` stands for a fact or for a cell of the row that is sent."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from perdure.checks import parser
from perdure.checks.base import Check
from perdure.errors import BadInput

_FACT = re.compile(r"\{fact\.([\w.-]+)\}")
_DATA = ("params", "args", "where", "json", "equals", "contains", "at_least", "at_most", "changes_by", "count", "fact")
_OF_ONE_VALUE = ("equals", "changes_by", "at_least", "at_most")
_ESCAPES: dict[str, Callable[[str], str]] = {"http": lambda text: quote(text, safe=""), "matches": re.escape}

Template = dict[str, Any]


def _fill(value: Any, facts: Mapping[str, str], option: str) -> Any:
    if isinstance(value, dict):
        return {name: _fill(item, facts, option) for name, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, facts, option) for item in value]
    escape = _ESCAPES.get(option, str)
    return _FACT.sub(lambda found: escape(facts[found[1]]), value) if isinstance(value, str) else value


def filled(templates: Sequence[Template], facts: Mapping[str, str]) -> list[Check]:
    return [parser.parse({name: _fill(value, facts, name) for name, value in one.items()}) for one in templates]


def named_in(value: object) -> list[str]:
    return _FACT.findall(str(value))


def _is_named(name: str, text: str) -> bool:
    """`tax_id`, `tax-id`, `Tax ID` and `taxId` are one name."""
    letters = re.findall(r"[^\W_]", name.casefold())
    return bool(letters and re.search(rf"(?<![\w-])[_-]*{'[ _-]*'.join(letters)}[_-]*(?![\w-])", text.casefold()))


def require_one_value(template: Template, sensitive: Collection[str]) -> None:
    """A check's evidence keeps a part of what it read, in which only values from the environment can be masked."""
    selected = " ".join(re.findall(r"(?is)\bselect\b(.*?)(?:\bfrom\b|$)", str(template.get("query", ""))))
    if aimed_at := [name for name in sensitive if _is_named(name, f"{template.get('at', '')},{selected}")]:
        raise BadInput(
            f"a check that reads `{aimed_at[0]}` would store that sensitive value. Have it read another field, or a "
            "count; or give the value with --env"
        )
    if not any(isinstance(template.get(name), str | int | float) for name in _OF_ONE_VALUE):
        raise BadInput(
            "a check that reads whole records would store their sensitive values. Have it read one value, with "
            f"{', '.join(_OF_ONE_VALUE)}, as in `at=0.sku equals={{fact.sku}}`; or give the values with --env"
        )


def validate(template: Template, facts: Collection[str], columns: Collection[str]) -> None:
    """A value is only ever data: never a part of a query, a command or a path."""
    for option, value in template.items():
        if named_in(value) and option not in (*_DATA, *_ESCAPES):
            raise BadInput(
                f"`{{fact.…}}` cannot be used in `{option}`; use it in an http address, {', '.join(_DATA[:6])}"
            )
    if unknown := [name for name in named_in(template) if name not in (*facts, *columns)]:
        raise BadInput(f"a check names `{unknown[0]}`, and the packet has no such fact or column that is not sensitive")
    if "{result" in str(template):
        raise BadInput("a form has no result for `{result.…}`; name the record by `{fact.NAME}`")
    if re.match(r"[^/]*//[^/]*\{fact\.", str(template.get("http"))):
        raise BadInput("`{fact.…}` cannot name the host of a check")
    if columns and "changes_by" not in template and not {*named_in(template)} & {*columns}:
        raise BadInput(
            f"a check must tell one row from another; name a column in it, like {{fact.{next(iter(columns))}}}"
        )
