"""`perdure install HOST`: perdure's hooks and MCP entry, merged into a project's settings or taken out of them."""

from __future__ import annotations

import codecs
import contextlib
import difflib
import os
import re
import shlex
import stat
import sys
import tomllib
from pathlib import Path
from typing import Any

from perdure.errors import BadInput, TooLarge
from perdure.integrations.hosts.events import Host, Table
from perdure.integrations.hosts.jsonc import Document
from perdure.system import durable, limits
from perdure.system.text import os_faults

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_MOST_BYTES = limits.MIB
SERVER = "perdure"
# Seconds. A checkpoint may come before a call, and a goal's tests run at a stop. Codex allows an end no more than 3.
_TIMEOUTS = {"start": 60, "prompt": 30, "before": 120, "after": 30, "compact": 30, "stop": 600, "end": 3}
_TIMEOUTS |= {"batch": 30, "subagent": 30}


class SettingsFile:
    """Written back as it was saved: same encoding, mode and link, and whole or not at all."""

    def __init__(self, project: Path, name: str) -> None:
        self.name, self._project, self._path = name, project, project / name
        self._target = Path(os.path.realpath(self._path))
        self._data = self._read()
        data = self._data or b""
        self._mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        self._encoding = _MARKS.get(self._mark, "utf-8")
        try:
            self.before = self.text = data[len(self._mark) :].decode(self._encoding, "surrogateescape")
        except UnicodeError as error:
            raise self.refusal(error) from None

    def _read(self) -> bytes | None:
        try:
            status = self._target.stat()
            if not stat.S_ISREG(status.st_mode):
                raise self.refusal("it is not a file")
            if status.st_size > _MOST_BYTES:
                raise TooLarge(f"{self.name} has {status.st_size:,} bytes; the limit is {_MOST_BYTES:,}")
            return self._target.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self.refusal(error.strerror) from None

    def refusal(self, why: object) -> BadInput:
        return BadInput(f"cannot edit {self.name}: {why}. No file was changed")

    @property
    def change(self) -> str:
        if self.text == self.before:
            return "unchanged"
        is_empty = self.text.strip() in ("", "{}") and not self._path.is_symlink()
        return "created" if self._data is None else "removed" if is_empty else "changed"

    def diff(self) -> str:
        """With no lines of context, which could hold a key."""
        after = "" if self.change == "removed" else self.text
        lines = difflib.unified_diff(
            self.before.splitlines(), after.splitlines(), self.name, self.name, n=0, lineterm=""
        )
        return "\n".join(lines)

    def require_writable(self) -> None:
        nearest = next(path for path in (self._target, *self._target.parents) if path.exists())
        if self.change != "unchanged" and not (os.access(nearest, os.W_OK) and nearest.stat().st_mode & 0o222):
            raise self.refusal("it is read-only")

    def save(self) -> None:
        with os_faults(f"cannot write {self.name}"):
            if self.change != "unchanged" and self._read() != self._data:
                raise BadInput(f"another program changed {self.name} just now; run the command again")
            if self.change == "removed":
                self._path.unlink()
                if self._path.parent != self._project:
                    with contextlib.suppress(OSError):  # it holds other things
                        self._path.parent.rmdir()
            elif self.change != "unchanged":
                durable.make_folders(self._target.parent)
                with durable.replacing(self._target) as file:
                    file.write(self._mark + self.text.encode(self._encoding, "surrogateescape"))


def program() -> list[str]:
    """This very perdure, since a host's PATH may lack it. `-P` keeps a project's own modules out of its imports."""
    script = Path(sys.executable).with_name("perdure")
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "perdure"]


def plan(host: Host, project: Path, options: list[str] | None, *, server: bool) -> list[SettingsFile]:
    """The host's files with their new text, unsaved. With no `options`, all that is perdure's is taken out."""
    files = {name: SettingsFile(project, name) for name in (host.hooks_file, host.servers_file)}
    words = [*program(), "mcp", *(options or [])]
    entry = {"command": words[0], "args": words[1:]} if options is not None and server else None
    set_server = _set_toml_server if host.servers_file.endswith(".toml") else _set_json_server
    file = files[host.hooks_file]
    try:
        file.text = _set_hooks(file.text, host, {} if options is None else _groups(host, options))
        if server or options is None:
            file = files[host.servers_file]
            file.text = set_server(file.text, entry)
    except (ValueError, RecursionError) as error:
        raise file.refusal(error) from None
    for file in files.values():
        file.require_writable()
    return [*files.values()]


def _groups(host: Host, options: list[str]) -> dict[str, Table]:
    # Should perdure be uninstalled first, a host could take the shell's 127 for a denial of every call.
    command = shlex.join([*program(), "hook", host.name, *options]) + " || true"
    matcher = {"matcher": f"^({'|'.join(map(re.escape, host.tools))})$"}
    return {
        event: (matcher if moment in ("before", "after") else {})
        | {"hooks": [{"type": "command", "command": command, "timeout": _TIMEOUTS[moment] * host.timeout_unit}]}
        for event, moment in host.moments.items()
    }


def _section(document: Document, name: str) -> Table:
    if not isinstance(document.value, dict):
        raise ValueError("it must hold a JSON object")
    if not isinstance(section := document.value.get(name, {}), dict):
        raise ValueError(f"`{name}` must be a JSON object")
    return section


def _put(document: Document, section: str, name: str, value: Any) -> None:
    if section in document.value:
        document.add([section], name, value)
    else:
        document.add([], section, {name: value})


def _take_out(document: Document, keys: list[str | int]) -> None:
    """Remove a member, and each container that it leaves empty."""
    while keys:
        document.remove(keys)
        keys, left = keys[:-1], document.value
        for key in keys:
            left = left[key]
        if left:
            return


def _set_hooks(text: str, host: Host, wanted: dict[str, Table]) -> str:
    document = Document(text)
    untouched, ours = document.text, re.compile(rf"perdure'? hook {host.name}(?: |$)")
    for event in dict.fromkeys([*wanted, *_section(document, "hooks")]):
        groups = _section(document, "hooks").get(event, [])
        if not isinstance(groups, list):
            if event in wanted:
                raise ValueError(f"`hooks.{event}` must be a list")
            continue
        found = [
            (number, place)
            for number, group in enumerate(groups)
            if isinstance(group, dict) and isinstance(group.get("hooks"), list)
            for place, hook in enumerate(group["hooks"])
            if isinstance(hook, dict) and ours.search(str(hook.get("command")))
        ]
        if [groups[number] for number, _ in found] == [wanted.get(event)]:
            continue
        if event in wanted and event in _section(document, "hooks"):
            document.add(["hooks", event], None, wanted[event])
        elif event in wanted:
            _put(document, "hooks", event, [wanted[event]])
        for number, place in reversed(found):
            is_alone = len(document.value["hooks"][event][number]["hooks"]) == 1
            _take_out(document, ["hooks", event, number] if is_alone else ["hooks", event, number, "hooks", place])
    return text if document.text == untouched else document.text


def _merged(there: Any, entry: Table | None) -> Any:
    """The server's entry as it should be. What the user added to it stays."""
    if there is None:
        return entry
    if not isinstance(there, dict) or "perdure" not in f"{there.get('command')} {there.get('args')}":
        if entry:
            raise ValueError(f"it has another MCP server named {SERVER}; rename that, or pass --no-mcp")
        return there
    return entry and there | entry


def _set_json_server(text: str, entry: Table | None) -> str:
    document = Document(text)
    there = _section(document, "mcpServers").get(SERVER)
    if (wanted := _merged(there, entry)) == there:
        return text
    if wanted is None:
        _take_out(document, ["mcpServers", SERVER])
        return document.text
    if there is not None:
        document.remove(["mcpServers", SERVER])
    _put(document, "mcpServers", SERVER, wanted)
    return document.text


def _set_toml_server(text: str, entry: Table | None) -> str:
    import tomlkit

    before = tomllib.loads(text)
    if not isinstance(servers := before.pop("mcp_servers", {}), dict):
        raise ValueError("`mcp_servers` must be a table")
    there = servers.pop(SERVER, None)
    if (wanted := _merged(there, entry)) == there:
        return text
    newline = "\r\n" if "\r\n" in text else "\n"
    own = there or entry or {}
    block = tomlkit.dumps({"mcp_servers": {SERVER: own}}).replace("\n", newline)
    block = newline + block if text != block and text else block

    def as_a_block() -> str:
        return text + block if there is None else text.replace(block, "")

    def by_tomlkit() -> str:
        document: Any = tomlkit.parse(text)
        if wanted is None:
            del document["mcp_servers"][SERVER]
        elif there is None:
            document["mcp_servers"][SERVER] = wanted
        else:
            document["mcp_servers"][SERVER].update(entry)
        return tomlkit.dumps(document)

    # A block at the end can be taken out again to the byte. It will not do beside an inline table, or once edited.
    for edit in (as_a_block, by_tomlkit):
        try:
            after = tomllib.loads(edited := edit())
        except (ValueError, KeyError):
            continue
        if after.pop("mcp_servers", {}) == servers | ({SERVER: wanted} if wanted else {}) and after == before:
            return edited
    raise ValueError(f"`mcp_servers` is laid out in a way that perdure cannot keep; edit `{SERVER}` by hand")
