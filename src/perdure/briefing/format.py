"""Records as single lines for a reader that may be a model.

A line starts with a label that only perdure writes, and ends with the record's id. Stored text stands between them, in
quotes and on that one line, so it can pass for neither a heading nor a label.
"""

from __future__ import annotations

from perdure.actions import views as action_views
from perdure.briefing import memory_text
from perdure.briefing.memory_text import labelled
from perdure.checks import runner
from perdure.goals import rules as goal_rules
from perdure.memory import display, echo
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.documents import DocumentRow
from perdure.store.tables.goals import GoalRow
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.messages import MessageRow
from perdure.system import clock, limits, values
from perdure.system.text import TEXT_CHARS, defused, one_line, quoted


def note(text: str) -> str:
    """A line in perdure's own words."""
    return f"[perdure, just now] {text}"


def _day(at: float) -> str:
    """For the part of a briefing that must read the same at every wake, where an age would not."""
    return f"since {clock.moment(at):%Y-%m-%d}"


def _against(evidence: list[runner.Stored] | None) -> str:
    return memory_text.against(map(runner.public, evidence or ()))


def conflict(row: MemoryRow, rival: MemoryRow) -> str:
    why = "the user's word stands" if row.status == "stated" else "its probe could not settle it"
    claimed = rival.text if rival.value is None else f"{rival.text} ({values.as_text(rival.value)})"
    held, claim = (
        quoted(text, 200) + (f" (the agent's reading of {quoted(one.quote['text'], 200)})" if one.quote else "")
        for one, text in ((row, row.text), (rival, claimed))
    )
    body = f"{held} is {row.status}; a claim says {claim}; {why}"
    return labelled(f"conflict, {clock.age(rival.created_at)}", body, row.id)


def action(row: ActionRow, *, doubt: str | None = None) -> str:
    why = action_views.meaning(row)
    body = quoted(row.intent, 200) + (f": {why}" if why else "")
    if row.status in ("refuted", "unknown"):
        body += _against(row.evidence) + (f"; the tool: {quoted(row.error, 120)}" if row.error else "")
    body += f"; it {doubt}" if doubt else ""
    return labelled(f"{row.status}{', undone' if row.undone else ''}, {clock.age(row.updated_at)}", body, row.id)


def goal(row: GoalRow, *, is_stale: bool = False, branch: str | None = None) -> str:
    """`branch` is the reader's. A verdict from another says nothing of it."""
    counted = f"; progress: {goal_rules.progress(row)}" if row.evidence and row.status != "done" else ""
    counted += "; keep it so" if row.status == "done" and row.terms.keep else ""
    body = quoted(row.text) + counted + (f": {quoted(row.reason)}" if row.reason else "") + _against(row.evidence)
    when = display.not_rechecked(row.evidence[0]["at"]) if is_stale and row.evidence else clock.age(row.updated_at)
    is_from_elsewhere = branch is not None and row.terms.branch not in (None, branch)
    where = f" on the branch {quoted(str(row.terms.branch), 80)}, not judged on this one" * is_from_elsewhere
    return labelled(f"{row.status}{where}, {when}", body, row.id)


def signal(name: str, value: float, causes: list[str]) -> str:
    return note(f"Control signal {name}: {value:.2f} of 1, from: {'; '.join(causes)}.")


def identity(row: DocumentRow) -> list[str]:
    """The operator wrote or approved it, so it keeps its own lines, set off as a quotation."""
    head = labelled(f"stated, {_day(row.created_at)}", f"version {row.version}:", row.id)
    return [head, *echo.quotation(row.value)]


def said(row: DocumentRow, name: str, text: str) -> str:
    """What an agent wrote down, which nothing has checked."""
    return labelled(f"unverified, {clock.age(row.created_at)}", f"{name}: {quoted(text, limits.MESSAGE_CHARS)}", row.id)


def state(row: DocumentRow) -> str:
    """JSON quotes its own text."""
    body = f"{quoted(row.name, 80)}, version {row.version}: {one_line(defused(values.dumps(row.value), TEXT_CHARS))}"
    return labelled(f"unverified, {clock.age(row.created_at)}", body, row.id)


def message(row: MessageRow) -> str:
    sender = "the operator" if row.sender is None else f"the agent {quoted(row.sender, 80)}"
    label = f"{'stated' if row.source == 'user' else row.source}, {clock.age(row.created_at)}"
    return labelled(label, f"from {sender}: {quoted(row.text, limits.MESSAGE_CHARS)}", row.id)
