"""Cursor's hooks."""

from __future__ import annotations

import json
import os

from perdure import system
from perdure.integrations.hosts.events import Edit, Ending, Event, Host, Reply, Table, text_of


class Cursor(Host):
    name, title = "cursor", "Cursor"
    moments = {
        "sessionStart": "start",
        "beforeSubmitPrompt": "prompt",
        "preToolUse": "before",
        "postToolUse": "after",
        "postToolUseFailure": "after",
        "preCompact": "compact",
        "stop": "stop",
        "sessionEnd": "end",
    }
    tools = ("Shell", "Write", "Delete")
    hooks_file, servers_file = ".cursor/hooks.json", ".cursor/mcp.json"
    next_step = "Open this folder in Cursor, trust it, and turn the perdure server on in its MCP settings."
    hears_before_a_call = False

    def translated(self, payload: Table) -> Table:
        roots = payload.get("workspace_roots")
        usual = {
            "session_id": payload.get("conversation_id") or payload.get("session_id"),
            "cwd": payload.get("cwd")
            or (system.from_shell(roots[0]) if isinstance(roots, list) and roots and type(roots[0]) is str else None),
        }
        if payload.get("hook_event_name") == "stop" and payload.get("status") in ("aborted", "error"):
            usual["hook_event_name"] = ""  # a turn that the user stopped is not sent back to work
        return payload | usual

    def read_call(self, event: Event, given: Table) -> None:
        if event.tool == "Shell":
            event.command = text_of(given, "command")
            event.cwd = os.path.join(event.cwd, str(given.get("working_directory") or given.get("cwd") or ""))
            return
        path = text_of(given, "file_path" if "file_path" in given else "path")
        if event.tool == "Delete":
            event.edits = [Edit(path, removes=True)]
        elif "old_string" in given:
            event.edits = [Edit(path, changes=[(text_of(given, "old_string"), text_of(given, "new_string"))])]
        else:
            event.edits = [Edit(path, content=text_of(given, "content"))]

    def ending(self, event: Event) -> Ending:
        if event.name == "postToolUseFailure":
            error = event.optional("error_message") or "the host reported a failure"
            if event.optional("failure_type") == "permission_denied" and event.command is not None:
                return Ending("returned", "it was denied, and did not run")
            is_cut_short = event.payload.get("is_interrupt") or event.optional("failure_type") == "timeout"
            return Ending("interrupted" if is_cut_short else "failed", error, error)
        if event.command is None:
            return Ending("succeeded")
        try:
            result = json.loads(event.optional("tool_output"))
        except (ValueError, RecursionError):
            result = None
        if not isinstance(result, dict) or type(code := result.get("exitCode")) is not int:
            return Ending("returned", "the host gave no exit status")
        said = "\n".join(str(result[name]) for name in ("output", "stdout", "stderr") if result.get(name))
        return Ending("failed", f"Exit code {code}\n{said}", said) if code else Ending("succeeded", output=said)

    def refuse(self, event: Event, reason: str) -> Table:
        if event.moment == "stop":
            return {"followup_message": reason}
        return {"permission": "deny", "user_message": reason, "agent_message": reason}

    def encode(self, event: Event, reply: Reply) -> Table:
        """Only the fields that each event has, since Cursor may block a call for an answer that it cannot read."""
        if reply.refusal:
            return self.refuse(event, reply.refusal)
        if reply.context and event.moment in ("start", "after"):
            return {"additional_context": "\n\n".join(reply.context)}
        return {"continue": True} if event.moment == "prompt" else {}


HOST = Cursor()
