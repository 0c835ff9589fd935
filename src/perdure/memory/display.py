"""A memory as a person reads it. The command line, the console and `why` add only layout, colour and markup."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from perdure.records import Evidence, Memory
from perdure.system import clock, ids

_SOURCES = {
    "check": "from a check",
    "user": "from you",
    "agent": "the agent's claim",
    "import": "imported",
    "external": "from outside",
}


class Description(NamedTuple):
    """At most one of `reading`, `proof` and `evidence` is given, to go under the headline."""

    status: str  # `doubt` while it is in doubt
    headline: str
    reading: str | None  # the model's sentence, where the headline is the proof
    proof: str | None
    evidence: list[Evidence]
    outdated: str | None
    doubt: str | None
    dispute: str | None
    source: str
    at: datetime  # its age counts from its last check
    is_stale: bool  # it has a check, which was not run for this showing


def not_rechecked(at: float) -> str:
    return f"not rechecked, last checked {clock.age(at)}"


def staleness(memory: Memory) -> str | None:
    """What to say of a verified fact that is shown without a recheck."""
    is_a_fact = memory.status == "verified" and memory.check and memory.kind != "event" and not memory.ended_at
    return (
        not_rechecked((memory.checked_at or memory.created_at).timestamp())
        if is_a_fact and not memory.rechecked
        else None
    )


def passage(memory: Memory) -> str | None:
    """The part of a longer text that a search matched, with a mark at each end where the text goes on."""
    part, whole = (memory.passage or "").strip(), memory.text.strip()
    if not part or part == whole:
        return None
    return "… " * (not whole.startswith(part)) + part + " …" * (not whole.endswith(part))


def reading_of(memory: Memory) -> str | None:
    """What a model took the memory's quote to mean. `extract_facts` keeps that in `meta`, and the quote as the text."""
    if memory.quote is None:
        return None
    return str((memory.meta or {}).get("reading") or memory.text) if memory.text == memory.quote else memory.text


def _words(memory: Memory, text: str) -> str:
    """The quote leads, so that no view can show a reading without it, however short it cuts the line."""
    reading = reading_of(memory)
    return f"“{memory.quote}” ({memory.said_at:%Y-%m-%d}), read as: {reading}" if reading else text


def describe(memory: Memory) -> Description:
    proof = None if memory.status == "refuted" else memory.proof  # what refuted it is shown as evidence
    # Where a model wrote the check, the proof is the fact, and the sentence only the model's reading of it.
    leads_with_proof = memory.status == "verified" and proof and memory.check_author not in (None, "operator")
    leads_with_proof = leads_with_proof and not memory.anchors  # a line of code says little without the sentence
    doubt = None if memory.ended_at else memory.doubt
    text = passage(memory) or memory.text
    return Description(
        status="doubt" if doubt else memory.status,
        headline=(proof if leads_with_proof else _words(memory, text)) or "(erased)",
        reading=text if leads_with_proof else None,
        proof=None if leads_with_proof else proof,
        evidence=[] if proof else memory.evidence,
        outdated=memory.outdated,
        doubt=doubt,
        dispute=memory.conflict and f"disputed by {ids.short(memory.conflict)}",
        source="the agent's reading of your words" if memory.quote else _SOURCES.get(memory.source, memory.source),
        at=memory.checked_at or memory.created_at,
        is_stale=staleness(memory) is not None,
    )
