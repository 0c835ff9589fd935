"""Records as single lines for a reader that may be a model.

A line starts with a label that only perdure writes. Stored text follows it in quotes, on that one line, so it can pass
for neither a heading nor a label.
"""

from __future__ import annotations

from perdure.actions import views as action_views
from perdure.checks import running
from perdure.store.actions import ActionRow
from perdure.store.goals import GoalRow
from perdure.store.memories import MemoryRow
from perdure.system import clock, ids
from perdure.system.text import one_line

_TEXT_CHARS = 400
_AS_DATA = str.maketrans({'"': '\\"', "\\": "\\\\", "[": "(", "]": ")"})


def quoted(text: str, limit: int = _TEXT_CHARS) -> str:
    cut = text if len(text) <= limit else text[: limit - 1] + "…"
    return f'"{one_line(cut.translate(_AS_DATA))}"'


def _against(evidence: list[running.Stored] | None) -> str:
    return "".join(
        f"; {quoted(str(running.public(one)))}" for one in [e for e in evidence or () if e["outcome"] != "held"][:2]
    )


def memory(row: MemoryRow) -> str:
    standing = f"in doubt, was {row.status}" if row.doubt else row.status
    kind = "" if row.kind == "fact" else f" {row.kind}"
    line = f"[{standing}{kind}, {clock.age(row.checked_at or row.created_at)}] {quoted(row.text)}"
    if row.changed_from is not None:
        line += f", changed from {quoted(row.changed_from, 80)}"
    if row.status == "verified" and row.evidence and row.kind != "event":
        line += f"; proof: {quoted(row.evidence[0]['check'] + ' showed ' + row.evidence[0]['seen'], 200)}"
    if row.doubt:
        line += f"; doubt: {quoted(row.doubt)}"
    return f"{line} ({ids.short(row.id)})"


def action(row: ActionRow) -> str:
    why = action_views.meaning(row.status, action_views.reason_of(row))
    line = f"[{row.status}{', undone' if row.undone else ''}, {clock.age(row.updated_at)}] {quoted(row.intent, 200)}"
    line += f": {why}" if why else ""
    if row.status in ("refuted", "unknown"):
        line += _against(row.evidence) + (f"; the tool: {quoted(row.error, 120)}" if row.error else "")
    return f"{line} ({ids.short(row.id)})"


def goal(row: GoalRow) -> str:
    line = f"[{row.status}, {clock.age(row.updated_at)}] {quoted(row.text)}"
    line += f": {quoted(row.reason)}" if row.reason else ""
    return f"{line}{_against(row.evidence)} ({ids.short(row.id)})"
