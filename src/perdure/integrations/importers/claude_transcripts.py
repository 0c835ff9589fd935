"""Claude Code's sessions: `~/.claude/projects/PROJECT/SESSION.jsonl`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from perdure.integrations.hosts.events import Ending
from perdure.integrations.importers import speech, transcript_files
from perdure.integrations.importers.entries import Entries, Ran, label, table, tables, unknown
from perdure.integrations.importers.source import Rejected, Skipped, Source

_BOOKKEEPING = (
    *("summary", "system", "progress", "queue-operation", "last-prompt", "mode", "permission-mode", "cost-state"),
    *("file-history-snapshot", "file-history-delta", "custom-title", "ai-title", "agent-name", "tag", "pr-link"),
    *("api-request", "api-request-blob", "api-request-route", "api-request-shape"),
    *("tools-used", "call-started", "atis-latch"),
)
_PARTS = ("text", "image", "document", "thinking", "redacted_thinking", "tool_use", "tool_result", "server_tool_use")
_FLAGS_OF_THE_HOST = ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly", "isApiErrorMessage", "planContent")


def read(source: Source, paths: Sequence[Path] | None = None) -> Entries:
    return transcript_files.read(source, paths or transcript_files.found(source, "*.jsonl", ["projects"]), _Session)


def _is_a_persons(fields: dict[str, Any]) -> bool:
    """Tasks, schedules and other agents send prompts too."""
    return (
        label(table(fields.get("origin")).get("kind")) in ("", "human")
        and label(fields.get("turnOrigin")) in ("", "human", "sdk")
        and label(fields.get("promptSource")) != "system"
        and label(fields.get("commandMode")) in ("", "prompt")
    )


def _is_flagged(fields: dict[str, Any]) -> bool:
    return any(fields.get(flag) for flag in _FLAGS_OF_THE_HOST)


class _Session:
    def __init__(self, path: Path) -> None:
        self._id = path.stem
        self._running: dict[str, tuple[str, str]] = {}  # each shell call's command and folder

    def __call__(self, where: str, record: dict[str, Any]) -> Entries:
        kind, message = label(record.get("type")), table(record.get("message"))
        thread, when = f"claude-code {record.get('sessionId') or self._id}", record.get("timestamp")
        content, attachment = message.get("content"), table(record.get("attachment"))
        if kind in _BOOKKEEPING:
            yield Skipped(where, speech.BOOKKEEPING)
        elif not kind:
            yield Rejected(where, "it has no `type`, which each record of a Claude Code transcript has")
        elif kind not in ("user", "assistant", "attachment"):
            yield unknown(where, "type of record", kind)
        elif kind != "attachment" and not isinstance(content, str | list):
            yield Rejected(where, "it has no text or list in `message.content`")
        else:
            yield from self._commands(where, record, tables(content))
            parts = {label(part.get("type")) for part in tables(content)}
            if record.get("isSidechain"):
                yield Skipped(where, speech.SUB_AGENTS)
            elif _is_flagged(record) or message.get("model") == "<synthetic>":
                yield Skipped(where, speech.HOSTS)
            elif parts and parts.isdisjoint(_PARTS):
                yield unknown(where, "type of content", min(parts))
            elif "tool_result" in parts or (kind == "assistant" and parts and "text" not in parts):
                yield Skipped(where, speech.TOOLS)
            elif kind == "assistant":
                yield from speech.turn(where, kind, "\n".join(speech.texts(content)), when, thread)
            elif kind == "user" and _is_a_persons(record):
                yield from speech.prompt_turn(where, speech.texts(content), when, thread)
            elif attachment.get("type") == "queued_command" and _is_a_persons(attachment):  # typed during a turn
                said = speech.texts(attachment.get("prompt"))
                yield from (
                    [Skipped(where, speech.HOSTS)]
                    if _is_flagged(attachment)
                    else speech.prompt_turn(where, said, when, thread)
                )
            else:
                yield Skipped(where, speech.HOSTS)

    def _commands(self, where: str, record: dict[str, Any], parts: list[dict[str, Any]]) -> Entries:
        for part in parts:
            command, cwd = table(part.get("input")).get("command"), record.get("cwd")
            if part.get("name") == "Bash" and isinstance(command, str) and isinstance(cwd, str):
                self._running[str(part.get("id"))] = command, cwd
            elif call := self._running.pop(str(part.get("tool_use_id")), None):
                result = table(record.get("toolUseResult"))
                # A command that went to the background, or whose failure the host excused, has no error either.
                if not any(map(result.get, ("interrupted", "backgroundTaskId", "returnCodeInterpretation"))):
                    output = "\n".join(speech.texts(part.get("content")))
                    ending = Ending("failed" if part.get("is_error") else "succeeded", output=output)
                    yield Ran(where=where, command=call[0], cwd=call[1], ending=ending, when=record.get("timestamp"))
