"""A memory as a model is shown it: as a line of a briefing, or as the fields of a tool's result.

Both keep one rule. `verified` covers only the proof, so where a model wrote the check or the sentence beside it, the
proof is the fact and the sentence is only that model's *reading* of it. Likewise `stated` covers only a quote.
"""

from __future__ import annotations

from collections.abc import Iterable

from perdure.memory import display
from perdure.records import Evidence, Memory
from perdure.system import clock, ids, limits, values
from perdure.system.text import TEXT_CHARS, quoted

NOTHING_FOUND = "Nothing found."
_FIELD_CHARS = 4_000  # hosts refuse a long result whole


def labelled(label: str, body: str, record_id: str) -> str:
    return f"[{label}] {body} ({ids.short(record_id)})"


def against(evidence: Iterable[Evidence]) -> str:
    """The first two of the checks that did not hold."""
    failed = [one for one in evidence if one.outcome != "held"]
    return "".join(f"; {quoted(str(one))}" for one in failed[:2])


def _is_a_reading(memory: Memory) -> bool:
    return memory.status == "verified" and memory.check_author not in (None, "operator")


def _shared_by(memory: Memory, reader: str | None) -> str | None:
    return None if reader in (None, memory.agent) else memory.agent


def _expires(memory: Memory) -> str | None:
    return clock.stamp(memory.expires_at.timestamp()) if memory.expires_at else None


def about_quote(quote: str | None, memory: Memory) -> str | None:
    """What to tell a writer whose quote did not make the key's value."""
    if quote and memory.quote:
        return {
            "pending": "The key has the operator's word or a checked fact, so this waits for the operator's review.",
            "superseded": "The key has a later value, which stands.",
        }.get(memory.status)
    if quote and memory.source not in ("user", "check"):
        return "The quote earned nothing. It must be several of the user's own words, copied from one stored turn."
    return None


def fields(memory: Memory, reader: str | None = None) -> dict[str, str]:
    """`reader` is the name of the agent that is told."""
    text = display.reading_of(memory) or memory.text
    text = text if len(text) <= _FIELD_CHARS else text[: _FIELD_CHARS - 1] + "…"
    shown = {
        "id": ids.short(memory.id),
        "kind": memory.kind,
        "status": memory.status,
        "caution": display.staleness(memory),
        "source": memory.source,
        "shared_by": _shared_by(memory, reader),
        "reading" if _is_a_reading(memory) or memory.quote else "text": text,
        "quote": memory.quote,
        "said": memory.said_at and f"{memory.said_at:%Y-%m-%d}",
        "outdated": memory.outdated,
        "passage": display.passage(memory),
        "proof": memory.proof,
        "key": memory.key,
        "changed_from": memory.changed_from,
        "doubt": memory.doubt,
        "expires": _expires(memory),
        "recorded": f"{memory.created_at:%Y-%m-%d}",
    }
    return {name: value for name, value in shown.items() if value}


def line(memory: Memory, reader: str, *, lasting: bool = False, by_key: bool = False) -> str:
    """A `lasting` line is whole, and reads the same at every wake, where an age would not."""
    status = "once verified" if memory.doubt and memory.status == "verified" else memory.status
    label = ["in doubt"] if memory.doubt else []
    label += ["outdated"] if memory.outdated else []
    label += [status if memory.kind == "fact" else f"{status} {memory.kind}"]
    label += [memory.source] if memory.source in ("import", "external") else []
    seen = memory.checked_at or memory.created_at
    label += [
        f"since {memory.created_at:%Y-%m-%d}" if lasting else display.staleness(memory) or clock.age(seen.timestamp())
    ]
    body = quoted(display.passage(memory) or memory.text, limits.MESSAGE_CHARS if lasting else TEXT_CHARS)
    if reading := display.reading_of(memory):
        said = f"on {memory.said_at:%Y-%m-%d} the user said {quoted(memory.quote or '', limits.MESSAGE_CHARS)}"
        body = f"{said}; the agent's reading of it: {body if reading == memory.text else quoted(reading)}"
    if memory.status == "verified" and memory.evidence and memory.check and memory.kind != "work":
        proof = quoted(f"{memory.evidence[0].check} showed {memory.evidence[0].seen}")
        if _is_a_reading(memory) and not memory.anchors:
            body = f"{proof}; the agent's reading of it: {body}"
        else:  # a line of code says little without the sentence about it
            body += f"; {'of which only this is proved:' if _is_a_reading(memory) else 'proof:'} {proof}"
    elif memory.value is not None and values.as_text(memory.value) not in memory.text:
        body += f"; value: {quoted(values.as_text(memory.value), 200)}"
    details = {
        "key": memory.key if memory.key and (by_key or memory.quote or memory.key not in memory.text) else None,
        "changed from": memory.changed_from,
        "file": (memory.meta or {}).get("path") if memory.kind == "work" else None,
        "said by": memory.speaker,
        "told for": (memory.meta or {}).get("told_for") if memory.status == "stated" else None,
        "from the team's file": (memory.meta or {}).get("shared_in"),
        "shared by": _shared_by(memory, reader),
        "outdated:": memory.outdated,
        "doubt": memory.doubt,
    }
    body += "".join(f"; {name} {quoted(str(detail), 200)}" for name, detail in details.items() if detail is not None)
    body += f"; occurred {memory.occurred:%Y-%m-%d}" if memory.occurred is not None else ""
    body += f"; expires {_expires(memory)}" if memory.expires_at else ""
    body += against(memory.evidence) if memory.status == "refuted" else ""
    return labelled(", ".join(label), body, memory.id)
