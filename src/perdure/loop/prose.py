"""A model's prose, held against the records. A heuristic for English; what it misses still never becomes a fact."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from perdure.authority.context import Context
from perdure.memory import terms
from perdure.store import health
from perdure.store.tables import actions, memories
from perdure.store.tables.memories import KINDS_BUT_EVENTS
from perdure.system.text import one_line

_ID = re.compile(r"\b[acdgmnr](?=[a-f]*\d)[0-9a-f]{8}(?:[0-9a-f]{12})?\b")
_NUMBER = re.compile(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)*")
_ORDINAL = re.compile(r"^\s*\d+[.)]\s|\b(?:step|line|round|option)s? \d+", re.IGNORECASE | re.MULTILINE)
_CLAIM = re.compile(
    r"\b(?:verified|confirmed|validated|double-checked|succeeded|successful(?:ly)?|passe[sd]|passing"
    r"|(?:tests?|checks?|all) (?:now |all )?pass|(?:is|are) (?:now )?(?:done|complete|fixed|green|working|live))\b",
    re.IGNORECASE,
)
_HEDGE = re.compile(
    r"\b(?:not|no|never|will|would|should|if|once|until|whether|to be|let me)\b|n't|'ll|\?", re.IGNORECASE
)
_RECORDS_READ = 12
_MOST = 8


def flags(ctx: Context, text: str, grounds: Callable[[], str], *, goal_is_done: bool) -> list[str]:
    """`grounds` is all that the model was told."""
    statuses = {name: _status(ctx, name) for name in _ID.findall(text)}
    found = [f"no record has the id {name}" for name, status in statuses.items() if status is None]
    if numbers := _numbers(_ORDINAL.sub("", _ID.sub("", text))):
        known = _numbers(re.sub(r"(?<=[A-Za-z_])(?=\d)", " ", _ID.sub("", grounds())))
        found += [f"nothing that it was shown has the number {number}" for number in numbers if number not in known]
    for sentence in re.split(r"(?<=[.!?])\s+|\n", text):
        if _CLAIM.search(sentence) and not _HEDGE.search(sentence):
            cited = [statuses[name] for name in _ID.findall(sentence)]
            borne_out = (
                all(one in ("verified", "done") for one in cited) if cited else goal_is_done or _shown(ctx, sentence)
            )
            found += [] if borne_out else [f'no check bears out "{one_line(sentence.strip(), 120)}"']
    return found[:_MOST]


def _numbers(text: str) -> dict[str, None]:
    return dict.fromkeys(number.replace(",", "") for number in _NUMBER.findall(text))


def _status(ctx: Context, prefix: str) -> str | None:
    rows = (row for table in health.TABLES for row in table.matching(ctx.store, prefix, ctx.readable()))
    return next(("undone" if getattr(row, "undone", False) else getattr(row, "status", "") for row in rows), None)


def _shown(ctx: Context, sentence: str) -> bool:
    """Whether the newest record whose checks share a word with the sentence is a verified one."""
    subject = set(terms.of_query(_CLAIM.sub(" ", sentence)))
    return next((held for checked, held in _checked(ctx) if subject & set(terms.of_text(checked))), False)


def _checked(ctx: Context) -> Iterator[tuple[str, bool]]:
    for row in actions.newest(ctx.store, ctx.spaces, None, limit=_RECORDS_READ):
        yield " ".join(one["check"] for one in row.evidence or ()), row.status == "verified" and not row.undone
    for fact in memories.newest(ctx.store, ctx.spaces, KINDS_BUT_EVENTS, _RECORDS_READ, believed=True):
        yield fact.text, fact.status == "verified"
