"""Records as single lines for a reader that may be a model.

A line starts with a label that only perdure writes, and ends with the record's id. Stored text stands between them, in
quotes and on that one line, so it can pass for neither a heading nor a label.
"""

from __future__ import annotations

from perdure.actions import views as action_views
from perdure.authority.context import Context
from perdure.checks import runner
from perdure.goals import rules as goal_rules
from perdure.memory import echo, facts
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.documents import DocumentRow
from perdure.store.tables.goals import GoalRow
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.messages import MessageRow
from perdure.system import clock, ids, limits, values
from perdure.system.quoting import TEXT_CHARS, defused, quoted
from perdure.system.text import one_line


def line(label: str, body: str, record_id: str) -> str:
    return f"[{label}] {body} ({ids.short(record_id)})"


def note(text: str) -> str:
    """A line in perdure's own words."""
    return f"[perdure, just now] {text}"


def _day(at: float) -> str:
    """For the part of a briefing that must read the same at every wake, where an age would not."""
    return f"since {clock.moment(at):%Y-%m-%d}"


def _against(evidence: list[runner.Stored] | None) -> str:
    failed = [one for one in evidence or () if one["outcome"] != "held"]
    return "".join(f"; {quoted(str(runner.public(one)))}" for one in failed[:2])


def memory(ctx: Context, row: MemoryRow, *, lasting: bool = False) -> str:
    standing = f"once {row.status}" if row.doubt and row.status == "verified" else row.status
    label = ["in doubt"] if row.doubt else []
    label += [standing if row.kind == "fact" else f"{standing} {row.kind}"]
    label += [row.source] if row.source in ("import", "external") else []
    label += [_day(row.created_at) if lasting else clock.age(row.checked_at or row.created_at)]
    body = quoted(row.text, limits.MESSAGE_CHARS if lasting else TEXT_CHARS)
    if row.status == "verified" and row.evidence and row.proof and row.kind != "work":
        proof = quoted(f"{row.evidence[0]['check']} showed {row.evidence[0]['seen']}")
        by_model = facts.author_of(row.proof) != "operator"
        body = f"{proof}; the agent's reading of it: {body}" if by_model else f"{body}; proof: {proof}"
    elif row.value is not None and values.as_text(row.value) not in row.text:
        body += f"; value: {quoted(values.as_text(row.value), 200)}"
    details = {
        "key": row.key if row.key and row.key not in row.text else None,
        "changed from": row.changed_from,
        "file": (row.meta or {}).get("path") if row.kind == "work" else None,
        "said by": row.speaker,
        "shared by": None if row.space in ctx.spaces else ctx.owning(row.space).agent.name,
        "doubt": row.doubt,
    }
    body += "".join(f"; {name} {quoted(str(detail), 200)}" for name, detail in details.items() if detail is not None)
    body += f"; occurred {clock.moment(row.occurred):%Y-%m-%d}" if row.occurred is not None else ""
    return line(", ".join(label), body + (_against(row.evidence) if row.status == "refuted" else ""), row.id)


def conflict(row: MemoryRow, rival: MemoryRow) -> str:
    why = "the user's word stands" if row.status == "stated" else "its probe could not settle it"
    claimed = rival.text if rival.value is None else f"{rival.text} ({values.as_text(rival.value)})"
    body = f"{quoted(row.text, 200)} is {row.status}; a claim says {quoted(claimed, 200)}; {why}"
    return line(f"conflict, {clock.age(rival.created_at)}", body, row.id)


def action(row: ActionRow, *, doubt: str | None = None) -> str:
    why = action_views.meaning(row.status, action_views.reason_of(row))
    body = quoted(row.intent, 200) + (f": {why}" if why else "")
    if row.status in ("refuted", "unknown"):
        body += _against(row.evidence) + (f"; the tool: {quoted(row.error, 120)}" if row.error else "")
    body += f"; it {doubt}" if doubt else ""
    return line(f"{row.status}{', undone' if row.undone else ''}, {clock.age(row.updated_at)}", body, row.id)


def goal(row: GoalRow) -> str:
    counted = f"; progress: {goal_rules.progress(row)}" if row.evidence and row.status != "done" else ""
    body = quoted(row.text) + counted + (f": {quoted(row.reason)}" if row.reason else "") + _against(row.evidence)
    return line(f"{row.status}, {clock.age(row.updated_at)}", body, row.id)


def signal(name: str, value: float, causes: list[str]) -> str:
    return note(f"Control signal {name}: {value:.2f} of 1, from: {'; '.join(causes)}.")


def identity(row: DocumentRow) -> list[str]:
    """The operator wrote or approved it, so it keeps its own lines, set off as a quotation."""
    head = line(f"stated, {_day(row.created_at)}", f"version {row.version}:", row.id)
    return [head, *echo.quotation(row.value)]


def said(row: DocumentRow, name: str, text: str) -> str:
    """What an agent wrote down, which nothing has checked."""
    return line(f"unverified, {clock.age(row.created_at)}", f"{name}: {quoted(text, limits.MESSAGE_CHARS)}", row.id)


def state(row: DocumentRow) -> str:
    """JSON quotes its own text."""
    body = f"{quoted(row.name, 80)}, version {row.version}: {one_line(defused(values.dumps(row.value), TEXT_CHARS))}"
    return line(f"unverified, {clock.age(row.created_at)}", body, row.id)


def message(row: MessageRow) -> str:
    sender = "the operator" if row.sender is None else f"the agent {quoted(row.sender, 80)}"
    label = f"{'stated' if row.source == 'user' else row.source}, {clock.age(row.created_at)}"
    return line(label, f"from {sender}: {quoted(row.text, limits.MESSAGE_CHARS)}", row.id)
