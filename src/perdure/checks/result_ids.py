"""Finding the id of what a write made in its result, whose shape nobody has said."""

from __future__ import annotations

import re
from typing import Any

from perdure.checks import fields, references
from perdure.checks.reading import Unreadable
from perdure.checks.tool_names import words
from perdure.system import secrets

_IN_A_SENTENCE = re.compile(r"(?i)\b(?:id|number|no\.)\W{1,3}([\w-]*\d[\w-]*)|#(\w*\d[\w-]*)|\b([a-z]+[-_]\d[\w-]*)")


def filled(arguments: dict[str, Any], result: Any) -> dict[str, Any]:
    return {
        name: _id_in(fields.document(result), name, found)
        if isinstance(value, str) and (found := references.RESULT.fullmatch(value))
        else value
        for name, value in arguments.items()
    }


def _id_in(result: Any, name: str, placeholder: re.Match[str]) -> Any:
    """At the path that the plan gives, or else under the argument's name or its last word, near the top."""
    try:
        return references.result_part(result, placeholder)
    except Unreadable as error:
        lacking = error
    wanted = words(name)
    if isinstance(result, dict | list):
        leaves = [leaf for leaf in fields.leaves(result) if type(leaf.value) in (str, int) and not leaf.lists]
        found = [leaf.value for leaf in leaves if leaf.name == wanted]
        found = found or [leaf.value for leaf in leaves if leaf.name == wanted[-1:]]
    elif isinstance(result, str) and len(result.split()) > 1:
        found = [int(one) if one.isdecimal() else one for one in map("".join, _IN_A_SENTENCE.findall(result[:500]))]
    else:
        found = [result] if type(result) in (str, int) and result != "" else []
    if len({*found}) != 1 or secrets.MASK in str(found[0]):
        raise lacking
    return found[0]
