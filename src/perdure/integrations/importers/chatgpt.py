"""ChatGPT's export: its zip, that zip unpacked, or one `conversations.json`."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from perdure import BadInput
from perdure.integrations.importers import dates, json_records, speech
from perdure.integrations.importers.entries import Entries, label, table, tables, tallied, unknown
from perdure.integrations.importers.source import Rejected, Skipped, Source
from perdure.integrations.importers.transcript_files import unpacked

# A large export is split into numbered files, and one from the privacy portal has those in further zips.
_PART = re.compile(r"(?:.*/)?conversations(?:-\d+)?\.json", re.I)
_INNER_ZIP = re.compile(r"(?:.*/)?conversations[^/]*\.zip", re.I)
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_SPOKEN = ("text", "multimodal_text")
_CONTEXT = ("user_editable_context", "model_editable_context", "app_pairing_content", "system_error")
_WORK = ("code", "thoughts", "reasoning_recap", "execution_output", "tether_quote", "tether_browsing_display")
# A reply's citations, names, links and widgets stand between private-use characters.
_MARKED = re.compile("( ?)\ue200(\\w+)\ue202([^\ue200\ue201]*)\ue201|[\ue203\ue204\ue206]")
_ENTITY = re.compile(r'\[\s*"[^"]*"\s*,\s*("(?:[^"\\]|\\.)*")')


def parts_in(folder: Path) -> list[Path]:
    paths = [*folder.glob("*"), *folder.glob("User Online Activity/*")]
    return sorted(path for path in paths if _PART.fullmatch(path.name) or _INNER_ZIP.fullmatch(path.name))


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" or (path.is_file() and zipfile.is_zipfile(path))


def is_export(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return bool(_members(archive))
    except _DAMAGED:
        return False


def _members(archive: zipfile.ZipFile) -> list[str]:
    return sorted(name for name in archive.namelist() if _PART.fullmatch(name) or _INNER_ZIP.fullmatch(name))


def read(source: Source) -> Entries:
    return tallied(_folder(source) if source.path.is_dir() else _file(source, source.path, "", zips=2))


def _folder(source: Source) -> Entries:
    if not (paths := parts_in(source.path)):
        raise BadInput(f"{source.path} has no conversations.json; give the zip that ChatGPT sent, or its folder")
    for path in source.counting(paths):
        try:
            yield from _file(source, path, f"{source.name_of(path)}, ", zips=1)
        except BadInput as error:
            yield Rejected(source.name_of(path), str(error))


def _file(source: Source, path: Path, prefix: str, zips: int) -> Entries:
    if zips and is_zip(path):
        yield from _zip(source, path, prefix, zips)
        return
    part = source if path == source.path else Source(path, encoding=source.encoding)
    for record in json_records.records(part, resume_at="mapping"):
        if isinstance(record, Rejected):
            yield Rejected(prefix + record.where, record.reason)
        else:
            yield from _conversation(prefix + record[0], record[1], source.date_order)


def _zip(source: Source, path: Path, prefix: str, zips: int) -> Entries:
    try:
        archive = zipfile.ZipFile(path)
    except _DAMAGED:
        raise BadInput(f"{path} is not a whole zip; its download may have been cut short") from None
    with archive:
        if not (names := _members(archive)):
            raise BadInput(f"{path} has no conversations.json, so it is not ChatGPT's export")
        for name, _ in zip(names, source.counting([*map(Path, names)]), strict=True):
            try:
                with archive.open(name) as packed, unpacked(packed) as copy:
                    yield from _file(source, copy, f"{prefix}{name}, ", zips - 1)
            except (*_DAMAGED, BadInput) as error:
                yield Rejected(prefix + name, f"it cannot be read ({error})")


def _branch(nodes: dict[str, Any], last: object) -> list[str]:
    """The nodes that the user last saw, oldest first. Each edit and each retry left another branch."""
    if not (isinstance(last, str) and last in nodes):
        parents = {str(table(node).get("parent")) for node in nodes.values()}
        leaves = [name for name in reversed(nodes) if name not in parents]
        last = max(leaves, key=lambda name: _seconds(table(nodes[name])), default=None)
    path: dict[str, None] = {}
    while isinstance(last, str) and last in nodes and last not in path:
        path[last], last = None, table(nodes[last]).get("parent")
    return [*reversed(path)]


def _seconds(node: dict[str, Any]) -> float:
    at = table(node.get("message")).get("create_time")
    return at if isinstance(at, int | float) else 0


def _conversation(where: str, fields: dict[str, Any], date_order: str | None) -> Entries:
    if not isinstance(nodes := fields.get("mapping"), dict):
        yield Rejected(where, "it has no `mapping`, which each conversation of ChatGPT's has")
        return
    branch, began = _branch(nodes, fields.get("current_node")), fields.get("create_time")
    thread = f"chatgpt {fields.get('conversation_id') or fields.get('id') or began or fields.get('title')}"
    for name in nodes.keys() - set(branch):
        if table(nodes[name]).get("message"):
            yield Skipped(where, "it is on a branch that was edited or retried")
    when: datetime | None = None
    for number, message in enumerate(_messages(nodes, branch), 1):
        place = f"{where}, message {number}"
        try:
            # One with no time comes just after the last, so that the same words said twice stay two turns.
            following = when + timedelta(milliseconds=1) if when else began
            when = dates.parse(message.get("create_time") or following or None, date_order)
        except BadInput as error:
            yield Rejected(place, str(error))
            continue
        yield from _message(place, message, when, thread, fields.get("title"))


def _messages(nodes: dict[str, Any], branch: list[str]) -> Iterator[dict[str, Any]]:
    return (table(message) for name in branch if (message := table(nodes[name]).get("message")))


def _message(where: str, message: dict[str, Any], when: datetime | None, thread: str, title: object) -> Entries:
    role, content = label(table(message.get("author")).get("role")), table(message.get("content"))
    kind, marks = label(content.get("content_type")), table(message.get("metadata"))
    is_hidden = marks.get("is_visually_hidden_from_conversation") or marks.get("is_user_system_message")
    if not (role and kind):
        yield Rejected(where, "it has no `author.role`, or no `content.content_type`")
    elif role in ("system", "developer") or kind in _CONTEXT or is_hidden:
        yield Skipped(where, speech.HOSTS)
    elif role == "tool" or kind in _WORK or label(message.get("recipient")) not in ("", "all"):
        yield Skipped(where, speech.TOOLS)
    elif role not in ("user", "assistant"):
        yield unknown(where, "role", role)
    elif kind not in _SPOKEN:
        yield unknown(where, "type of content", kind)
    else:
        parts = content.get("parts")
        spoken = [one.get("text") for one in tables(parts) if one.get("content_type") == "audio_transcription"]
        text = _MARKED.sub(_as_shown, "\n".join([*speech.texts(parts), *speech.texts(spoken)]))
        yield from speech.turn(where, role, text, when, thread, title=title)


def _as_shown(mark: re.Match[str]) -> str:
    space, kind, body = mark.groups("")
    if kind in ("url", "link_title"):
        return space + " ".join(one for one in body.split("\ue202") if not re.match(r"turn\d", one))
    if kind.endswith(("entity", "product")) and (name := _ENTITY.match(body)):
        with suppress(ValueError):
            return f"{space}{json_records.DECODER.decode(name[1])}"
    return ""
