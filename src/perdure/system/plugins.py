"""What other packages add through entry points. Nothing is looked for until a name is asked for that perdure lacks."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import invalidate_caches
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from perdure.errors import BadInput, Error
from perdure.system import secrets
from perdure.system.text import error_text, one_line

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")
_warned: set[str] = set()


class Group(Generic[T]):
    """One group of entry points. `accept` turns a name and what it loaded into a plugin, or raises to say why not."""

    def __init__(self, name: str, accept: Callable[[str, Any], T], built_in: Collection[str] = ()) -> None:
        self.name, self._accept, self._built_in = name, accept, built_in
        self._loaded: dict[str, T] = {}
        self._broken: dict[str, str] = {}
        self._entries: dict[str, dict[str, EntryPoint]] = {}  # by name, then by package
        self._scanned: object = None

    def get(self, name: str) -> T | None:
        """None if no package has it. Raises BadInput, with one line that names the plugin, if it is broken."""
        if name not in self._loaded and (offers := self._scan().get(name)):
            if name not in self._broken:
                self._load(name, offers)
            if name in self._broken:
                raise BadInput(self._broken[name])
        return self._loaded.get(name)

    def names(self) -> list[str]:
        """Loads none of them."""
        return sorted(self._scan())

    def working(self) -> dict[str, T]:
        for name in self.names():
            try:
                self.get(name)
            except BadInput as error:
                warn(str(error))
        return dict(sorted(self._loaded.items()))

    def _load(self, name: str, offers: dict[str, EntryPoint]) -> None:
        try:
            if len(offers) > 1:  # which came first would depend on the order of the path
                raise BadInput("each has that name; uninstall all but one")
            (entry,) = offers.values()
            if not entry.pattern.match(entry.value):
                raise BadInput(f"`{entry.value}` is not of the form module:name")
            with redirect_stdout(sys.stderr):  # standard output may be a reply to a program
                self._loaded[name] = self._accept(name, entry.load())
        except (Exception, SystemExit) as error:
            self._broken[name] = self._line(name, " and ".join(sorted(offers)), _cause(error))

    def _line(self, name: str, package: str, why: str) -> str:
        return f"the plugin `{name}` of {package} ({self.name}) cannot be used: {why}"

    def _scan(self) -> dict[str, dict[str, EntryPoint]]:
        # An install changes its folder's time, so a daemon finds a new plugin without a restart.
        stamp = [(folder, os.path.getmtime(folder)) for folder in sys.path if os.path.exists(folder)]
        if stamp != self._scanned:
            invalidate_caches()
            entries: dict[str, dict[str, EntryPoint]] = {}
            for package, entry in _entry_points(self.name):
                if entry.name in self._built_in:
                    warn(self._line(entry.name, package, "perdure has that name itself"))
                else:
                    entries.setdefault(entry.name, {})[package] = entry
            self._entries, self._broken, self._scanned = entries, {}, stamp
        return self._entries


def _entry_points(group: str) -> Iterator[tuple[str, EntryPoint]]:
    """Package by package, since `importlib.metadata.entry_points` fails whole if any one's metadata is bad."""
    from importlib.metadata import distributions

    seen = set()
    for found in distributions():
        package = os.path.basename(getattr(found, "_path", "a package"))
        try:
            if f"[{group}]" not in (found.read_text("entry_points.txt") or ""):
                continue
            package = found.metadata.get("Name") or package  # type: ignore[attr-defined,unused-ignore]
            entries = found.entry_points.select(group=group)
        except Exception as error:
            warn(f"the entry points of {package} cannot be read: {_cause(error)}")
            continue
        if (key := package.lower().replace("_", "-").replace(".", "-")) not in seen:  # it may be on the path twice
            seen.add(key)
            yield from ((package, entry) for entry in entries)


def _cause(error: BaseException) -> str:
    said = str(error) if isinstance(error, Error) else error_text(error)
    return one_line(secrets.mask(said), 300)


def warn(line: str) -> None:
    """Once in a process. With no logging set up, it goes to standard error."""
    import logging

    if line not in _warned:
        _warned.add(line)
        logging.getLogger("perdure").warning("perdure: %s", one_line(line))


@contextmanager
def running(name: str) -> Iterator[None]:
    """Around a call into a plugin, so that its fault is laid to it and ends no process."""
    try:
        yield
    except Error:
        raise
    except (Exception, SystemExit) as error:
        raise BadInput(f"the plugin `{name}` failed: {_cause(error)}") from error


def require_subclass(loaded: object, base: type[T], *defines: str) -> type[T]:
    """`defines` are the attributes that a subclass must set, and the methods that it must override."""
    if not (isinstance(loaded, type) and issubclass(loaded, base)):
        raise BadInput(f"it must be a subclass of {base.__name__}, not {loaded!r:.80}")
    if lacking := [name for name in defines if getattr(loaded, name, None) is getattr(base, name, None)]:
        raise BadInput(f"{loaded.__name__} lacks `{'`, `'.join(lacking)}`")
    return loaded
