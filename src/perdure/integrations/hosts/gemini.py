"""Gemini CLI's hooks."""

from __future__ import annotations

import os
import re

from perdure.integrations.hosts.events import Edit, Ending, Event, Host, Table, text_of

_STATUS = r"(?m)^(Exit Code|Signal): (-?\w+)$"


class Gemini(Host):
    name, title = "gemini", "Gemini CLI"
    moments = {
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "BeforeTool": "before",
        "AfterTool": "after",
        "PreCompress": "compact",  # comes before every request to the model, whether or not a compaction follows
        "AfterAgent": "stop",
        "SessionEnd": "end",
    }
    tools = ("run_shell_command", "write_file", "replace")
    hooks_file = servers_file = ".gemini/settings.json"
    next_step = "Start `gemini` in this folder, and trust the folder when it asks."
    timeout_unit = 1000
    summary_mark = b"<state_snapshot>"
    hears_before_a_call = False

    def read_call(self, event: Event, given: Table) -> None:
        if event.tool == "run_shell_command":
            event.command = text_of(given, "command")
            event.cwd = os.path.join(event.cwd, str(given.get("dir_path") or ""))
        elif event.tool == "write_file":
            event.edits = [Edit(text_of(given, "file_path"), content=text_of(given, "content"))]
        else:
            change = text_of(given, "old_string"), text_of(given, "new_string")
            event.edits = [Edit(text_of(given, "file_path"), changes=[change])]

    def ending(self, event: Event) -> Ending:
        response = event.payload.get("tool_response")
        response = response if isinstance(response, dict) else {}
        said = str(response.get("llmContent") or "").removeprefix("<untrusted_context>\n")
        if event.command is not None and re.match(r"Command was (automatically )?cancelled", said):
            return Ending("interrupted", said.partition(".")[0])
        if error := response.get("error"):
            return Ending("failed", str(error.get("message", error) if isinstance(error, dict) else error))
        if event.command is None:
            return Ending("succeeded")
        if re.match(r"Command (is running in|moved to) background", said):
            return Ending("returned", "it goes on in the background")
        # The status follows the output, and is left out when it is 0.
        status = dict(re.findall(_STATUS, "\n".join(said.split("\n")[-6:])))
        if status.get("Signal", "0") != "0":
            return Ending("interrupted", f"Signal {status['Signal']}")
        output = said.removeprefix("Output: ")
        if status.get("Exit Code", "0") != "0":
            shown = response.get("returnDisplay")
            why = f"Exit code {status['Exit Code']}\n{shown if isinstance(shown, str) else ''}"
            return Ending("failed", why, output)
        return Ending("succeeded", "", output)

    def last_message(self, event: Event) -> str:
        return event.optional("prompt_response")

    def refuse(self, event: Event, reason: str) -> Table:
        return {"decision": "deny", "reason": reason}


HOST = Gemini()
