"""The issues of beads: `.beads/issues.jsonl`, or what `bd export` or `bd list --json` prints."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from perdure import BadInput
from perdure.integrations.importers import dates, json_records
from perdure.integrations.importers.entries import Entries, Issue, label, tables, unknown
from perdure.integrations.importers.source import Rejected, Row, Skipped, Source, is_blank

FILES = ("issues.jsonl", ".beads/issues.jsonl")
_CLOSED = ("closed", "tombstone")
_NOT_WORK = ("message", "agent", "role", "rig", "event")
_NOT_WORK_FLAGS = ("is_template", "pinned", "ephemeral")
_SECTIONS = {"description": "", "design": "Design: ", "acceptance_criteria": "Acceptance: ", "notes": "Notes: "}
_BLOCKING = ("blocks", "conditional-blocks", "waits-for")
_USUAL_PRIORITY = 2


def file_in(folder: Path) -> Path | None:
    return next((folder / name for name in FILES if (folder / name).is_file()), None)


def read(source: Source) -> Entries:
    """The open issues come last, most urgent first, since their order takes all of them to know."""
    if source.path.is_dir():
        if (path := file_in(source.path)) is None:
            raise BadInput(f"{source.path} has no .beads/issues.jsonl; write it with `bd export -o issues.jsonl`")
        source = Source(path, encoding=source.encoding, notes=source.notes)
    issues: dict[str, tuple[Issue, dict[str, Any]]] = {}
    for record in json_records.records(source):
        if isinstance(record, Rejected):
            yield record
            continue
        for entry in _record(*record):
            if isinstance(entry, Issue) and (earlier := issues.pop(entry.name, None)):
                yield Skipped(earlier[0].where, "a later line has the same issue")
            if isinstance(entry, Issue) and not entry.is_closed:
                issues[entry.name] = entry, record[1]
            else:
                yield entry
    _link(issues, source)
    yield from (issue for issue, _ in sorted(issues.values(), key=lambda pair: _urgency(pair[1])))


def _urgency(fields: dict[str, Any]) -> tuple[int, str]:
    given = str(fields.get("priority", 0)).strip().lstrip("Pp")  # some versions leave out a 0
    return int(given[0]) if given[:1].isdecimal() else _USUAL_PRIORITY, str(fields.get("created_at") or "")


def _record(where: str, fields: dict[str, Any]) -> Entries:
    kind, status = label(fields.get("_type")) or "issue", label(fields.get("status"))
    if kind == "memory":
        yield Row(where=where, text=fields.get("value"), meta={"name": fields.get("key")})
    elif kind != "issue":
        yield unknown(where, "type of record", kind)
    elif is_blank(fields.get("id")) or is_blank(fields.get("title")):
        yield Rejected(where, "an issue needs an `id` and a `title`")
    elif status in _CLOSED:
        yield Issue(where=where, name=str(fields["id"]).strip(), text="", is_closed=True)
    elif status == "pinned" or label(fields.get("issue_type")) in _NOT_WORK or any(map(fields.get, _NOT_WORK_FLAGS)):
        yield Skipped(where, "it is a template, a message, or a pinned or ephemeral note, and no work to do")
    else:
        more = [f"{lead}{fields[name]}".strip() for name, lead in _SECTIONS.items() if not is_blank(fields.get(name))]
        text = "\n\n".join([str(fields["title"]).strip(), *more])
        aside = f"it is {status} in beads" if status in ("deferred", "blocked") else _deferral(fields)
        yield Issue(where=where, name=str(fields["id"]).strip(), text=text, aside=aside)


def _deferral(fields: dict[str, Any]) -> str | None:
    """An issue can be open, and still hidden from `bd ready` until a date."""
    with suppress(BadInput):
        if (until := dates.parse(fields.get("defer_until"), None)) and until > datetime.now(UTC):
            return f"it is deferred in beads until {until:%Y-%m-%d}"
    return None


def _link(issues: dict[str, tuple[Issue, dict[str, Any]]], source: Source) -> None:
    """As in beads, a child waits for what blocks its parent. A parent is finished after its children."""
    after: dict[str, list[str]] = {name: [] for name in issues}
    parents: dict[str, str] = {}
    for name, (issue, fields) in issues.items():
        for link in tables(fields.get("dependencies")):
            kind = label(link.get("type") or link.get("dependency_type"))
            if (other := str(link.get("depends_on_id") or link.get("id")).strip()) not in issues:
                continue
            if kind in _BLOCKING:
                after[name].append(other)
            elif kind == "parent-child":
                parents[name] = other
        if after[name] and label(fields.get("status")) == "blocked":  # its order says by what
            issue.aside = _deferral(fields)
    blockers = {name: [*names] for name, names in after.items()}
    for child, parent in parents.items():
        after[parent].append(child)
        above = [child]
        while (ancestor := parents.get(above[-1])) and ancestor not in above:
            above.append(ancestor)
            after[child] += [one for one in blockers[ancestor] if one not in above and parents.get(one) != ancestor]
    while cycle := _cycle(after):
        after[cycle[1]] = [one for one in after[cycle[1]] if one != cycle[0]]
        source.note(f"{cycle[1]} and {cycle[0]} wait for each other, so {cycle[1]} was put first")
    for name, (issue, _) in issues.items():
        issue.after = [*dict.fromkeys(after[name])]


def _cycle(after: dict[str, list[str]]) -> list[str]:
    try:
        TopologicalSorter(after).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []
