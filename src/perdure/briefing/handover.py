"""The handovers in a briefing: the asking line's own first, and then a word from other lines of work."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.briefing import commits
from perdure.briefing import format as lines
from perdure.briefing.memory_text import labelled
from perdure.documents import handovers
from perdure.store.tables.documents import DocumentRow
from perdure.system import clock, git
from perdure.system.text import quoted

_OTHER_LINES = 2
_OTHER_SECONDS = 7 * 86_400
_OTHER_CHARS = 300


class Handovers:
    def __init__(self, ctx: Context) -> None:
        self._ctx, rows = ctx, handovers.every(ctx)
        self._line = git.line_of(ctx.workspace) if rows else None
        own = handovers.own(rows, self._line)
        mine = {row.id for row in own}
        by_line: dict[tuple[str | None, str | None], list[DocumentRow]] = {}
        for row in (row for row in rows if row.id not in mine):
            there = handovers.line_of(row)
            by_line.setdefault((there.get("worktree"), there.get("branch")), []).append(row)
        others = sorted(by_line.values(), key=lambda group: -max(row.created_at for row in group))
        self._is_own = bool(own)
        if not own and others:  # a new branch or worktree goes on from the nearest
            others.sort(key=self._distance)
            own = others.pop(0)
        self._shown = handovers.latest(own)
        self.last = self._shown[0] if own else None
        self.branch = handovers.line_of(self.last).get("branch") if self.last else None
        recent = [handovers.latest(group)[0] for group in others if handovers.line_of(group[0])]
        self._others = [row for row in recent if clock.now() - row.created_at < _OTHER_SECONDS][:_OTHER_LINES]
        # When the work that these tell of began.
        self.since = next((row.created_at for row in own if row not in self._shown), 0.0)

    def _distance(self, group: list[DocumentRow]) -> tuple[bool, bool]:
        here, there = handovers.place(self._line).get("line", {}), handovers.line_of(group[0])
        return there.get("branch") != here.get("branch"), there.get("worktree") != here.get("worktree")

    def opening(self) -> list[str]:
        """What happened since, and then what was left."""
        if self.last is None:
            return []
        told = commits.since(self._ctx, self._line, handovers.line_of(self.last).get("commit"))
        if not self._is_own:
            told.insert(0, lines.note(f"This line of work has no handover; this one was left{_where(self.last)}."))
        for row in self._shown:
            told += _told(row)
        own = self.last.value.get("own")
        if "facts" in self.last.value and own and not any(row.value["note"] == own[1] for row in self._shown):
            told.append(labelled(f"unverified, {clock.age(own[0])}", f"note: {quoted(own[1], 2_000)}", self.last.id))
        return told

    def upcoming(self) -> list[str]:
        """A session's handover only repeats the steps of the note before it."""
        notes = [row for row in self._shown if "session" not in row.value] or self._shown[:1]
        return [lines.said(row, "next", step) for row in notes for step in row.value["next"]]

    def elsewhere(self) -> list[str]:
        told = []
        for row in self._others:
            words = [row.value.get("said"), *row.value.get("facts", [row.value["note"]])]
            body = "; ".join(quoted(str(one), _OTHER_CHARS) for one in [*filter(None, words)][:3])
            told.append(
                labelled(f"unverified, {clock.age(row.created_at)}", f"other work{_where(row)}: {body}", row.id)
            )
        return told


def _where(row: DocumentRow) -> str:
    line = handovers.line_of(row)
    branch, worktree = line.get("branch"), line.get("worktree") or "."
    where = f" on the branch {quoted(branch, 80)}" if branch else " on no branch" if line else " outside git"
    return where + ("" if worktree == "." else f" in the worktree {quoted(worktree, 120)}")


def _told(row: DocumentRow) -> list[str]:
    if "facts" not in row.value:
        return [lines.said(row, "note", row.value["note"])]
    where = _where(row) if handovers.line_of(row) else ""
    source = f"from the records of a session of {quoted(row.value['host'], 40)}{where}"
    told = [lines.said(row, source, " | ".join(map(str, row.value["facts"])))] if row.value["facts"] else []
    said = row.value.get("said")
    return told + ([lines.said(row, "the agent's last message, in its own words", str(said))] if said else [])
