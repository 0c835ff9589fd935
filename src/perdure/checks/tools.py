"""`mcp` and `tools`: what a read tool answers, of an MCP server or of a set of Python functions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from perdure.authority.policy import Need
from perdure.checks import answers, base, matchers, reading, references
from perdure.checks.base import Check, Options
from perdure.checks.reading import Place, Reader, Reading, Unreadable, missing
from perdure.errors import BadInput
from perdure.structs import replace
from perdure.system import values
from perdure.system.text import error_text

if TYPE_CHECKING:
    from perdure.checks.habits import Shows

HELD = "held"  # {"held": NAME} stands for an argument that cannot be stored, which only the call itself has

# Compiled on first use, since every hook loads this module.
_NOT_THERE = (
    r"(?i)not[ _-]?found|no ?such|does ?n[o']t ?exist|ENOENT|NoResultFound|(?:^|http|status|code|error)\W{0,3}404\b"
    r"|(?:could ?n[o']t|can ?n?[o']t|unable to) (?:find|locate)"
    r"|^(?:\w+: )*(?:no|unknown) (?!tool|method|route|access|permission|response|answer|connection|error|token|auth)"
    r"[a-z]+(?: (?:with|for|id|named|found)\b|:? ['\"#]?[\w-]*\d)"
)
_NO_THING = r"(?i)(?:\w+: )*(?:no|unknown) ([a-z]+)(?:\W.*)?"
# A whole reply, which is no error.
_SAYS_NOT_THERE = (
    r"(?i)(?:no(?: \w+){1,2} found(?: (?:for|with)(?: \S+){1,2})?|(?:[^\s:,]+ ){0,4}(?:not found|does not exist))\.?\s*"
)
_OF_ANOTHER_THING = (
    r"(?i)\b(?:tool|method|module|command|host|session|token|credential|route|config\w*|server|database|api key)s?\b"
    r"(?: \S+)? (?:was |is )?(?:not[ _-]?found|does)|ModuleNotFound|(?:no such|find|locate)(?: the| an?)? "
    r"(?:host|tool|method|module|command|session|token|credential|config|server|database|api key)"
)
_MOST_READERS = 10_000

_in_use: ContextVar[tuple[str, Reader, Mapping[str, Any]] | None] = ContextVar("perdure_toolset", default=None)
_readers: dict[tuple[Path | None, str | None, str | None, str], Reader] = {}


@contextmanager
def in_use(toolset: str, reader: Reader, held: Mapping[str, Any]) -> Iterator[None]:
    """For one call of a write: its checks read through the very toolset that makes it."""
    token = _in_use.set((toolset, reader, held))
    try:
        yield
    finally:
        _in_use.reset(token)


def offer(store: Path, agent: str, scope: str | None, toolset: str, reader: Reader) -> None:
    """Let this process's wakes and rechecks read through a toolset."""
    _readers.pop(name := (store, agent, scope, toolset), None)
    _readers[name] = reader
    if len(_readers) > _MOST_READERS:
        _readers.pop(next(iter(_readers.copy())), None)


def withdraw(reader: Reader) -> None:
    for name in [name for name, one in _readers.copy().items() if one == reader]:
        _readers.pop(name, None)


def _arguments(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(given := base.data(value, name), dict):
        raise BadInput(f"`{name}` must be a table of the tool's arguments")
    return given


class ToolRead(Check):
    own_options = {"tool": base.text, "args": _arguments, "shows": _arguments}
    judging_options = ("shows",)
    result_options = ("args",)

    def validate(self) -> None:
        if "tool" not in self.spec:
            raise BadInput(f"a {self.kind} check needs `tool`, the name of a tool that only reads")

    @property
    def shows(self) -> Shows | None:
        return self.spec.get("shows")

    @property
    def is_remote(self) -> bool:
        return True

    def needs(self) -> list[Need]:
        return [Need("mcp" if self.kind == "mcp" else "custom")]

    def source(self) -> dict[str, Any]:
        call = {name: self.spec.get(name) for name in (self.kind, "tool", "args", "confined")}
        return call | {"taken_as_it_is": [self._whole_reply, self.spec.get("shows", {}).get("text")]}

    def __str__(self) -> str:
        given = ", ".join(f"{name}={values.as_text(_shown(one))}" for name, one in self.spec.get("args", {}).items())
        return f"{self.target}.{self.spec['tool']}({given}){self.describe_part()}"

    def locate(self, result: Any, place: Place) -> Self:
        if self.shows is None:
            return self.with_options(args=references.fill_each(self.spec["args"], answers.as_json(result) or result))
        from perdure.checks import result_ids

        return self.with_options(args=result_ids.filled(self.spec["args"], result))

    def _live(self, place: Place) -> tuple[Reader, Mapping[str, Any]] | None:
        if (current := _in_use.get()) and current[0] == self.target:
            return current[1:]
        agent, scope = place.env.get("PERDURE_AGENT"), place.env.get("PERDURE_SCOPE")
        reader = _readers.get((place.store, agent, scope, self.target))
        return (reader, {}) if reader else None

    def _read_with(self, reader: Reader, held: Mapping[str, Any]) -> Reading:
        arguments = dict(self.spec.get("args", {}))
        for name, one in arguments.items():
            if self.shows is not None and _is_held(one):
                if one[HELD] not in held:
                    raise Unreadable(f"its `{name}` could not be stored, so only a call of the tool can read it")
                arguments[name] = held[one[HELD]]
        try:
            value = reading.as_data(reader(self.spec["tool"], arguments, self.timeout), "what it returned")
        except (Unreadable, TimeoutError, ConnectionError, BadInput):
            raise
        except Exception as error:
            is_a_servers = type(error).__name__ == "Failed"  # by name, so that no hook loads the MCP client
            return self._of_an_error(str(error) if is_a_servers else error_text(error), arguments)
        if (said := answers.error_in(value) or self._in_place_of_a_record(value)) and not self._is_expected(value):
            return self._of_an_error(said, arguments)
        return missing("nothing") if value is None else Reading(value=value)

    def _in_place_of_a_record(self, value: Any) -> str | None:
        """A check would take "No order found for Ana" or "Service unavailable" for the record, or for a change."""
        if self.shows is not None and self.shows.get("text"):
            return None
        is_absent = isinstance(value, str) and len(value) < 200 and re.fullmatch(_SAYS_NOT_THERE, value)
        return value if is_absent else answers.refusal_in(value)

    def _of_an_error(self, text: str, arguments: Mapping[str, Any]) -> Reading:
        """A `KeyError`, or "unknown user", says that the record is absent only if it is about what was read."""
        start = text[:2_000]
        if key := re.match(r"(?s)(?:\w+: )*KeyError\b(.*)", start):
            is_absent = not key[1].strip(": ") or any(
                str(one).casefold() in key[1].casefold() for one in arguments.values()
            )
        else:
            from perdure.checks.tool_names import words

            about = {"record", *(word for name in (self.spec["tool"], *arguments) for word in words(name))}
            thing = re.fullmatch(_NO_THING, start)
            is_absent = bool(re.search(_NOT_THERE, start) or (thing and about.issuperset(words(thing[1]))))
        if is_absent and not re.search(_OF_ANOTHER_THING, start):
            return missing("not found")
        raise Unreadable(text)

    def _is_expected(self, value: Any) -> bool:
        """A note or a file may itself read like an error."""
        if self.shows is None:
            return self._whole_reply is not None and matchers.same(value, self._whole_reply)
        from perdure.checks import asked

        return isinstance(value, str) and any(asked.is_equal(one, value) for one in self.shows.get("asked", ()))

    @property
    def _whole_reply(self) -> Any:
        return None if self.reads_a_document else self.spec.get("equals")


def _is_held(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {HELD}


def _shown(value: Any) -> Any:
    return value[HELD] if _is_held(value) else value


class Tools(ToolRead):
    """Made by `Agent.tools`, and read only in a process that has the functions."""

    kind = "tools"

    def read(self, place: Place) -> Reading:
        if (live := self._live(place)) is None:
            raise Unreadable(f"this process does not have the tools `{self.target}`; the program that made them does")
        return self._read_with(*live)


class Mcp(ToolRead):
    """What the read tool `tool` answers for `args`, of a server that the settings name or that a proxy has served."""

    kind = "mcp"

    def __init__(
        self,
        server: str,
        /,
        *,
        tool: str | None = None,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(server, tool=tool, args=args, **options)

    def prepare(self, place: Place) -> None:
        if not self._live(place):
            from perdure.checks import mcp_servers

            mcp_servers.reader_for(self.target, place)

    def read(self, place: Place) -> Reading:
        if live := self._live(place):
            return self._read_with(*live)
        from perdure.checks import mcp_servers

        try:
            reader, is_as_it_was = mcp_servers.reader_for(self.target, place)
            found = self._read_with(reader, {})
        except BadInput as error:
            raise Unreadable(str(error)) from None
        # Without one of its variables, it may be looking at another world, in which nothing is there.
        return found if is_as_it_was else replace(found, partial=ELSEWHERE)


ELSEWHERE = "the server was started without some variables that its proxy had; name it in the settings"
