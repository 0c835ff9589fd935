"""Claude Code's hooks."""

from __future__ import annotations

import json

from perdure.integrations.hosts.dialect import Edit, Ending, Event, Host, Table, text_of


class ClaudeCode(Host):
    name, title = "claude-code", "Claude Code"
    moments = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "PreCompact": "compact",
        "Stop": "stop",
        "SessionEnd": "end",
    }
    tools = ("Bash", "Write", "Edit", "MultiEdit", "NotebookEdit")
    hooks_file, servers_file = ".claude/settings.local.json", ".mcp.json"
    next_step = "Start `claude` in this folder, and accept the perdure server when it asks."

    def read_call(self, event: Event, given: Table) -> None:
        if event.tool == "Bash":
            event.command = text_of(given, "command")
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
            return Ending("interrupted" if cut_short else "failed", error)
        response = event.payload.get("tool_response")
        response = response if isinstance(response, dict) else {}
        if response.get("interrupted"):
            return Ending("interrupted", "the host interrupted it")
        if response.get("backgroundTaskId"):
            return Ending("returned", "it goes on in the background")
        if meaning := response.get("returnCodeInterpretation"):  # such as grep's 1, for no match
            return Ending("returned", str(meaning))
        return Ending("succeeded")


HOST = ClaudeCode()
