"""Paths of this machine, in text. The workspace's is carried as a mark; finding the others is a heuristic."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from perdure.authority.context import Context

WORKSPACE = "{perdure.workspace}"
MASK = "[local path]"

_START = r"(?:(?<=file://)|(?<![\w.~/}\]-]))"
_END = r"(?![\w-]|\.\w)"
_REST = r"""(?:[^\s"'`<>|;,)]*[^\s"'`<>|;,).:])?"""
_HOMES = _START + r"(?:/home/|/Users/|[A-Za-z]:\\+Users\\)\w"
_ELSEWHERE = _START + r"(?:~|/(?:root|tmp|var|opt|srv|mnt|media|run|private|Volumes))/[\w.]"


def _spellings(*folders: str | os.PathLike[str]) -> str:
    found = {spell(folder) for folder in folders for spell in (os.path.abspath, os.path.realpath)} - {"/"}
    # `/app` is also the end of many a URL, and `/home/ada/app` is not.
    each = (_START * (one.count("/") < 2) + re.escape(one) + _END for one in sorted(found, key=len, reverse=True))
    return "|".join(each) or "(?!)"


def in_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(name): in_strings(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [in_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class LocalPaths:
    def __init__(self, ctx: Context) -> None:
        own = _spellings(ctx.workspace, ctx.store.folder.parent, os.path.expanduser("~"))
        self._workspace = re.compile(_spellings(ctx.workspace))
        self._personal = re.compile(f"{own}|{_HOMES}")
        self._any = re.compile(f"(?:{own}|{_HOMES}|{_ELSEWHERE}){_REST}")

    def portable(self, value: Any) -> Any:
        return in_strings(value, lambda text: self._workspace.sub(WORKSPACE, text) if "/" in text else text)

    def masked(self, value: Any) -> Any:
        return in_strings(value, lambda text: self._any.sub(MASK, text) if "/" in text or "\\" in text else text)

    def are_in_file(self, text: str) -> bool:
        """Only those that say whose machine it is: code names /tmp and /var wherever it runs."""
        return self._personal.search(text) is not None
