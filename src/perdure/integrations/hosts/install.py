"""`perdure install HOST`: perdure's hooks and MCP entry, merged into a project's settings or taken out of them."""

from __future__ import annotations

import contextlib
import difflib
import json
import os
import re
import stat
import sys
import tomllib
from pathlib import Path
from typing import Any

from perdure import system
from perdure.errors import BadInput, TooLarge
from perdure.integrations.hosts import entries
from perdure.integrations.hosts.events import Host, Table
from perdure.integrations.hosts.jsonc import Document
from perdure.system import durable, limits
from perdure.system.text import ENCODINGS, decode, encoding_of, os_faults, unix_lines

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
        if (encoding := encoding_of(data)) is None or decode(data) is None:
            raise self.refusal(f"it is not text in {ENCODINGS}; save it as UTF-8")
        if encoding in ("utf-16", "utf-32"):  # these would write this machine's byte order, not the file's
            encoding += "-le" if data.startswith(b"\xff") else "-be"
        self._encoding, text = encoding, data.decode(encoding)
        self._mark = "\ufeff" * text.startswith("\ufeff")
        self.before = self.text = text.removeprefix(self._mark)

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
        self._encoded()

    def _encoded(self) -> bytes:
        try:
            return (self._mark + self.text).encode(self._encoding, "surrogateescape")
        except UnicodeError:
            raise self.refusal("its encoding cannot spell perdure's entry; save it as UTF-8") from None

    def save(self) -> None:
        with os_faults(f"cannot write {self.name}"):
            if self.change != "unchanged" and self._read() != self._data:
                raise BadInput(f"another program changed {self.name} just now; run the command again")
            if self.change == "removed":
                self._path.unlink()
                with contextlib.suppress(OSError):  # it holds other things
                    for folder in Path(self.name).parents[:-1]:
                        (self._project / folder).rmdir()
            elif self.change != "unchanged":
                durable.make_folders(self._target.parent)
                with durable.replacing(self._target) as file:
                    file.write(self._encoded())


def program() -> list[str]:
    """This very perdure, since a host's PATH may lack it. `-P` keeps a project's own modules out of its imports."""
    script = Path(sys.executable).with_name("perdure.exe" if system.WINDOWS else "perdure")
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "perdure"]


def plan(
    host: Host, project: Path, options: list[str] | None, *, server: bool, portable: bool = False
) -> list[SettingsFile]:
    """The host's files with their new text, unsaved. With no `options`, all that is perdure's is taken out.

    `portable` entries name no path of this machine, and find perdure on the PATH.
    """
    spelling, start = entries.of(host), ["perdure"] if portable else program()
    hooks_file, servers_file = spelling.hooks_file(host, portable=portable), spelling.servers_file(host, project)
    files = {name: SettingsFile(project, name) for name in (hooks_file, servers_file)}
    hook = None if options is None else [*start, "hook", host.name, *options]
    entry = spelling.server([*start, "mcp", *options], portable=portable) if options is not None and server else None
    file = files[hooks_file]
    try:
        if hooks_file.endswith(".js"):
            file.text = _script(file.text, host, hook)
        else:
            file.text = _set_hooks(file.text, host, hook_groups(host, hook) if hook else {})
        if server or options is None:
            file = files[servers_file]
            is_toml = servers_file.endswith(".toml")
            file.text = _set_toml_server(file.text, entry) if is_toml else _set_json_server(file.text, host, entry)
        # With hooks in both of a host's files, every event would come twice.
        if (other := spelling.hooks_file(host, portable=not portable)) not in files:
            file = SettingsFile(project, other)
            if f" hook {host.name}" in file.text:
                file.text, files[other] = _set_hooks(file.text, host, {}), file
    except (ValueError, RecursionError) as error:
        raise file.refusal(error) from None
    for file in files.values():
        file.require_writable()
    return [*files.values()]


def hook_groups(host: Host, words: list[str]) -> dict[str, Table]:
    """The entry that runs `words` for each of the host's events."""
    spelling = entries.of(host)
    matcher = {"matcher": f"^({'|'.join(map(re.escape, host.tools))})$"}
    return {
        event: spelling.hook(
            words, _TIMEOUTS[moment] * host.timeout_unit, matcher if moment in ("before", "after") else {}
        )
        for event, moment in host.moments.items()
    }


def _script(text: str, host: Host, words: list[str] | None) -> str:
    """For a host whose hooks are a plugin. The whole file is perdure's."""
    template = Path(__file__).with_name(f"{host.name}.js").read_text(encoding="utf-8")
    if text.strip() and f"`perdure install {host.name}`" not in text.partition("\n")[0]:
        if words:
            raise ValueError("perdure did not write it; rename it")
        return text
    seconds = _TIMEOUTS | {"end": _TIMEOUTS["compact"]}
    settings = json.dumps({"command": words, "tools": host.tools, "seconds": seconds})
    wanted = template.replace("__SETTINGS__", settings) if words else ""
    return text if unix_lines(text) == wanted else wanted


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
    untouched, ours = document.text, re.compile(rf"perdure(?:\.exe)?'? hook {host.name}(?: |$)")
    events, version = dict.fromkeys([*wanted, *_section(document, "hooks")]), entries.of(host).version
    if wanted and version and "version" not in document.value:
        document.add([], "version", version)
    for event in events:
        groups = _section(document, "hooks").get(event, [])
        if not isinstance(groups, list):
            if event in wanted:
                raise ValueError(f"`hooks.{event}` must be a list")
            continue
        found = [
            (number, place)
            for number, group in enumerate(groups)
            for place, hook in enumerate(_hooks_in(group))
            if isinstance(hook, dict) and ours.search(str(hook.get("command") or hook.get("bash")))
        ]
        if [groups[number] for number, _ in found] == [wanted.get(event)]:
            continue
        if event in wanted and event in _section(document, "hooks"):
            document.add(["hooks", event], None, wanted[event])
        elif event in wanted:
            _put(document, "hooks", event, [wanted[event]])
        for number, place in reversed(found):
            is_alone = len(_hooks_in(document.value["hooks"][event][number])) == 1
            _take_out(document, ["hooks", event, number] if is_alone else ["hooks", event, number, "hooks", place])
    if document.text != untouched and document.value == {"version": version}:
        document.remove(["version"])
    return text if document.text == untouched else document.text


def _hooks_in(group: object) -> list[object]:
    """Some hosts have no groups, and list each hook by itself."""
    return group["hooks"] if isinstance(group, dict) and isinstance(group.get("hooks"), list) else [group]


def _merged(there: Any, entry: Table | None) -> Any:
    """The server's entry as it should be. What the user added to it stays."""
    if there is None:
        return entry
    if not isinstance(there, dict) or "perdure" not in f"{there.get('command')} {there.get('args')}":
        if entry:
            raise ValueError(f"it has another MCP server named {SERVER}; rename that, or pass --no-mcp")
        return there
    if entry and "env_vars" in entry and isinstance(passed := there.get("env_vars"), list):
        entry = entry | {"env_vars": [*passed, *(name for name in entry["env_vars"] if name not in passed)]}
    return entry and there | entry


def _set_json_server(text: str, host: Host, entry: Table | None) -> str:
    document, servers = Document(text), entries.of(host).servers
    there = _section(document, servers).get(SERVER)
    if (wanted := _merged(there, entry)) == there:
        return text
    if wanted is None:
        _take_out(document, [servers, SERVER])
        return document.text
    if there is not None:
        document.remove([servers, SERVER])
    _put(document, servers, SERVER, wanted)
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
            document["mcp_servers"][SERVER].update({name: wanted[name] for name in entry or ()})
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
