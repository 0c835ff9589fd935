"""A set of tools: which of them write, and the checks that one call of a write gets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from perdure.actions import trust
from perdure.authority.context import Context
from perdure.checks import asked, tool_names
from perdure.checks.base import Check
from perdure.checks.habits import Asked, Shows
from perdure.checks.paths import ABSENT
from perdure.checks.tool_names import Names, words
from perdure.checks.tools import HELD
from perdure.errors import BadInput
from perdure.store.tables import writing_tools
from perdure.store.tables.actions import Derived
from perdure.system import limits, secrets, values
from perdure.toolsets import pairing, statements
from perdure.toolsets import plan as plans
from perdure.toolsets.pairing import Pairing, ToolInfo
from perdure.toolsets.plan import PLACEHOLDER, Entry, Plan

_LOOKS = 3  # reads for one call, while none is proven
_TRIES = 3  # misses after which a pairing gives up its turn
# With another value for one of these, the same tool does another thing, which must be proven anew.
_OPERATIONS = {("method",), ("action",), ("operation",), ("op",), ("mode",), ("field",), ("verb",)}
_REHEARSALS = {("dry", "run"), ("dryrun",), ("preview",), ("validate", "only"), ("simulate",)}


class Trial(NamedTuple):
    """A pairing, and what has been learned of it."""

    pairing: Pairing
    id: str
    schemas: str
    record: trust.PairingRecord

    @property
    def is_proven(self) -> bool:
        return trust.is_proven(self.record, confirmed=self.pairing.confirmed)

    @property
    def is_by_value(self) -> bool:
        """A list of keys shows that a key is there, and not what it was set to."""
        habit = self.record.get("habit", {})
        gained = habit.get("gained", ())
        has_only_ids = bool(gained) and all(map(tool_names.is_id, gained)) and len(habit["names"]) > len(gained)
        return bool(habit.get("by_value")) and not has_only_ids

    @property
    def seen(self) -> int:
        return int(self.record.get("seen", 0))

    @property
    def missed(self) -> int:
        return int(self.record.get("missed", 0))


@dataclass
class Derivation:
    """For one call."""

    derived: Derived
    checks: list[Check] = field(default_factory=list)
    held: dict[str, Any] = field(default_factory=dict)
    key: str | None = None
    approve: bool = False


class _Subject(NamedTuple):
    """What a call is paired as."""

    verb: str
    arguments: Mapping[str, Any]
    variant: Any
    pairings: list[Pairing]


class Toolset:
    def __init__(self, name: str, kind: str, tools: Sequence[ToolInfo], plan: Plan | None = None) -> None:
        """`kind` is the kind of check that reads through it."""
        self.name, self.kind, self.plan = name, kind, plan or {}
        self.tools = {tool.name: tool for tool in tools}
        self._names = Names(self.tools)
        self.reads = {name: tool for name, tool in self.tools.items() if not self.is_write(name)}
        self._pairings: dict[str, list[Pairing]] = {}
        self._registered: set[tuple[Any, int]] = set()

    def is_write(self, name: str) -> bool:
        if kind := self.plan.get(name, Entry()).kind:
            return kind == "write"
        return not self._names.reads(name, self.tools[name].read_only if name in self.tools else None)

    def validate_plan(self) -> None:
        plans.validate(self.plan, self.tools, self.reads)

    def register(self, ctx: Context) -> None:
        """Put its writing tools on record, and drop what was learned under schemas that have changed."""
        if (ctx.store.address, ctx.agent.n) in self._registered:
            return
        current = [tool.digest for tool in self.reads.values()]
        with ctx.store.transaction():
            known = {row.tool: row for row in writing_tools.of_toolset(ctx.store, ctx.spaces[-1], self.name)}
            for name in dict.fromkeys([*(name for name in self.tools if name not in self.reads), *known]):
                row = known.get(name) or trust.row_of(ctx, self.name, name)
                before = (row.offered, row.confirmed, row.pairings)
                row.offered = name in self.tools and name not in self.reads
                row.confirmed = any(one.confirmed for one in self.plan.get(name, Entry()).pairings or ())
                if row.offered:
                    schemas = {self.tools[name].digest + read for read in current}
                    row.pairings = {key: one for key, one in row.pairings.items() if one["schemas"] in schemas}
                if not row.n or before != (row.offered, row.confirmed, row.pairings):
                    writing_tools.TABLE.save(ctx.store, row)
        self._registered.add((ctx.store.address, ctx.agent.n))

    def pairings(self, name: str) -> list[Pairing]:
        if (planned := self.plan.get(name, Entry()).pairings) is not None:
            return [one for one in planned if one.read in self.reads]
        if name not in self._pairings:
            self._pairings[name] = pairing.candidates(self.tools[name], [*self.reads.values()], self._names)
        return self._pairings[name]

    def trials(
        self, name: str, records: Mapping[str, trust.PairingRecord], subject: _Subject | None = None
    ) -> list[Trial]:
        """The one that has come furthest first."""
        found = []
        for one in subject.pairings if subject else self.pairings(name):
            schemas = self.tools[name].digest + self.reads[one.read].digest
            is_sql = one.page is not None  # its variant names the table, and the rest of its text varies
            key = values.digest([schemas, None if is_sql else one.args, subject.variant if subject else {}])[:16]
            found.append(Trial(one, key, schemas, records.get(key, {})))
        return sorted(found, key=lambda one: (not one.is_proven, not one.is_by_value, -one.seen, one.missed))

    def derive(self, ctx: Context, name: str, arguments: Mapping[str, Any]) -> Derivation:
        self.register(ctx)
        entry = self.plan.get(name, Entry())
        made = Derivation(Derived(toolset=self.name, tool=name, keyed=entry.key is not None), approve=entry.approve)
        if name not in self.tools:
            return made
        defaults = self.tools[name].defaults
        if entry.key is not None:
            made.key = _key(entry.key, defaults | dict(arguments))
        if any(value is True and words(label) in _REHEARSALS for label, value in arguments.items()):
            return made
        subject = self._subject(name, arguments)
        trials = self.trials(name, trust.row_of(ctx, self.name, name).pairings, subject)
        supplied = {one.id: self._supplied(one.pairing, defaults | dict(subject.arguments), made) for one in trials}
        for trial in _chosen([one for one in trials if supplied[one.id] is not None]):
            if shows := self._shows(name, trial, subject):
                spec = {self.kind: self.name, "tool": trial.pairing.read, "args": supplied[trial.id], "shows": shows}
                made.checks.append(Check.stored(spec))
        return made

    def _subject(self, name: str, arguments: Mapping[str, Any]) -> _Subject:
        texts = [value for label, value in arguments.items() if pairing.STATEMENTS.intersection(words(label))]
        statement = statements.parse(texts[0]) if len(texts) == 1 else None
        if statement is None or self.plan.get(name, Entry()).pairings is not None:
            chosen = {label: str(value) for label, value in arguments.items() if words(label) in _OPERATIONS}
            variant = chosen | {"": [str(text).lower().split()[:3] for text in texts]} if texts else chosen
            verbs = [verb for value in chosen.values() if (verb := self._names.verb(value)) in tool_names.VERBS]
            return _Subject(verbs[0] if verbs else self._names.verb(name), arguments, variant, self.pairings(name))
        if statement.select is None:
            tool = ToolInfo(f"{statement.verb}_table", {"properties": {"table_name": {}}})
            pairings = pairing.candidates(tool, [*self.reads.values()], self._names)
            return _Subject(statement.verb, {"table_name": statement.table}, statement.verb, pairings)
        pairings = [
            Pairing(read.name, {read.required[0]: statement.select}, page=statements.ROWS)
            for read in self.reads.values()
            if len(read.required) == 1 and {"query", "sql"}.intersection(words(read.required[0]))
        ]
        return _Subject(statement.verb, statement.values, [statement.verb, statement.table.lower()], pairings)

    def _supplied(self, one: Pairing, arguments: Mapping[str, Any], made: Derivation) -> dict[str, Any] | None:
        """The read's arguments, as they are stored. None if the call lacks one that the read requires."""
        found = {}
        for name, template in one.args.items():
            is_fixed = one.page is not None or not isinstance(template, str) or template.startswith("{result")
            if (value := template if is_fixed else _filled(template, arguments)) is not None:
                found[name] = _stored(name, value, made.held, is_template=is_fixed)
            elif name in self.reads[one.read].required:
                return None
        return found

    def _shows(self, name: str, trial: Trial, subject: _Subject) -> Shows | None:
        read, record = self.reads[trial.pairing.read], trial.record
        locating = [path for one in trial.pairing.args.values() for path in PLACEHOLDER.findall(str(one))]
        given = _data_without(subject.arguments, {*locating})
        is_secret = any(map(tool_names.is_about_secrets, (name, read.name)))
        wanted = [one for one in asked.of(given, secret=is_secret) if words(one["arg"]) not in _OPERATIONS]
        shows = Shows(pairing=trial.id, schemas=trial.schemas, proven=trial.is_proven, verb=subject.verb, asked=wanted)
        shows.update({"habit": record.get("habit", {}), "noise": record.get("noise", [])})
        if is_secret:
            shows["secret"] = True
        if not asked.is_all_of(given) or any(one is None for one in subject.arguments.values()):
            shows["partly"] = True
        if record.get("looks", 0) < trust.PROOFS:
            shows["reread"] = True
        if (page := trial.pairing.page or pairing.page_of(read)) is not None:
            shows["page"] = page
        if trial.pairing.page is not None:
            return shows
        about = self._names.nouns(read.name, is_read=True)
        is_about_it = bool(locating) or not about.isdisjoint(self._names.nouns(name, is_read=False))
        named = [one for one in wanted if _names_a_row(one, about)]
        if self._names.lists(read.name) or not is_about_it or (named and not locating):
            is_plural_only = not tool_names.LISTING.intersection(words(read.name)) and is_about_it and not named
            if marks := [] if is_plural_only else [*_marks(named or wanted, about, are_named=bool(named))]:
                shows["rows"] = marks
            elif not is_about_it and not trial.pairing.confirmed:
                return None
        is_a_file = any(words(one)[-1:] in (("path",), ("file",), ("filename",)) for one in trial.pairing.args)
        if is_a_file or any(isinstance(one, str) and one.lstrip()[:1] in ("{", "[") for one in given.values()):
            shows["text"] = True
        return shows


def _chosen(trials: list[Trial]) -> list[Trial]:
    """The best, and beside it those that are still on trial. Once the best shows the write's own values it is enough,
    but for one of the other sort: a record that the result names is lost in a crash, and a listing may have pages.
    The same read of another record always stays, since it shows another part of the effect."""
    if not trials:
        return []
    best, *rest = trials
    ends = [one for one in rest if one.pairing.read == best.pairing.read]
    rest = [one for one in rest if one.pairing.read != best.pairing.read]
    if best.is_proven and (best.is_by_value or best.pairing.confirmed):
        rest = [one for one in rest if one.pairing.needs_result != best.pairing.needs_result or one.pairing.confirmed]
    else:
        rest = [one for one in rest if not one.is_proven]
    return [best, *[one for one in ends + rest if one.seen or one.is_proven or one.missed < _TRIES][: _LOOKS - 1]]


def _at(arguments: Any, path: str) -> Any:
    for step in path.split("."):
        arguments = arguments.get(step, ABSENT) if isinstance(arguments, Mapping) else getattr(arguments, step, ABSENT)
    return None if arguments is ABSENT else arguments


def _filled(template: str, arguments: Mapping[str, Any]) -> Any:
    """None if an argument is lacking. One that stands alone keeps its type."""
    if whole := PLACEHOLDER.fullmatch(template):
        return _at(arguments, whole[1])
    if any(_at(arguments, path) is None for path in PLACEHOLDER.findall(template)):
        return None
    return PLACEHOLDER.sub(lambda found: values.as_text(values.plain(_at(arguments, found[1]), "it")), template)


def _key(template: str, arguments: Mapping[str, Any]) -> str:
    if (key := _filled(template, arguments)) is None:
        raise BadInput(f"the key `{template}` needs an argument that the call does not have")
    return values.as_text(values.plain(key, "the key"))


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(name) is str and _is_json(one) for name, one in value.items())
    return all(map(_is_json, value)) if type(value) is list else value is None or type(value) in (str, int, float, bool)


def _stored(name: str, value: Any, held: dict[str, Any], *, is_template: bool) -> Any:
    """What is no JSON, is sensitive, or could pass for a placeholder, is held by the call and only named here."""
    text = values.as_text(plain := values.plain(value, f"`{name}`"))
    is_plain = len(text) <= limits.FACT_CHARS and secrets.mask_value(plain, name=name) == plain
    if (
        is_plain
        and _is_json(value)
        and plain == value
        and (is_template or not ("{result" in text or f'"{HELD}"' in text))
    ):
        return value
    is_opaque = " at 0x" in text  # its text changes with the process
    is_shown = is_plain and len(text) <= 80 and "{" not in text
    label = type(value).__name__ if is_opaque else text if is_shown else values.digest(plain)[:16]
    held[f"<{name} {label}>"] = value
    return {HELD: f"<{name} {label}>"}


def _data_without(arguments: Mapping[str, Any], paths: set[str]) -> dict[str, Any]:
    """The arguments that a record could show, without those that say which record it is."""
    found = {}
    for name, value in arguments.items():
        plain = None if name in paths else values.plain(value, f"`{name}`")
        if isinstance(plain, dict):
            plain = {label: one for label, one in plain.items() if f"{name}.{label}" not in paths}
        if plain is not None and (isinstance(value, str) or not (isinstance(plain, str) and " at 0x" in plain)):
            found[secrets.mask(name)] = plain
    return found


def _names_a_row(one: Asked, about: set[str]) -> bool:
    return tool_names.names_a_thing(one["name"]) or {*words(one["name"])} == about


def _marks(wanted: list[Asked], about: set[str], *, are_named: bool) -> Iterator[Asked]:
    """What tells the write's rows from others: its ids and names, or else its longest text, or else its numbers."""
    texts = [one for one in wanted if isinstance(one["value"], str) and one["value"].strip()]
    if texts and not are_named:
        longest = max(texts, key=lambda one: len(one["value"]))["name"]
        wanted = [one for one in texts if one["name"] == longest]
    for one in wanted:
        if not isinstance(one["value"], bool) and one["value"] != "":
            yield one
            *thing, last = words(one["name"]) or [""]
            if thing and {*thing} <= about:  # in a list of tickets, `ticket_id` is `id`
                yield one | {"name": last}
