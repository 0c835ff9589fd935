"""Coding agents as hosts: `perdure install HOST` and `perdure hook HOST`. A plugin adds one as a subclass of `Host`."""

from __future__ import annotations

import re
from importlib import import_module

from perdure.errors import BadInput
from perdure.integrations.hosts.events import MOMENTS, Edit, Ending, Event, Host
from perdure.system import plugins
from perdure.system.text import choice, suggest

__all__ = ["Edit", "Ending", "Event", "Host"]

NAMES = ("claude-code", "codex", "gemini", "cursor", "copilot", "opencode")


def _valid_host(name: str, loaded: object) -> Host:
    needed = ("name", "title", "moments", "tools", "hooks_file", "servers_file", "read_call", "ending")
    host = plugins.require_subclass(loaded, Host, *needed)()
    if host.name != name or not re.fullmatch("[a-z][a-z0-9-]*", name):
        raise BadInput(f"its entry point must be named as its `name` is, `{host.name}`, in a-z, 0-9 and -")
    if not isinstance(host.tools, tuple | list) or not all(isinstance(tool, str) for tool in host.tools):
        raise BadInput("`tools` must be a tuple of names")
    for moment in host.moments.values():
        choice(moment, "moments", MOMENTS)
    return host


_INSTALLED = plugins.Group("perdure.hosts", _valid_host, NAMES)


def named(name: str) -> Host:
    host: Host | None
    host = import_module(f"{__name__}.{name.replace('-', '_')}").HOST if name in NAMES else _INSTALLED.get(name)
    if host is None:
        raise BadInput(f"`HOST` cannot be {name!r:.80}; {suggest(name, [*NAMES, *_INSTALLED.working()])}")
    return host
