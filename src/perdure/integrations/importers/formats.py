"""The formats, and how to tell them apart."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from perdure import BadInput
from perdure.integrations.importers import (
    claude_code,
    csv_records,
    dates,
    generic,
    letta,
    markdown,
    mcp_memory,
    mem0,
    openclaw,
)
from perdure.integrations.importers.rows import Rejected, Row, Rows, Skipped
from perdure.integrations.importers.source import Source
from perdure.system.text import choice, required

_READERS: dict[str, Callable[[Source], Rows]] = {
    "mem0": mem0.read,
    "letta": letta.read,
    "mcp-memory": mcp_memory.read,
    "claude-code": claude_code.read,
    "openclaw": openclaw.read,
    "markdown": markdown.read,
    "jsonl": generic.read_jsonl,
    "csv": generic.read_csv,
}
FORMATS = tuple(_READERS)
BUNDLE = "bundle"
_CLAUDE_FRONT = re.compile(r"\s*---\s*\n(?:.*\n){0,20}?\s*type: *[\"']?(?:user|feedback|project|reference)\b")


@dataclass
class Reading:
    source: Source
    format: str
    rows: Iterator[Row | Rejected | Skipped]


@contextmanager
def open_source(
    path: str | os.PathLike[str],
    format: str | None,
    *,
    date_order: str | None = None,
    encoding: str | None = None,
    text_field: str | None = None,
) -> Iterator[Reading]:
    """Reads as far as the first row, so that input of the wrong sort is refused before a store is made for it."""
    source = source_at(path, encoding, text_field)
    source.date_order = None if date_order is None else choice(date_order, "date order", dates.ORDERS)
    if (format := format or detect(source)) == BUNDLE:
        raise BadInput(f"{path} is a perdure bundle; `Agent.import_bundle` takes those")
    rows = _READERS[choice(format, "format", FORMATS)](source)
    with closing(rows):
        yield Reading(source, format, chain(list(islice(rows, 1)), rows))


def source_at(path: str | os.PathLike[str], encoding: str | None, text_field: str | None) -> Source:
    spelled = required(os.fspath(path) if isinstance(path, os.PathLike) else path, "the path", 4096)
    place = Path(os.path.expanduser(spelled))
    try:
        place.stat()
        "a".encode(encoding or "utf-8")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (LookupError, ValueError):
        raise BadInput(f"there is no text encoding named {encoding!r:.80}") from None
    return Source(place, encoding=encoding, text_field=text_field)


def detect(source: Source) -> str:
    if source.path.is_dir():
        return _of_folder(source)
    head, suffix = source.head(), source.path.suffix.lower()
    if not head.strip():
        raise BadInput(f"{source.path} is empty")
    if re.match(r'\s*\{\s*"perdure_bundle"', head):
        return BUNDLE
    if suffix in markdown.SUFFIXES:
        if _CLAUDE_FRONT.match(head):
            return "claude-code"
        return "openclaw" if re.search(r"<!--\s*observed:", head) else "markdown"
    if suffix in (".csv", ".tsv"):
        return "csv"
    if suffix in (".af", ".json", ".jsonl", ".ndjson") or re.match(r'\s*(?:"?\{|\[\s*[{\]])', head):
        return "letta" if suffix == ".af" else _of_json(head, source.text_field)
    if csv_records.find_header(head, source.text_field):
        return "csv"
    raise BadInput(f"cannot tell the format of {source.path}; give --from, one of {', '.join(FORMATS)}, {BUNDLE}")


def _of_json(head: str, text_field: str | None) -> str:
    if text_field:
        return "jsonl"
    names = set(re.findall(r'"(\w{1,40})\\?"\s*:', head))
    if re.match(r'\s*"?\{(?:\s|\\n)*\\?"agents\\?"\s*:', head) or names >= {"agents", "block_ids"}:
        return "letta"
    if names & {"entityType", "relationType"} and not names & {"text", "memory"}:
        return "mcp-memory"
    is_mem0 = names >= {"id", "memory"} and names & {"hash", "user_id", "agent_id", "run_id", "results"}
    return "mem0" if is_mem0 else "jsonl"


def _of_folder(source: Source) -> str:
    def has(name: str) -> bool:
        return os.path.exists(source.path / name)

    if has("SOUL.md") or has("openclaw.json") or (has("USER.md") and (has("MEMORY.md") or has("AGENTS.md"))):
        return "openclaw"
    if any(source.path.glob("memory/????-??-??*.md")) or any(source.path.glob("users/*/USER.md")):
        return "openclaw"
    return "claude-code" if has("MEMORY.md") or has("memory/MEMORY.md") else "markdown"
