"""OpenCode, which runs no commands as hooks. The plugin in `opencode.js` sends these events for it."""

from __future__ import annotations

import os

from perdure.integrations.hosts.codex import read_patch
from perdure.integrations.hosts.events import Edit, Ending, Event, Host, Reply, Table, text_of


class OpenCode(Host):
    name, title = "opencode", "OpenCode"
    moments = {moment: moment for moment in ("start", "prompt", "before", "after", "compact", "stop", "end")}
    tools = ("bash", "write", "edit", "apply_patch")
    hooks_file, servers_file = ".opencode/plugins/perdure.js", "opencode.json"
    next_step = "Start `opencode` in this folder."

    def read_call(self, event: Event, given: Table) -> None:
        if event.tool == "bash":
            event.command = text_of(given, "command")
            event.cwd = os.path.join(event.cwd, str(given.get("workdir") or ""))
        elif event.tool == "apply_patch":
            event.edits = read_patch(text_of(given, "patchText"))
        elif event.tool == "write":
            event.edits = [Edit(text_of(given, "filePath"), content=text_of(given, "content"))]
        else:
            change = text_of(given, "oldString"), text_of(given, "newString")
            event.edits = [Edit(text_of(given, "filePath"), changes=[change])]

    def ending(self, event: Event) -> Ending:
        if error := event.optional("error"):
            return Ending("interrupted" if "abort" in error[:80] else "failed", error)
        output = event.optional("tool_response")
        if event.command is None or (code := event.payload.get("exit")) == 0:
            return Ending("succeeded", output=output)
        if type(code) is not int:  # it timed out, or the user stopped it
            return Ending("interrupted", "the host ended it")
        return Ending("failed", f"Exit code {code}\n{output}", output)

    def encode(self, event: Event, reply: Reply) -> Table:
        said = {"refusal": reply.refusal, "context": "\n\n".join(reply.context), "notice": "\n".join(reply.notices)}
        return {name: text for name, text in said.items() if text}


HOST = OpenCode()
