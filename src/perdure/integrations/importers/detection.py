"""Telling transcripts, ChatGPT's export and beads from other input."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import islice

from perdure import BadInput
from perdure.integrations.importers import chatgpt
from perdure.integrations.importers.source import Source

_CLAUDE_FILES = ("*.jsonl", "*/*.jsonl", "projects/*/*.jsonl")
_CODEX_FILES = tuple(f"{'*/' * depth}rollout-????-??-??T*.jsonl*" for depth in range(5))


def of_text(head: str) -> str | None:
    names = set(re.findall(r'"(\w{1,40})"\s*:', head))
    types = set(re.findall(r'"type"\s*:\s*"([\w-]{1,40})"', head))
    if "payload" in names and types & {"session_meta", "response_item", "event_msg"}:
        return "codex-transcripts"
    if names >= {"parentUuid", "type"} or ("sessionId" in names and "queue-operation" in types):
        return "claude-code-transcripts"
    if "mapping" in names and names & {"current_node", "author"} and names & {"create_time", "parent"}:
        return "chatgpt"
    return "beads" if names >= {"id", "title", "issue_type"} and not names & {"memory", "content"} else None


def of_packed(source: Source) -> str | None:
    if source.path.name.startswith("rollout-") and source.path.suffix == ".zst":
        return "codex-transcripts"
    return "chatgpt" if chatgpt.is_zip(source.path) and chatgpt.is_export(source.path) else None


def of_folder(source: Source) -> str | None:
    folder = source.path
    if chatgpt.parts_in(folder):
        return "chatgpt"
    is_a_hosts = folder.name in (".beads", ".claude", ".codex")
    if not is_a_hosts and any(folder.glob("*.md")):  # notes, whatever lies beside them
        return None
    if any(any(folder.glob(pattern)) for pattern in _CODEX_FILES):
        return "codex-transcripts"
    for path in (path for pattern in _CLAUDE_FILES for path in islice(folder.glob(pattern), 5)):
        with suppress(BadInput):
            found = of_text(source.head(path))
            if found == "claude-code-transcripts" or (found == "beads" and path == folder / "issues.jsonl"):
                return found
    return "beads" if folder.name == ".beads" else None
