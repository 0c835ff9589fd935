"""How each host's settings spell a hook and an MCP server. A plugin's host has the usual spelling."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from perdure import system
from perdure.integrations.hosts.events import Host, Table
from perdure.system import children, user_folder


def _for_powershell(words: list[str]) -> str:
    """Without the `&`, a quoted program is only a string. PowerShell takes curly quotes for straight ones."""
    quoted = (
        word if re.fullmatch(r"(--)?[a-z][a-z-]*", word) else "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
        for word in words
    )
    return "& " + " ".join(quoted)


class Entries:
    """Hooks in groups under each event, and servers under `mcpServers`."""

    version: int | None = None  # of the hooks file, where it must have one
    servers = "mcpServers"
    # Should perdure be uninstalled first, a host could take the shell's 127 for a denial of every call.
    if_missing = " || true"

    def hooks_file(self, host: Host, *, portable: bool) -> str:
        return host.hooks_file

    def servers_file(self, host: Host, project: Path) -> str:
        return host.servers_file

    def for_sh(self, words: list[str]) -> str:
        return shlex.join([system.slashed(words[0]), *words[1:]]) + self.if_missing

    def for_powershell(self, words: list[str]) -> str:
        return _for_powershell(words) + "; exit 0"

    def command(self, words: list[str]) -> Table:
        """On Windows, a host runs its hooks in PowerShell unless its class says otherwise."""
        return {"command": self.for_powershell(words) if system.WINDOWS else self.for_sh(words)}

    def hook(self, words: list[str], timeout: int, matcher: Table) -> Table:
        return matcher | {"hooks": [{"type": "command", **self.command(words), "timeout": timeout}]}

    def server(self, words: list[str], *, portable: bool) -> Table:
        return {"command": words[0], "args": words[1:]}


class _ClaudeCode(Entries):
    def command(self, words: list[str]) -> Table:
        """On Windows it uses Git's bash where there is one."""
        if system.WINDOWS and not children.find_program("sh"):
            return {"command": self.for_powershell(words), "shell": "powershell"}
        return {"command": self.for_sh(words)}

    def hooks_file(self, host: Host, *, portable: bool) -> str:
        return ".claude/settings.json" if portable else host.hooks_file


class _Codex(Entries):
    def command(self, words: list[str]) -> Table:
        return {"command": self.for_sh(words)} | (
            {"commandWindows": self.for_powershell(words)} if system.WINDOWS else {}
        )

    def server(self, words: list[str], *, portable: bool) -> Table:
        """Codex passes a server only the variables that are named here."""
        database = ["PERDURE_STORE", "PGPASSWORD", "PGPASSFILE", "PGUSER", "PGHOST", "PGPORT", "PGDATABASE"]
        database += ["PGSERVICE", "PGSERVICEFILE", "PGSSLMODE", "PGSSLROOTCERT", "PGSSLCERT", "PGSSLKEY"]
        of_a_round = ["PERDURE_ROUND", "PERDURE_AGENT", "PERDURE_SCOPE"]
        passed = [
            *database[: 1 if "--store" in words else None],
            *of_a_round,
            "PERDURE_EMBEDDER",
            *user_folder.VARIABLES,
        ]
        return super().server(words, portable=portable) | {"env_vars": passed}


class _Cursor(Entries):
    version = 1
    if_missing = " || echo {}"  # an answer that is not JSON can block the call

    def hook(self, words: list[str], timeout: int, matcher: Table) -> Table:
        return self.command(words) | {"timeout": timeout} | matcher

    def for_powershell(self, words: list[str]) -> str:
        """Cursor pipes the event into it, so it is a single command."""
        return _for_powershell(words)

    def server(self, words: list[str], *, portable: bool) -> Table:
        """Cursor does not promise to start a server in the project."""
        start = ["--workspace", "${workspaceFolder}"] if portable else []
        return {"type": "stdio"} | super().server([*words, *start], portable=portable)


class _Copilot(Entries):
    version = 1

    def hook(self, words: list[str], timeout: int, matcher: Table) -> Table:
        on_windows = {"powershell": self.for_powershell(words)} if system.WINDOWS else {}
        return {"type": "command", "bash": self.for_sh(words), **on_windows, "timeoutSec": timeout} | matcher


class _OpenCode(Entries):
    servers = "mcp"

    def servers_file(self, host: Host, project: Path) -> str:
        return name if (project / (name := "opencode.jsonc")).exists() else host.servers_file

    def server(self, words: list[str], *, portable: bool) -> Table:
        return {"type": "local", "command": words}


_OWN = {"claude-code": _ClaudeCode, "codex": _Codex, "cursor": _Cursor, "copilot": _Copilot, "opencode": _OpenCode}


def of(host: Host) -> Entries:
    return _OWN.get(host.name, Entries)()
