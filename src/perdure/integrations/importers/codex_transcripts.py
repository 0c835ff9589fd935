"""Codex's sessions: `~/.codex/sessions/YEAR/MONTH/DAY/rollout-*.jsonl`.

A rollout has each message twice: as an event that was shown, and as an item that the model was sent. Only the events
are read, since the items also have instructions, context and summaries under the role `user`.
"""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from perdure import BadInput
from perdure.integrations.hosts.events import Ending
from perdure.integrations.importers import dates, speech, transcript_files
from perdure.integrations.importers.entries import Entries, Ran, Turn, label, table, unknown
from perdure.integrations.importers.json_records import DECODER
from perdure.integrations.importers.source import Rejected, Skipped, Source

FILES, FOLDERS = "rollout-*.jsonl*", ("sessions", "archived_sessions")
_BOOKKEEPING = ("session_meta", "turn_context", "world_state", "token_usage_record", "event_msg")
_SPEAKERS = {"user_message": "user", "usermessage": "user", "agent_message": "assistant", "agentmessage": "assistant"}
_SHELLS = ("shell", "shell_command", "exec_command")
_COPYING_SECONDS = 5  # a fork opens with its parent's records, all stamped with the time of the fork
_EXIT = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.M)


def read(source: Source, paths: Sequence[Path] | None = None) -> Entries:
    # By name is by time, so that a fork comes after its parent even if only one of them is archived.
    in_order = sorted(paths or transcript_files.found(source, FILES, FOLDERS), key=lambda path: path.name)
    return transcript_files.read(source, in_order, _Rollout)


def _seconds(when: object) -> float:
    try:
        parsed = dates.parse(when, None)
    except BadInput:
        return math.nan
    return parsed.timestamp() if parsed else math.nan


def _packed(text: object) -> dict[str, Any]:
    try:
        return table(DECODER.decode(text)) if isinstance(text, str) else {}
    except (ValueError, RecursionError):
        return {}


def _line(command: object) -> str:
    if not isinstance(command, list):
        return command if isinstance(command, str) else ""
    words = [*map(str, command)]
    return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else shlex.join(words)


class _Rollout:
    def __init__(self, path: Path) -> None:
        self._thread, self._cwd = f"codex {path.name.partition('.')[0][-36:]}", ""
        self._has_begun = self._is_delegated = False
        self._forked_at: float | None = None
        self._running: dict[str, tuple[str, str]] = {}  # each shell call's command and folder

    def __call__(self, where: str, record: dict[str, Any]) -> Entries:
        kind, payload, when = label(record.get("type")), table(record.get("payload")), record.get("timestamp")
        event = table(payload.get("item")) if payload.get("type") == "item_completed" else payload
        name = label(event.get("type"))
        if kind in ("session_meta", "turn_context"):
            self._settle(kind, payload, when)
        if not kind:
            yield Rejected(where, "it has no `type`, which each record of a Codex transcript has")
        elif kind in ("event_msg", "response_item") and not name:
            yield Rejected(where, "it has no `payload` with a `type`")
        elif kind == "event_msg" and name in _SPEAKERS:
            for entry in self._turn(where, _SPEAKERS[name], event, when):
                if isinstance(entry, Turn) and self._forked_at is not None:
                    entry.may_be_copy = _seconds(when) - self._forked_at <= _COPYING_SECONDS
                yield entry
        elif kind == "response_item" and name == "message":
            yield Skipped(where, "it is the model's copy of a turn, or the host's context for it")
        elif kind == "response_item" or name == "commandexecution":
            yield from self._commands(where, name, event, when)
            yield Skipped(where, speech.TOOLS)
        elif kind == "compacted":
            yield Skipped(where, speech.HOSTS)
        else:
            yield Skipped(where, speech.BOOKKEEPING) if kind in _BOOKKEEPING else unknown(where, "type of record", kind)

    def _turn(self, where: str, speaker: str, event: dict[str, Any], when: object) -> Entries:
        said = speech.texts(event.get("message") or event.get("content"))
        if self._is_delegated:
            yield Skipped(where, speech.SUB_AGENTS)
        elif speaker == "user":
            yield from speech.prompt_turn(where, said, when, self._thread)
        else:
            yield from speech.turn(where, speaker, "\n".join(said), when, self._thread)

    def _settle(self, kind: str, payload: dict[str, Any], when: object) -> None:
        self._cwd = str(payload.get("cwd") or self._cwd)
        if kind == "session_meta" and not self._has_begun:  # a fork may go on with its parent's
            self._has_begun, self._thread = True, f"codex {payload['id']}" if payload.get("id") else self._thread
            self._forked_at = _seconds(when) if payload.get("forked_from_id") else None
            is_a_persons = label(payload.get("thread_source")) in ("", "user") and payload.get("source") != "mcp"
            self._is_delegated = isinstance(payload.get("source"), dict) or not is_a_persons

    def _commands(self, where: str, name: str, item: dict[str, Any], when: Any) -> Entries:
        if name == "function_call" and item.get("name") in _SHELLS:
            given = _packed(item.get("arguments"))
            cwd = os.path.join(self._cwd, str(given.get("workdir") or ""))
            self._running[str(item.get("call_id"))] = _line(given.get("cmd") or given.get("command")), cwd
            return
        if name == "commandexecution":
            self._running.pop(str(item.get("id")), None)
            cwd = str(item.get("cwd") or self._cwd)
            cwd = unquote(cwd.removeprefix("file://")) if cwd.startswith("file://") else cwd
            command, code, output = _line(item.get("command")), item.get("exit_code"), item.get("aggregated_output")
        elif call := self._running.pop(str(item.get("call_id")), None):  # older rollouts have no event for it
            (command, cwd), output = call, "\n".join(speech.texts(item.get("output")))
            if packed := _packed(output):
                code, output = table(packed.get("metadata")).get("exit_code"), packed.get("output")
            else:
                code = int(found[1]) if (found := _EXIT.search(output.partition("Output:")[0])) else None
        else:
            return
        if code is not None:
            ending = Ending("succeeded" if code == 0 else "failed", output=str(output or ""))
            yield Ran(where=where, command=command, cwd=cwd, ending=ending, when=when)
