"""Telling transcripts, ChatGPT's export and beads from other input."""

from __future__ import annotations

import re
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from perdure import BadInput
from perdure.integrations.importers import chatgpt, json_records
from perdure.integrations.importers.entries import label
from perdure.integrations.importers.source import TEXT, Rejected, Source, plain_name

_CLAUDE_FILES = ("*.jsonl", "*/*.jsonl", "projects/*/*.jsonl")
_CODEX_FILES = tuple(f"{'*/' * depth}rollout-????-??-??T*.jsonl*" for depth in range(5))
_SIGNS = re.compile(r'"(?:payload|parentUuid|sessionId|mapping|issue_type)"\s*:')
_OPENING_RECORDS = 50


def of_json(source: Source, head: str) -> str | None:
    """By the records' own fields, since a memory's metadata and a tool's output may have any names."""
    if not _SIGNS.search(head):
        return None
    with closing(json_records.records(source, resume_at="mapping")) as records:
        opening = (_of_record(one[1]) for one in islice(records, _OPENING_RECORDS) if not isinstance(one, Rejected))
        return next(filter(None, opening), None)


def _of_record(fields: dict[str, Any]) -> str | None:
    names, kind = fields.keys(), label(fields.get("type"))
    if kind == "queue-operation" and "sessionId" in names:
        return "claude-code-transcripts"
    texts = {plain_name(name) for name, value in fields.items() if isinstance(value, str)}.intersection(TEXT)
    if names >= {"id", "title", "issue_type"} and texts <= {"notes"}:
        return "beads"
    if texts:  # a plain row
        return None
    if "payload" in names and kind in ("session_meta", "response_item", "event_msg"):
        return "codex-transcripts"
    if names >= {"parentUuid", "type"}:
        return "claude-code-transcripts"
    return "chatgpt" if isinstance(fields.get("mapping"), dict) else None


def _of_file(source: Source, path: Path) -> str | None:
    with suppress(BadInput):
        file = Source(path, encoding=source.encoding)
        return of_json(file, file.head())
    return None


def of_packed(source: Source) -> str | None:
    if source.path.name.startswith("rollout-") and source.path.suffix == ".zst":
        return "codex-transcripts"
    return "chatgpt" if chatgpt.is_zip(source.path) and chatgpt.is_export(source.path) else None


def of_folder(source: Source) -> str | None:
    folder = source.path
    if folder.name == ".beads":
        return "beads"
    # A host keeps Markdown of its own beside its sessions: plans, prompts and a changelog.
    is_a_hosts = folder.name in (".claude", ".codex") or any(
        (folder / name).is_file() for name in ("history.jsonl", ".claude.json")
    )
    deeper = () if is_a_hosts else (path for path in folder.glob("*/*.md") if path.parent.name != "memory")
    has_notes = any(folder.glob("*.md")) or any(deeper)
    if chatgpt.parts_in(folder) and (not has_notes or (folder / "chat.html").exists()):  # which has uploads too
        return "chatgpt"
    if has_notes:  # whatever lies beside them
        return None
    return sessions_in(source) or ("beads" if _of_file(source, folder / "issues.jsonl") == "beads" else None)


def sessions_in(source: Source) -> str | None:
    """The format of the transcripts in a folder, if it has any."""
    if any(any(source.path.glob(pattern)) for pattern in _CODEX_FILES):
        return "codex-transcripts"
    paths = (path for pattern in _CLAUDE_FILES for path in islice(source.path.glob(pattern), 5))
    is_claudes = any(_of_file(source, path) == "claude-code-transcripts" for path in paths)
    return "claude-code-transcripts" if is_claudes else None
