"""The operator's patterns, from `[screen]` in a store's settings.

The screen is called where no store is at hand, so the patterns of each store that a process opens hold in all of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perdure.errors import BadInput
from perdure.system import settings
from perdure.system.screen import Span
from perdure.system.text import suggest

_NAMES = ("add", "allow")
_SECONDS = 1.0
by_store: dict[Path, dict[str, list[Any]]] = {}


def load(store: Path) -> None:
    try:
        # Most settings have no such section, and a hook should not load a TOML parser to learn that.
        is_named = b"screen" in (store / settings.FILE_NAME).read_bytes().replace(b"\0", b"")
    except OSError:
        is_named = False
    if is_named:
        with settings.section(store, "screen") as table:
            if not isinstance(table, dict):
                raise BadInput("`screen` must be a section, with the lists `add` and `allow`")
            if table:
                by_store[store] = {name: _compiled(name, given) for name, given in table.items()}
                return
    by_store.pop(store, None)


def _compiled(name: str, given: object) -> list[Any]:
    from perdure.system import patterns

    if name not in _NAMES:
        raise BadInput(f"[screen] has no setting `{name:.80}`; {suggest(name, _NAMES)}")
    if not isinstance(given, list) or not all(isinstance(one, str) for one in given):
        raise BadInput(f"`{name}` in [screen] must be a list of regular expressions")
    compiled = []
    for number, one in enumerate(given, 1):
        what = f"pattern {number} of `{name}` in [screen]"
        compiled.append(patterns.compiled(one, what))
        if compiled[-1].fullmatch(""):
            raise BadInput(f"{what} matches empty text; make it match at least one character")
    return compiled


def _every(name: str) -> list[Any]:
    return [pattern for own in list(by_store.values()) for pattern in own.get(name, ())]


def added(text: str) -> Iterator[Span]:
    for pattern in _every("add"):
        try:
            yield from (found.span() for found in pattern.finditer(text, timeout=_SECONDS) if found[0])
        except TimeoutError:  # text that could not be searched is not known to be clean
            yield 0, len(text)


def allows(value: str) -> bool:
    try:
        return any(pattern.fullmatch(value, timeout=_SECONDS) for pattern in _every("allow"))
    except TimeoutError:
        return False
