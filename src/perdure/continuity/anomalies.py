"""What stands out in the records, and so may be worth a goal: a fact that drifted, or a failure that repeats."""

from __future__ import annotations

from collections import defaultdict

from perdure.authority.context import Context
from perdure.continuity import lines
from perdure.store import actions, memories
from perdure.store.actions import ActionRow
from perdure.system import clock, ids

_RECENT_SECONDS = 7 * 86_400
_READ = 50


def find(ctx: Context) -> dict[str, str]:
    """Each anomaly's record id, and a line that tells of it."""
    since = clock.now() - _RECENT_SECONDS
    drifted = memories.drifted(ctx.store, ctx.spaces, since, _READ)
    found = {row.id: f"{ids.short(row.id)}: drifted, {lines.quoted(row.text, 200)}" for row in drifted}
    failures: dict[str, list[ActionRow]] = defaultdict(list)
    for row in actions.newest(ctx.store, ctx.spaces, ["refuted"], limit=_READ, since=since):
        if check := next((one["check"] for one in row.evidence or () if one["outcome"] == "failed"), None):
            failures[check].append(row)
    for check, rows in failures.items():
        if (times := sum(max(1, row.attempts) for row in rows)) > 1:
            found[rows[-1].id] = f"{ids.short(rows[-1].id)}: failed {times} times, {lines.quoted(check, 200)}"
    return found
