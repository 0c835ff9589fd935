"""`at` and `where`: the part of a reading that a check is about."""

from __future__ import annotations

import re
from typing import Any

from perdure.checks import answers, formats, matchers, paths
from perdure.checks.base import Check
from perdure.checks.paths import ABSENT, Matches
from perdure.checks.reading import NotUnderstood, Reading, Unreadable, missing, too_large
from perdure.structs import replace
from perdure.system import threads, values
from perdure.system.text import NOT_TEXT

_ALWAYS_QUICK = 4096  # characters that no parser takes long over
_TRUTHS = {"true": ("1", "yes", "y", "on", "t"), "false": ("0", "no", "n", "off", "f")}
_FORMATTED = r"[^\w]{0,3}\d[\d.,'\s]*(?:\W{0,2}|\s[A-Z]{3})"  # such as 1,200.50 or $5 or 12,50 EUR


def narrow(check: Check, reading: Reading) -> Reading:
    if reading.absent or reading.flawed:
        return reading
    if reading.oversize:
        raise Unreadable(too_large("the file"))
    if reading.binary:
        raise Unreadable(f"it is {NOT_TEXT} ({reading.value}), in which no path can be followed")
    is_quick = reading.document or (isinstance(reading.value, str) and len(reading.value) < _ALWAYS_QUICK)
    if is_quick and not paths.is_jsonpath(check.spec.get("at", "")):
        return _narrow(check, reading)
    return threads.within(check.timeout, lambda: _narrow(check, reading))


def _narrow(check: Check, reading: Reading) -> Reading:
    path, is_file = check.spec.get("at"), check.kind == "file"
    document = reading.document or formats.Document(reading.value if reading.parsed is None else reading.parsed)
    if isinstance(document.root, str) and not reading.document:
        try:
            named = formats.named_by(check.target) if is_file else reading.format
            document = reading.document = formats.parse(document.root, named)
        except formats.Malformed as error:
            if not is_file:
                raise Unreadable(str(error)) from None
            return Reading(flawed=True, malformed=True, shown=str(error), state=["malformed", reading.digest()])
    found = document.root if path is None else paths.select(document.root, path)
    if (found is ABSENT or found == Matches()) and not document.is_certain:
        raise Unreadable(f"nothing is at {path}, but its format is none that perdure can tell")
    if document.is_all_text and found == Matches() and re.search(r"\[\?.*[=<>]\s*(?:-?\d|true|false)", path or ""):
        raise NotUnderstood(
            "every value in this format is text, which a filter never finds equal to a number; use `where`"
        )
    if not is_file and (found is ABSENT or found in (None, [], {}) or path is None or answers.longest_list(found) == 0):
        answers.refuse_an_error(document.root, path, lacks_the_path=found is ABSENT)
    # A value that is there is whole, unless it is the last of a list, or is or holds a list that goes on.
    goes_on = found is ABSENT or isinstance(found, list | dict) or "-1" in (path or "")
    partial = (reading.partial or (not is_file and answers.sign_of_more(document.root))) if goes_on else None
    if found is ABSENT:
        return replace(missing(f"nothing at {path}"), partial=partial or None)
    if "where" in check.spec or "count" in check.spec:
        found = _rows(found, check.spec.get("where", {}))
    if isinstance(found, Matches) and not found:
        why = f"no row with {values.as_text(check.spec['where'])}" if "where" in check.spec else f"nothing at {path}"
        return replace(missing(why, value=[]), partial=partial or None)
    return Reading(value=_typed(found), parsed=found, state=reading.state, partial=partial or None)


def _rows(found: Any, where: dict[str, Any]) -> list[Any]:
    if isinstance(found, Matches) and len(found) == 1 and isinstance(found[0], list):
        found = found[0]
    rows = [found] if isinstance(found, formats.Element | formats.Leaf) else found
    if rows is None:
        return Matches()
    if not isinstance(rows, list):
        lists = [name for name, one in rows.items() if isinstance(one, list)] if isinstance(rows, dict) else []
        mend = f"; add the path of one to `at`, such as {lists[0]:.80}" if lists else ""
        raise NotUnderstood(f"`where` and `count` need a list, and this is {values.as_text(rows):.80}{mend}")
    if not where:
        _refuse_a_wrapper(found)
        return rows
    if isinstance(rows, formats.Sheet) and rows.names and (unknown := where.keys() - rows.names):
        raise Unreadable(f"it has no column `{min(unknown):.80}`; its first row has {', '.join(rows.names):.200}")
    for name in where if rows else ():
        if all(paths.pick(row, name) is ABSENT for row in rows):  # as likely a misspelt name as an optional one
            raise Unreadable(f"none of its {len(rows):,} rows has `{name:.80}`")
    return Matches(row for row in rows if _is_kept(row, where))


def _refuse_a_wrapper(found: Any) -> None:
    """An XML element around a list would count as one, whatever it holds."""
    if isinstance(found, formats.Element):
        inner = [(name, one) for name, one in found.items() if name[0] != "@" and found.get(f"@{name}") is not one]
        if len(inner) == 1 and isinstance(inner[0][1], list | formats.Element):
            raise NotUnderstood(f"`count` would count the element around the list; add `.{inner[0][0]:.80}` to `at`")
    elif isinstance(found, formats.Leaf) and not found and not found.attributes:
        raise NotUnderstood("`count` would count an empty element; add the name of its items to `at`")


def _is_kept(row: Any, where: dict[str, Any]) -> bool:
    doubted = None
    for name, wanted in where.items():
        if (fits := _fits(paths.pick(row, name), wanted)) is None:
            doubted = name
        elif not fits:
            return False
    if doubted is not None:  # it may be the very row, and calling it absent would allow another attempt
        seen, wanted = (values.as_text(one) for one in (_typed(paths.pick(row, doubted)), where[doubted]))
        raise Unreadable(f"a row has {seen:.80} for `{doubted:.80}`, which cannot be compared with {wanted:.80}")
    return True


def _fits(found: Any, wanted: Any) -> bool | None:
    """Whether a row's entry is, or has, what is wanted. None if it is in another form, so that there is no telling."""
    if found is ABSENT or matchers.same(found, wanted):
        return found is not ABSENT
    if isinstance(found, dict) and isinstance(wanted, dict) and wanted:
        each = {_fits(paths.pick(found, name), one) for name, one in wanted.items()}
        return False if False in each else None if None in each else True
    if isinstance(found, list) and not isinstance(wanted, list):
        each = {_fits(one, wanted) for one in found}
        return True if True in each else None if None in each else False
    if isinstance(found, dict):  # as where a service gives a whole user in place of the user's name
        return None if any(matchers.same(one, wanted) for one in found.values()) else False
    if (truth := str(wanted).lower()) in _TRUTHS and str(found).lower() in _TRUTHS[truth]:
        return None
    is_formatted = isinstance(found, str) and matchers.number(found) is None and re.fullmatch(_FORMATTED, found)
    if is_formatted and matchers.number(wanted) is not None and _digits(found) == _digits(str(wanted)):
        return None
    return False


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text).strip("0")


def _typed(value: Any) -> Any:
    """As plain JSON, for a digest and a fact."""
    if isinstance(value, matchers.Numeral):
        return value.plain()
    if isinstance(value, formats.Leaf) and value.attributes and not value:
        return {name: one for name, one in value.attributes.items() if name[0] != "@"}
    if isinstance(value, formats.Element):
        value = {name: one for name, one in value.items() if value.get(name[1:]) is not one}
    if isinstance(value, dict):
        return {name: _typed(one) for name, one in value.items()}
    if isinstance(value, list):
        return [*map(_typed, value)]
    return str(value) if isinstance(value, str) else value
