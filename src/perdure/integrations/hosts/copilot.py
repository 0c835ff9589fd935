"""The hooks of GitHub's Copilot CLI. Under these names it sends events in Claude Code's form, with its own inputs."""

from __future__ import annotations

import re

from perdure.integrations.hosts.codex import read_patch
from perdure.integrations.hosts.events import Edit, Ending, Event, Host, Reply, Table, text_of


class Copilot(Host):
    name, title = "copilot", "Copilot CLI"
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
    tools = ("Bash", "Write", "Edit")
    hooks_file, servers_file = ".github/hooks/perdure.json", ".github/mcp.json"
    next_step = "Start `copilot` in this folder, and trust the folder when it asks."

    def translated(self, payload: Table) -> Table:
        if str(payload.get("prompt")).startswith("<system_notification>"):  # not the user's words
            return payload | {"hook_event_name": ""}
        is_a_patch = isinstance(given := payload.get("tool_input"), str)
        return payload | {"tool_input": {"input": given}} if is_a_patch else payload

    def read_call(self, event: Event, given: Table) -> None:
        if event.tool == "Bash":
            event.command = text_of(given, "command")
        elif "path" not in given:
            event.edits = read_patch(text_of(given, "patch" if "patch" in given else "input"))
        elif "file_text" in given:
            event.edits = [Edit(text_of(given, "path"), content=text_of(given, "file_text"))]
        elif given.get("command") != "view":
            change = str(given.get("old_str") or ""), str(given.get("new_str") or "")
            event.edits = [Edit(text_of(given, "path"), changes=[change])]

    def ending(self, event: Event) -> Ending:
        if event.name == "PostToolUseFailure":
            return Ending("failed", event.optional("error") or "the host reported a failure")
        if event.command is None:
            return Ending("succeeded")
        result = event.payload.get("tool_result")
        said = str(result.get("text_result_for_llm") or "") if isinstance(result, dict) else ""
        if not (status := re.search(r"<[^<>\n]* with exit code (-?\d+)>\s*\Z", said[-200:])):
            return Ending("returned", "it goes on in the background")
        output = said.removesuffix(status[0])
        if status[1] == "0":
            return Ending("succeeded", output=output)
        return Ending("failed", f"Exit code {status[1]}\n{output}", output)

    def encode(self, event: Event, reply: Reply) -> Table:
        """Only before a call does it read the context from `hookSpecificOutput`."""
        if reply.context and not reply.refusal and event.moment != "before":
            return {"additionalContext": "\n\n".join(reply.context)}
        return super().encode(event, reply)


HOST = Copilot()
