"""The hooks of OpenAI's Codex CLI."""

from __future__ import annotations

import json
import re

from perdure.integrations.hosts.events import Edit, Ending, Event, Host, Table, text_of
from perdure.system.text import unix_lines


class Codex(Host):
    name, title = "codex", "Codex"
    moments = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "SubagentStart": "subagent",
        "PreCompact": "compact",
        "Stop": "stop",
        "SessionEnd": "end",
    }
    tools = ("Bash", "apply_patch")
    hooks_file, servers_file = ".codex/hooks.json", ".codex/config.toml"
    next_step = (
        "Start `codex` in this folder, trust the folder, and trust the hooks in /hooks. Until then it skips them."
    )

    def read_call(self, event: Event, given: Table) -> None:
        text = text_of(given, "command")
        if event.payload.get("tool_target_is_remote"):  # its paths are another machine's
            return
        if event.tool == "apply_patch" or (text.lstrip().startswith("apply_patch") and "*** Begin Patch" in text):
            event.edits = read_patch(text)
        else:
            event.command = text

    def ending(self, event: Event) -> Ending:
        if event.edits:
            response = event.optional("tool_response")
            return Ending("failed", response) if re.match(r"Exit code: [1-9]", response) else Ending("succeeded")
        # The event has a command's output alone. Its exit status is only in the transcript.
        code, output = _exit_status(event), event.optional("tool_response")
        if code is None:
            return Ending("returned", "the host gave no exit status", output)
        if code == 0:
            return Ending("succeeded", "", output)
        how = "interrupted" if code < 0 or code in (124, 130, 137, 143) else "failed"
        return Ending(how, f"Exit code {code}\n{output}", output)


def _exit_status(event: Event) -> int | None:
    tail, call = event.transcript_tail()[0], event.optional("tool_use_id")
    end = len(tail)
    while call and (found := tail.rfind(json.dumps(call).encode(), 0, end)) >= 0:
        end = tail.rfind(b"\n", 0, found) + 1
        try:
            item = json.loads(tail[end:].partition(b"\n")[0])["payload"]["item"]
            if item["id"] == call and type(code := item["exit_code"]) is int:
                return code
        except (ValueError, LookupError, TypeError):
            continue
    return None


def read_patch(patch: str) -> list[Edit]:
    parts = re.split(r"(?m)^[ \t]*\*\*\* (Add|Update|Delete) File: (.+)\n?", unix_lines(patch))[1:]
    edits = []
    for verb, path, body in zip(parts[::3], map(str.strip, parts[1::3]), parts[2::3], strict=True):
        body = re.split(r"(?m)^[ \t]*\*\*\* End Patch", body)[0]
        if verb == "Add":
            edits.append(Edit(path, content=_side(body, "+")))
            continue
        moved = re.match(r"\*\*\* Move to: (.+)", body)
        if verb == "Delete" or (moved and moved[1].strip() != path):
            edits.append(Edit(path, removes=True))
        if verb == "Update":
            changes = [(_side(hunk, "- "), _side(hunk, "+ ")) for hunk in re.split(r"(?m)^@@.*\n?", body)]
            edits.append(Edit(moved[1].strip() if moved else path, changes=[one for one in changes if any(one)]))
    return edits


def _side(hunk: str, marks: str) -> str:
    """The text before or after a hunk. An empty line counts as context."""
    lines = hunk.removesuffix("\n").split("\n") if hunk else []
    return "".join(line[1:] + "\n" for line in lines if (line[:1] or " ") in marks)


HOST = Codex()
