"""Which reads may show a write's effect, by the tools' names and schemas alone. Only use can prove a pairing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

from perdure.checks import tool_names
from perdure.checks.tool_names import Names, is_id, words
from perdure.system import values

# A read is never given one of these: a server that does not guard its read tool would carry it out again.
STATEMENTS = {"query", "sql", "statement", "command", "cmd", "script", "expression"}
_DIRECTIONS = tool_names.SOURCES | tool_names.TARGETS | {"new"}
_PATHS = ({"path"}, {"file"}, {"filename"}, {"filepath"}, {"file", "path"}, {"file", "name"})
_SCOPES = {"project", "repo", "repository", "owner", "namespace", "workspace", "org", "team", "account", "tenant"}
_FILTERS = {("status",), ("state",), ("type",), ("kind",), ("category",), ("folder",)}
_LIMITS = {"limit", "count", "max", "size", "first", "top", "per"}
_PAGES = {"page", "cursor", "offset", "after"}
_MOST = 8


@dataclass(frozen=True)
class ToolInfo:
    name: str
    schema: Mapping[str, Any]  # of its arguments, as JSON Schema
    read_only: bool | None = None  # as it is marked

    @cached_property
    def parameters(self) -> dict[str, dict[str, Any]]:
        return self._properties(self.schema)

    @cached_property
    def required(self) -> list[str]:
        named = self.schema.get("required")
        return [name for name in named if name in self.parameters] if isinstance(named, list) else []

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: one["default"] for name, one in self.parameters.items() if "default" in one}

    @cached_property
    def paths(self) -> list[str]:
        """Of its arguments, and of the fields of those that are tables."""
        inner = [f"{name}.{part}" for name, one in self.parameters.items() for part in self._properties(one)]
        return [*self.parameters, *inner]

    @cached_property
    def digest(self) -> str:
        return values.digest([self.name, self.schema])[:16]

    def _properties(self, schema: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        if isinstance(reference := schema.get("$ref"), str) and isinstance(known := self.schema.get("$defs"), dict):
            schema = found if isinstance(found := known.get(reference.rpartition("/")[2]), dict) else {}
        named = schema.get("properties")
        return (
            {name: one if isinstance(one, dict) else {} for name, one in named.items()}
            if isinstance(named, dict)
            else {}
        )


@dataclass(frozen=True)
class Pairing:
    read: str
    args: Mapping[str, Any] = field(
        default_factory=dict
    )  # `{name}` is the write's argument, `{result.id}` its result's
    confirmed: bool = False  # by the operator
    page: int | None = None  # a limit on rows that `args` sets

    @property
    def needs_result(self) -> bool:
        return any("{result" in str(one) for one in self.args.values())


def candidates(write: ToolInfo, reads: Sequence[ToolInfo], names: Names) -> list[Pairing]:
    """The best first."""
    nouns = names.nouns(write.name, is_read=False)
    mentioned = {word for path in write.paths for word in words(path)}
    may_create = names.verb(write.name) in tool_names.CREATING | tool_names.ADDING
    made = {names.subject(write.name)} - {""} or nouns
    scored = []
    for read, is_other_end in product(reads, (False, True)):
        about = names.nouns(read.name, is_read=True)
        shared = about & nouns
        is_made = may_create and bool(made & about)
        args = {name: _supply(name, read, about, write, nouns, is_made, is_other_end) for name in read.required}
        if None in args.values():
            continue
        locating = [name for name, one in args.items() if one != "all"]
        args |= dict(_scoping(read, write))
        score = 4 * len(shared) + 2 * len((about - nouns) & mentioned) - len(about - nouns - mentioned) / 2
        if any("{result" in str(args[name]) for name in locating):
            score += 1
        elif locating:
            score += 3 if any(is_id(name) or about.intersection(words(name)) for name in locating) else 1
        elif score <= 0:
            score -= 10  # it may be a read of all that there is
        if (one := (score, Pairing(read.name, args))) not in scored:
            scored.append(one)
    return [pairing for _, pairing in sorted(scored, key=lambda pair: -pair[0])[:_MOST]]


def _supply(
    name: str, read: ToolInfo, about: set[str], write: ToolInfo, nouns: set[str], is_made: bool, is_other_end: bool
) -> str | None:
    """What the write gives for an argument that the read requires. A transfer has two ends, and each is read."""
    if STATEMENTS.intersection(words(name)):
        return None
    schema = read.parameters[name]
    given = [path for path in write.paths if _are_of_one_shape(schema, write.parameters.get(path, {}))]
    same = [path for path in given if words(path) == words(name)]
    is_of_another_thing = words(name) == ("id",) and about and nouns and about.isdisjoint(nouns)
    if same and not is_of_another_thing:
        return f"{{{same[0]}}}"
    if akin := [path for path in given if _name_one_thing(path, nouns, name, about)]:
        ends = [path for path in akin if _DIRECTIONS.intersection(words(path)) and {*words(name)} not in _PATHS]
        return f"{{{ends[0] if is_other_end and len(ends) > 1 else akin[-1]}}}"
    if is_made and is_id(name) and {*words(name)[:-1]} <= nouns:
        return f"{{result.{name}}}"
    offered = schema.get("enum") or ["all"] * ("'all'" in str(schema.get("description")))
    return "all" if isinstance(offered, list) and "all" in offered else None


def _are_of_one_shape(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return (
        all((one.get("type") == kind) == (other.get("type") == kind) for kind in ("array", "object"))
        and "$ref" not in other
    )


def _name_one_thing(given: str, nouns: set[str], wanted: str, about: set[str]) -> bool:
    """As `order_id`, `order`, and the `id` of a tool about orders do. So does `destination`, for a `path`."""
    if {*words(wanted)} in _PATHS:
        return {*words(given)} - _DIRECTIONS in (*_PATHS, set())

    def parts(name: str, of_the_tool: set[str]) -> tuple[set[str], str | None]:
        *thing, last = [word for word in words(name) if word not in _DIRECTIONS] or [""]
        is_a_kind = is_id(last) or tool_names.is_label(last)
        return ({*thing} or of_the_tool, last) if is_a_kind else ({*thing, last}, None)

    (theirs, their_kind), (ours, our_kind) = parts(given, nouns), parts(wanted, about)
    if not (theirs and ours) or (their_kind and our_kind and their_kind != our_kind):
        return False
    return theirs == ours or (our_kind is not None and (theirs <= ours or (their_kind is not None and ours <= theirs)))


def _scoping(read: ToolInfo, write: ToolInfo) -> Iterator[tuple[str, str]]:
    """An optional argument is passed on only if it says where to look. Another might filter the effect out.

    So might a filter's own default, as in `state="open"`, which gives way to "all" or to the write's value.
    """
    for name in read.parameters.keys() - {*read.required}:
        is_a_place = (is_id(name) and words(name)[-1] not in ("from", "to")) or _SCOPES.intersection(words(name)[-1:])
        schema = read.parameters[name]
        is_a_filter = words(name) in _FILTERS and schema.get("default") not in (None, "", "all")
        if words(name) in _FILTERS and isinstance(offered := schema.get("enum"), list) and "all" in offered:
            yield name, "all"
        elif is_a_place or is_a_filter:
            yield from ((name, f"{{{path}}}") for path in write.parameters if words(path) == words(name))


def page_of(read: ToolInfo) -> int | None:
    """How many rows a read gives by default: None if it seems to give all, and 0 if it does not say."""
    limits = [one.get("default") for name, one in read.parameters.items() if _LIMITS.intersection(words(name))]
    if known := [one for one in limits if type(one) is int and one > 0]:
        return min(known)
    return 0 if limits or any(_PAGES.intersection(words(name)) for name in read.parameters) else None
