"""Which handovers are whose. They are the versions of one document, and each names the line of work that left it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from perdure import system
from perdure.authority.context import Context
from perdure.store.tables import documents
from perdure.store.tables.documents import DocumentRow
from perdure.system import git, secrets
from perdure.system.text import storable

KIND = "handover"
_SIDE_BY_SIDE = 3
_NUMBER, _MAYBE_TEXT = (int, float), (str, type(None))
_OF_A_SESSION = {"session": str, "host": str, "began": _NUMBER, "facts": list, "said": _MAYBE_TEXT, "failures": list}
_OF_A_FAILURE = {
    "command": str,
    "folder": str,
    "filters": str,
    "count": int,
    "names": list,
    "targets": list,
    "tool": _MAYBE_TEXT,
    "runner": _MAYBE_TEXT,
}


def place(line: git.Line | None) -> dict[str, Any]:
    """What a handover records of its line. The worktree is named from the first one, so a project can be moved."""
    if line is None:
        return {}
    found = {"worktree": system.relative(line.root, line.main), "branch": line.branch, "commit": line.commit}
    return {"line": {name: text and secrets.mask(storable(text)) for name, text in found.items()}}


def line_of(row: DocumentRow) -> dict[str, str | None]:
    """Empty if it was left outside git. A bundle may have brought anything."""
    line = row.value.get("line")
    return {name: text for name, text in line.items() if isinstance(text, str)} if isinstance(line, dict) else {}


def every(ctx: Context) -> list[DocumentRow]:
    """Newest version first. Only those of sessions and of lines of work matter beyond the last two."""
    rows = documents.versions(ctx.store, ctx.space, KIND, KIND, 2)
    if not rows or rows[0].status != "current":
        return []
    if len(rows) > 1 and any({"line", "session"} & {*(row.value or ())} for row in rows):
        rows = documents.versions(ctx.store, ctx.space, KIND, KIND)
    for row in (rows := [row for row in rows if row.value]):
        if not _is_sound(row.value):
            row.value = {name: row.value[name] for name in ("note", "next", "line") if name in row.value}
    return rows


def _has(value: Any, shape: Mapping[str, Any]) -> bool:
    return isinstance(value, dict) and all(name in value and isinstance(value[name], shape[name]) for name in shape)


def _is_sound(value: dict[str, Any]) -> bool:
    """An import checks only the note and the steps, so the rest may be anything."""
    own = value.get("own")
    if own and not (isinstance(own, list) and [*map(type, own)] in ([float, str], [int, str])):
        return False
    if not {"facts", "began"} & value.keys():
        return True
    return _has(value, _OF_A_SESSION) and all(
        _has(one, _OF_A_FAILURE) and all(isinstance(text, str) for text in (*one["names"], *one["targets"]))
        for one in value["failures"]
    )


def own(rows: list[DocumentRow], line: git.Line | None) -> list[DocumentRow]:
    """Those of the asking line. One that names no line is everybody's, until a later one does."""
    if line is None:
        return rows
    here, found, is_named = place(line)["line"], [], False
    for row in rows:
        there = line_of(row)
        is_named = is_named or bool(there)
        # A rebase or a bisect detaches HEAD, and is still the work of the branch that was there.
        is_branch = there.get("branch") == here["branch"] or (line.under_way and not line.branch)
        if not is_named or (there.get("worktree") == here["worktree"] and is_branch):
            found.append(row)
    return found


def latest(rows: list[DocumentRow]) -> list[DocumentRow]:
    """Of one line's handovers, the last, and those that were left while its session ran, which it never read."""
    if not rows:
        return []
    # A session writes its one version again as it goes on.
    last = max([rows[0], *(row for row in rows if "began" in row.value)], key=lambda row: row.created_at)
    began = last.value.get("began")
    if began is None:
        # A note from `sleep` is left within a session, or after one, whose records still hold.
        return [last, *(latest(rows[1:]) if len(rows) > 1 and "began" in rows[1].value else ())]
    beside = sorted(
        (row for row in rows if row is not last and row.created_at > began), key=lambda row: -row.created_at
    )
    sessions = [last, *(row for row in beside if "session" in row.value)][:_SIDE_BY_SIDE]
    return sessions + [row for row in beside if "session" not in row.value][: len(sessions)]
