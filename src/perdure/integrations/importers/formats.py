"""The formats, built in and from plugins, and how to tell them apart."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from perdure import BadInput
from perdure.integrations.importers import (
    beads,
    chatgpt,
    claude_transcripts,
    codex_transcripts,
    csv_records,
    dates,
    detection,
    markdown,
    record_formats,
)
from perdure.integrations.importers.entries import Entries, Entry
from perdure.integrations.importers.source import Rejected, Row, Skipped, Source
from perdure.system import plugins
from perdure.system.text import choice, required

_READERS: dict[str, Callable[[Source], Entries]] = {
    "mem0": record_formats.read_mem0,
    "letta": record_formats.read_letta,
    "mcp-memory": record_formats.read_mcp_memory,
    "claude-code": markdown.read_claude_code,
    "openclaw": markdown.read_openclaw,
    "markdown": markdown.read,
    "jsonl": record_formats.read_jsonl,
    "csv": record_formats.read_csv,
    "claude-code-transcripts": claude_transcripts.read,
    "codex-transcripts": codex_transcripts.read,
    "chatgpt": chatgpt.read,
    "beads": beads.read,
}
FORMATS = tuple(_READERS)
BUNDLE = "bundle"
_GENERAL = ("markdown", "jsonl", "csv")  # what a product's own format is taken for, if nothing knows it
_CLAUDE_FRONT = re.compile(r"\s*---\s*\n(?:.*\n){0,20}?\s*type: *[\"']?(?:user|feedback|project|reference)\b")


class Importer:
    """A format that a plugin adds. Its entry point's name is what `--from` takes."""

    def read(self, source: Source) -> Iterable[Row | Rejected | Skipped]:
        """The records, in order. Raise BadInput before the first if the input is of another sort."""
        raise NotImplementedError

    def detect(self, source: Source) -> bool:
        """Whether the input is surely in this format. Without this method, the format needs `--from`."""
        return False


_INSTALLED = plugins.Group(
    "perdure.importers", lambda _, loaded: plugins.require_subclass(loaded, Importer, "read")(), (*FORMATS, BUNDLE)
)


def require_known(format: str, option: str) -> str:
    is_known = format in (*FORMATS, BUNDLE) or (isinstance(format, str) and _INSTALLED.get(format))
    return format if is_known else choice(format, option, [*FORMATS, *_INSTALLED.working(), BUNDLE])


def _read(format: str, source: Source) -> Entries:
    if (importer := None if format in _READERS else _INSTALLED.get(format)) is None:
        yield from _READERS[format](source)
        return
    with plugins.running(format):
        for row in importer.read(source):
            if not isinstance(row, Row | Rejected | Skipped):
                raise TypeError(f"`read` gave a {type(row).__name__}, not a Row")
            row.where = str(row.where)
            is_wrong = isinstance(row, Row) and not isinstance(row.meta, dict)
            yield Rejected(row.where, "its `meta` is not a table") if is_wrong else row


@dataclass
class Reading:
    source: Source
    format: str
    rows: Iterator[Entry]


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
    if format in ("markdown", "claude-code") and source.path.is_dir() and (other := detection.sessions_in(source)):
        source.note(f"the folder also has sessions, which `--from {other}` brings in")
    rows = _read(require_known(format, "format"), source)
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
    """Plugins are asked only about input that is no built-in product's."""
    try:
        found = _built_in(source)
    except BadInput:  # it may be binary
        if claimed := _by_plugins(source):
            return claimed
        raise
    if found is None or found in _GENERAL:
        found = _by_plugins(source) or found
    if found:
        return found
    known = ", ".join([*FORMATS, *_INSTALLED.working(), BUNDLE])
    raise BadInput(f"cannot tell the format of {source.path}; give --from, one of {known}")


def _by_plugins(source: Source) -> str | None:
    claims = []
    for name, importer in _INSTALLED.working().items():
        try:
            with plugins.running(name), suppress(BadInput):  # as `head` raises for a folder
                claims += [name] if importer.detect(source) else []
        except BadInput as error:
            plugins.warn(str(error))
    if len(claims) > 1:
        raise BadInput(f"{source.path} could be {' or '.join(claims)}; say which with --from")
    return claims[0] if claims else None


def _built_in(source: Source) -> str | None:
    if source.path.is_dir():
        return _of_folder(source)
    if packed := detection.of_packed(source):
        return packed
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
        return "letta" if suffix == ".af" else _of_json(source, head)
    return "csv" if csv_records.find_header(head, source.text_field) else None


def _of_json(source: Source, head: str) -> str:
    if source.text_field:
        return "jsonl"
    if found := detection.of_json(source, head):
        return found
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
    if has("MEMORY.md") or has("memory/MEMORY.md"):
        return "claude-code"
    return detection.of_folder(source) or "markdown"
