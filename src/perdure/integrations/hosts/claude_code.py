"""Claude Code's hooks."""

from __future__ import annotations

import json
import re

from perdure import system
from perdure.integrations.hosts.events import Edit, Ending, Event, Host, Table, text_of

# A call that the user broke off may have begun, so its wording is not among these.
_REFUSAL = (
    r"(?s)(<tool_use_error>)?(Permission (to use|for this).*?denied|Claude requested permissions|PreToolUse:\w+ hook"
    r"|Hook PreToolUse|Blocked:|The user doesn't want to proceed.*the user said"
    r"|[^\n]*(requires? (explicit |manual )?approval|was blocked\b))"
)


class ClaudeCode(Host):
    name, title = "claude-code", "Claude Code"
    moments = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "PostToolBatch": "batch",
        "SubagentStart": "subagent",
        "PreCompact": "compact",
        "Stop": "stop",
        "SessionEnd": "end",
    }
    tools = ("Bash", "Monitor", "Write", "Edit", "MultiEdit", "NotebookEdit", *["PowerShell"] * system.WINDOWS)
    hooks_file, servers_file = ".claude/settings.local.json", ".mcp.json"
    next_step = "Start `claude` in this folder, and accept the perdure server when it asks."

    def read_call(self, event: Event, given: Table) -> None:
        if event.tool in ("Bash", "PowerShell"):
            event.command = text_of(given, "command")
        elif event.tool == "Monitor":  # it may watch a socket instead
            event.command = text_of(given, "command") if given.get("command") else None
        elif event.tool == "Write":
            event.edits = [Edit(text_of(given, "file_path"), content=text_of(given, "content"))]
        elif event.tool == "NotebookEdit":
            # A notebook holds each line of a cell as a JSON string.
            source = "" if given.get("edit_mode") == "delete" else text_of(given, "new_source")
            line = json.dumps(max(source.split("\n"), key=len), ensure_ascii=False)[1:-1]
            event.edits = [Edit(text_of(given, "notebook_path"), changes=[("", line)])]
        else:
            parts = given["edits"] if isinstance(given.get("edits"), list) else [given]
            changes = [(text_of(part, "old_string"), text_of(part, "new_string")) for part in parts]
            event.edits = [Edit(text_of(given, "file_path"), changes=changes)]

    def ending(self, event: Event) -> Ending:
        if event.name == "PostToolUseFailure":
            error = event.optional("error") or "the host reported a failure"
            cut_short = event.payload.get("is_interrupt") or "Command timed out" in "".join(error.split("\n")[:2])
            return Ending("interrupted" if cut_short else "failed", error, error)
        response = event.payload.get("tool_response")
        response = response if isinstance(response, dict) else {}
        if response.get("interrupted"):
            return Ending("interrupted", "the host interrupted it")
        if response.get("backgroundTaskId") or event.tool == "Monitor":
            return Ending("returned", "it goes on in the background")
        output = f"{response.get('stdout') or ''}\n{response.get('stderr') or ''}"
        if meaning := response.get("returnCodeInterpretation"):  # such as grep's 1, for no match
            return Ending("returned", str(meaning), output)
        return Ending("succeeded", "", output)

    def never_ran(self, event: Event) -> dict[str, str]:
        calls = [call for call in _tables(event, "tool_calls") if call.get("tool_name") in self.tools]
        answers = {str(call.get("tool_use_id")): str(call.get("tool_response"))[:2000] for call in calls}
        return {call: answer for call, answer in answers.items() if re.match(_REFUSAL, answer)}

    def background(self, event: Event) -> list[str]:
        tasks = _tables(event, "background_tasks")
        return [str(task.get("command") or "") for task in tasks if task.get("status") in ("running", "pending")]


def _tables(event: Event, name: str) -> list[Table]:
    listed = event.payload.get(name)
    return [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []


HOST = ClaudeCode()
