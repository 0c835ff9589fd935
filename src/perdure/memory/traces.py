"""How a memory shows in other records: as a reading of its probe, or spelled out. Nothing here reads the store."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from perdure.checks import matchers
from perdure.checks.base import Check
from perdure.checks.runner import Stored
from perdure.store.tables.memories import MemoryRow
from perdure.system import limits, secrets, values
from perdure.system.text import one_line

GONE = "(forgotten)"
TELLING_CHARS = 5  # anything shorter turns up everywhere by chance
_AN_ID_OR_A_DIGEST = "[0-9a-f]{16,}"


class Spellings:
    """Some texts and values, whole or as the excerpts that evidence and the journal keep."""

    def __init__(self, originals: Iterable[Any]) -> None:
        originals = list(originals)
        self._structures = [one for one in originals if isinstance(one, dict | list)]
        spellings = {spelled for one in originals for spelled in _spelled(one) if spelled}
        self.texts = sorted(spellings, key=len, reverse=True)
        wanted = "|".join(map(_pattern, self.texts)) or "(?!)"
        self._pattern = re.compile(f"({wanted})|{_AN_ID_OR_A_DIGEST}")

    @property
    def needles(self) -> set[str]:
        """A column that has any of them, as text or in JSON, has one of these."""
        every = {*self.texts, *(values.dumps(text)[1:-1] for text in self.texts), *map(values.dumps, self._structures)}
        return {one for one in every if not any(other != one and other in one for other in every)}

    def are_in(self, data: Any) -> bool:
        if isinstance(data, dict):
            return data in self._structures or any(map(self.are_in, (*data, *data.values())))
        if isinstance(data, list | tuple):
            return data in self._structures or any(map(self.are_in, data))
        return data is not None and any(found[1] for found in self._pattern.finditer(str(data)))

    def removed_from(self, text: str) -> str:
        return self._pattern.sub(lambda found: GONE if found[1] else found[0], text)


def _spelled(original: Any) -> set[str]:
    text = values.as_text(original)
    start = text[: limits.EXCERPT_CHARS - 1]
    return {text, start, one_line(text), one_line(start)}


def _pattern(text: str) -> str:
    """A number is not the same as a longer one that has its digits."""
    return rf"(?<!\d)(?<!\d\.){re.escape(text)}(?!\d)" if matchers.number(text) is not None else re.escape(text)


class Traces:
    """Of a memory and its earlier records. A value of any length is known where its own check read it."""

    def __init__(self, rows: Sequence[MemoryRow], parts: Iterable[str] = ()) -> None:
        # A verdict's words are perdure's own, and its readings are not what it says.
        said = [row for row in rows if not (row.kind == "event" and row.action)]
        originals = [one for row in said for one in (row.text, row.value) if _is_telling(one)] + [*parts]
        self.spellings = Spellings(originals)
        self.quotations = Spellings([*originals, *(row.text for row in rows)])
        read = [
            (row, one)
            for row in said
            for one in row.evidence or ()
            if row.kind != "event" and row.source == "check" and one["outcome"] == "held"
        ]
        self._readings = {(one["check"], one["digest"] or row.value_digest) for row, one in read}
        self.wholes = {(one["check"], values.as_text(row.value)) for row, one in read if row.value is not None}
        self._digests = {digest for _, digest in self._readings if digest}
        numbers = ((one["check"], matchers.number(one.get("number", row.value))) for row, one in read)
        self._starts = {(check, number) for check, number in numbers if number is not None}
        self._keys = {row.key for row in said if row.key is not None}
        self.probes: set[str] = {row.proof["probe"] for row in said if row.proof and self._starts}
        self._targets = {_target(row.proof["check"]) for row in said if row.proof}

    @property
    def needles(self) -> set[str]:
        starts = {f" from {number:f}".partition(".")[0] for _, number in self._starts}
        return self.spellings.needles | self._digests | starts

    def parts_in(self, evidence: Iterable[Stored | None]) -> Iterator[str]:
        """What checks saw at a path inside the value, such as one field of a record."""
        for one in filter(None, evidence):
            seen = one["seen"].removesuffix("…")
            for check, whole in self.wholes if one["digest"] and len(seen) >= TELLING_CHARS and seen != "false" else ():
                is_inside = one["check"].startswith((f"{check}.", f"{check}[", f"{check} at "))
                if is_inside and any(spelled in whole for spelled in (seen, values.dumps(seen)[1:-1])):
                    yield seen

    def is_counted(self, probe: str, amount: str) -> bool:
        """Whether a counter's total or change is the value, as it is when the count began or ended at zero."""
        is_its_own = probe in self.probes and any(n and abs(n) == abs(Decimal(amount)) for _, n in self._starts)
        return is_its_own or self.spellings.are_in(amount)

    def was_read_in(self, evidence: Iterable[Stored | None] | None) -> bool:
        return any(one and one["digest"] and (one["check"], one["digest"]) in self._readings for one in evidence or ())

    def is_wanted_back_by(self, specs: Iterable[dict[str, Any]]) -> bool:
        """An undo's checks hold the reading that it must bring back."""
        return any(
            _target(spec) in self._targets and spec["reads_as"]["digest"] in self._digests
            for spec in specs
            if "reads_as" in spec
        )

    def has_its_source_in(self, specs: Iterable[dict[str, Any]]) -> bool:
        return any(spec.get("fact") in self._keys or _target(spec) in self._targets for spec in specs)

    def scrub(self, evidence: Iterable[Stored | None] | None, *, spelled: bool) -> bool:
        """Take the value out where it was read, and if asked where it is `spelled`. True if any of it was there.

        Digests stay, so a later look is judged as before. A number takes its digest along: without the number, other
        actions' changes cannot be set aside, and that reading must then prove nothing.
        """
        is_changed = False
        for one in filter(None, evidence or ()):
            before, is_it = dict(one), self.was_read_in([one])
            change, _, start = one["expected"].rpartition(" from ")
            if (one["check"], matchers.number(start)) in self._starts:
                one["expected"] = f"{change} from {GONE}"
            if is_it:
                one["seen"] = GONE
                one["expected"] = GONE if one["outcome"] == "held" else one["expected"]
            if spelled:
                one |= {name: self.spellings.removed_from(one[name]) for name in ("check", "expected", "seen")}
            if "number" in one and (is_it or (spelled and self.spellings.are_in(one["number"]))):
                del one["number"]
                one["digest"] = None
            is_changed |= one != before
        return is_changed


def _is_telling(value: Any) -> bool:
    is_plain = value is None or isinstance(value, bool) or value == secrets.MASK
    return not is_plain and len(values.as_text(value)) >= TELLING_CHARS


def _target(spec: dict[str, Any]) -> tuple[str, str]:
    check = Check.stored(spec)
    return check.kind, check.describe_target()
