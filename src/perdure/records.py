"""What perdure hands back: frozen views of what is in the store."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar, dataclass_transform

from perdure.errors import Error

Outcome = Literal["held", "failed", "unreadable"]
ActionStatus = Literal["running", "verified", "refuted", "unknown", "unchecked", "blocked"]
MemoryStatus = Literal["verified", "stated", "unverified", "pending", "refuted", "superseded", "forgotten"]
GoalStatus = Literal["active", "done", "suspended", "abandoned"]


S = TypeVar("S")
_REQUIRED = object()
_OFTEN = 50  # instances of a class, after which compiling its constructor pays


class _FromDataclasses:
    """What `dataclasses.fields`, `replace` and `asdict` look for on a class, made when one of them asks."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, _: object, owner: type[_Fields]) -> Any:
        from dataclasses import field, make_dataclass

        def described(name: str) -> Any:
            default = owner._defaults[name]
            if name in owner._fresh:
                return field(default_factory=default.copy)
            return field() if default is _REQUIRED else field(default=default)

        types = {name: kind for cls in reversed(owner.__mro__) for name, kind in cls.__dict__.get("_types", {}).items()}
        fields = [(name, types[name], described(name)) for name in owner._defaults]
        twin = make_dataclass(owner.__name__, fields, kw_only=True, frozen=issubclass(owner, Record))
        setattr(owner, self._name, value := getattr(twin, self._name))
        return value


class _Fields:
    """A keyword-only dataclass that costs nothing to define. A list, dict or set as a default is copied each time.

    `@dataclass` loads `inspect` and compiles each method, which would take a third of a short-lived process's time.
    """

    _types: ClassVar[dict[str, Any]]
    _defaults: ClassVar[dict[str, Any]] = {}
    _required: ClassVar[frozenset[str]]
    _fresh: ClassVar[tuple[str, ...]]
    _positional: ClassVar[tuple[str, ...]]
    _made: ClassVar[int]

    def __init_subclass__(cls, *, kw_only: bool = True) -> None:
        cls._types, cls._made = dict(cls.__annotations__), 0
        if "__init__" not in vars(cls):  # a parent's compiled one knows only the parent's fields
            cls.__init__ = _Fields.__init__  # type: ignore[method-assign]
        cls._defaults = cls._defaults | {name: cls.__dict__.get(name, _REQUIRED) for name in cls._types}
        cls._required = frozenset(name for name, value in cls._defaults.items() if value is _REQUIRED)
        cls._fresh = tuple(name for name, value in cls._defaults.items() if type(value) in (list, dict, set))
        cls._positional = () if kw_only else tuple(cls._defaults)
        for name in ("__dataclass_fields__", "__dataclass_params__") if cls._defaults else ():
            setattr(cls, name, _FromDataclasses(name))

    def __init__(self, /, *values: Any, **given: Any) -> None:
        if values:
            if len(values) > len(self._positional):
                raise TypeError(f"{type(self).__name__} takes at most {len(self._positional)} fields by position")
            given = dict(**dict(zip(self._positional, values, strict=False)), **given)
        fields = self._defaults | given
        if len(fields) != len(self._defaults) or not given.keys() >= self._required:
            wrong = (given.keys() - self._defaults.keys()) | (self._required - given.keys())
            raise TypeError(f"{type(self).__name__} got an unknown field, or lacks one: {', '.join(sorted(wrong))}")
        for name in self._fresh:
            if name not in given:
                fields[name] = fields[name].copy()
        object.__setattr__(self, "__dict__", fields)
        self.__post_init__()
        type(self)._made += 1
        if self._made == _OFTEN and type(self).__init__ is _Fields.__init__:
            self._compile_constructor()

    @classmethod
    def _compile_constructor(cls) -> None:
        parameters = [name if name in cls._required else f"{name}=_defaults[{name!r}]" for name in cls._defaults]
        lines = [f"def __init__(_self, {'' if cls._positional else '*, '}{', '.join(parameters)}):"]
        lines += [f"if {name} is _defaults[{name!r}]: {name} = {name}.copy()" for name in cls._fresh]
        if issubclass(cls, Record):
            lines += ["_own = _self.__dict__", *(f"_own[{name!r}] = {name}" for name in cls._defaults)]
        else:
            lines += [f"_self.{name} = {name}" for name in cls._defaults]
        lines += ["_self.__post_init__()"] * (cls.__post_init__ is not _Fields.__post_init__)
        exec("\n    ".join(lines), made := {"_defaults": cls._defaults})
        cls.__init__ = made["__init__"]  # type: ignore[method-assign, assignment]

    def __post_init__(self) -> None:
        """Refuse fields that are wrong together."""

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self._defaults)

    def __eq__(self, other: object) -> bool:
        return (
            self._values() == other._values()
            if isinstance(other, _Fields) and type(other) is type(self)
            else NotImplemented
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._defaults)})"


@dataclass_transform(kw_only_default=True)
class Struct(_Fields):
    """One whose fields can change."""


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record(_Fields):
    """A frozen one."""

    def __hash__(self) -> int:
        return hash(self._values())

    if not TYPE_CHECKING:

        def __setattr__(self, name, value=None):
            from dataclasses import FrozenInstanceError

            raise FrozenInstanceError(f"cannot change the field {name!r}")

        __delattr__ = __setattr__


def field_names(kind: Any) -> list[str]:
    """Of a Struct or any other dataclass."""
    return list(getattr(kind, "_defaults", None) or kind.__dataclass_fields__)


def replace(item: S, /, **changes: Any) -> S:
    return type(item)(**{name: getattr(item, name) for name in field_names(item)} | changes)


class Evidence(Record):
    """One run of a check. `seen` is a bounded, masked excerpt; `digest` covers all that was read."""

    check: str
    outcome: Outcome
    expected: str
    seen: str
    digest: str | None
    at: datetime

    def __str__(self) -> str:
        seen = self.seen or "nothing (empty)"
        if self.outcome == "unreadable":
            return f"{self.check}: expected {self.expected}, could not read: {seen}"
        return f"{self.check}: expected {self.expected}, saw {seen}"


class Action(Record):
    """An intent, its attempt and its verdict. True only when verified."""

    id: str
    intent: str
    status: ActionStatus
    reason: str | None
    message: str
    changed: bool
    replayed: bool
    result: Any
    error: str | None
    evidence: list[Evidence]
    baseline: list[Evidence]
    memories: list[str]
    key: str | None
    scope: str | None
    command: str | None
    checks: list[dict[str, Any]]
    because: list[str]
    attempts: int
    undone: bool
    undoes: str | None
    approved_until: datetime | None
    deadline: datetime | None
    created_at: datetime
    updated_at: datetime

    def __bool__(self) -> bool:
        return self.status == "verified"

    def __str__(self) -> str:
        return self.message


class Memory(Record):
    """A self-contained record. `verified` covers `proof`, not the sentence in `text`."""

    id: str
    text: str
    kind: str
    status: MemoryStatus
    source: str
    agent: str
    scope: str | None
    key: str | None
    value: Any
    changed_from: str | None
    proof: str | None
    doubt: str | None
    conflict: str | None
    evidence: list[Evidence]
    check: dict[str, Any] | None
    check_author: str | None
    because: list[str]
    action: str | None
    confidence: float | None
    occurred: datetime | None
    thread: str | None
    position: int | None
    speaker: str | None
    meta: dict[str, Any] | None
    fresh_for: float | None
    created_at: datetime
    checked_at: datetime | None
    ended_at: datetime | None


class Goal(Record):
    """An aim, with the last evidence of its `done` and `premise` checks."""

    id: str
    text: str
    status: GoalStatus
    reason: str | None
    progress: str
    verified_actions: int
    priority: int
    origin: str | None  # the anomaly, a memory or an action, that an agent proposed it from
    scope: str | None
    evidence: list[Evidence]
    because: list[str]
    created_at: datetime
    updated_at: datetime


class Change(Record):
    """How a path differs now from a checkpoint."""

    path: str
    change: Literal["added", "removed", "modified"]


class Restoration(Record):
    """What a restore did. `left` has each path that it would not touch, with the reason."""

    checkpoint: str
    reverted: list[Change]
    left: dict[str, str]
    undone: list[Action]
    not_reversed: list[Action]
    elsewhere: int  # actions since, undone or not, of other agents and scopes


class Checkpoint(Record):
    """Task state, journal position and workspace files, frozen together. `skipped` has each path's reason."""

    id: str
    label: str | None
    files: int
    bytes: int
    skipped: dict[str, str]
    state: dict[str, Any]
    created_at: datetime
    restored: Restoration | None = None  # on the undo checkpoint that `restore` returns


class Document(Record):
    """One version of the identity, of a state document or of the handover. A proposal has no version yet."""

    id: str
    kind: str
    name: str
    version: int | None
    status: Literal["current", "earlier", "pending", "denied"]
    author: str
    value: Any
    scope: str | None
    created_at: datetime


class Message(Record):
    """A message in an agent's inbox. `sender` is another agent's name, or None for the operator."""

    id: str
    text: str
    source: str
    sender: str | None
    created_at: datetime
    delivered_at: datetime | None


class Receipt(Record):
    """What an erasure took, what is in doubt because of it, and where copies may be that perdure cannot reach."""

    memories: list[str]
    actions: list[str]
    others: list[str]
    in_doubt: list[str]
    still_quoted_in: list[str]
    cannot_reach: list[str]


class Event(Record):
    """One entry of an agent's journal. `payload` is None once it is erased."""

    seq: int
    at: datetime
    kind: str
    subject: str | None
    payload: dict[str, Any] | None
    hash: str


class Briefing(Record):
    """What an agent reads on waking. `omitted` counts, by section, the lines that did not fit."""

    text: str
    sections: dict[str, list[str]]
    tokens: int
    omitted: dict[str, int]

    def __str__(self) -> str:
        return self.text


class Trail(Record):
    """Why a record stands as it does: a tree from the record down to its evidence."""

    label: str
    id: str | None = None
    children: tuple[Trail, ...] = ()

    def __str__(self) -> str:
        lines = [self.label]
        for child in self.children:
            first, rest = ("└─ ", "   ") if child is self.children[-1] else ("├─ ", "│  ")
            head, *tail = str(child).split("\n")
            lines += [first + head, *(rest + line for line in tail)]
        return "\n".join(lines)


class Incarnation(Record):
    """One life of an agent. `mode` is how it began: `fresh`, `exact`, `rehydrated`, or by a `handoff`."""

    id: str
    mode: str
    parent: str | None
    checkpoint: str | None
    created_at: datetime


class Entry(Record):
    """One message of a transcript. It is None once erased."""

    id: str
    message: Any
    created_at: datetime


class Job(Record):
    """Drawing memories from a checkpoint: `queued`, `leased`, `retry_wait`, `complete` or `abandoned`."""

    id: str
    checkpoint: str
    status: str
    attempts: int
    outcome: dict[str, Any]


class Saved(Record):
    """The receipt of `save`. `identity` is the version that was current."""

    checkpoint: Checkpoint
    identity: int | None
    job: Job | None


class Opened(Record):
    """A new incarnation: with the sealed transcript's `messages` if it is exact, else with a `briefing`."""

    mode: Literal["exact", "rehydrated"]
    incarnation: Incarnation
    messages: list[Any]
    briefing: Briefing | None


class RehydrationOffer(Record):
    """Why a saved agent cannot be resumed exactly. Nothing has started; `open(confirm=confirmation)` accepts."""

    mode: Literal["offer"]
    checkpoint: str
    reason: str
    briefing: Briefing
    confirmation: str


class AgentInfo(Record):
    name: str
    id: str
    archived: bool
    fenced: bool
    identity: int | None
    memories: int
    saved: str | None
    saved_at: datetime | None
    incarnations: list[Incarnation]
    jobs: list[Job]


class Deletion(Record):
    agent: str
    deleted: bool
    confirmation: str | None


class Imported(Record):
    """What an import added, by type; what its tombstones withdrew; and the records whose checks wait for `approve`."""

    agent: str
    added: dict[str, int]
    erased: list[str]
    conflicts: list[str]
    unapproved: list[str]
    dry_run: bool


class Handoff(Record):
    """One trip of an agent, as this store knows it. `fenced` is true of the one that keeps it from acting here."""

    id: str
    agent: str
    status: Literal["sent", "back", "received", "returned", "reclaimed"]
    to: str | None
    fenced: bool
    moved_at: datetime


class Manifest(Record):
    """All that a handoff carries. While `handoff` is None nothing has left, and `confirm=confirmation` sends just this.

    `left_out` has the reason for each path that stays, and `left_behind` counts the records that do, by reason.
    """

    agent: str
    agent_id: str
    to: str
    records: list[dict[str, Any]]
    files: list[str]
    bytes: int
    left_out: dict[str, str]
    left_behind: dict[str, int]
    notices: list[str]
    confirmation: str | None
    handoff: Handoff | None


class Arrival(Record):
    """What an envelope brought. `incarnation` is None where both stores went on as the agent, which is a conflict."""

    handoff: Handoff
    replayed: bool
    checkpoint: str
    incarnation: str | None
    added: dict[str, int]
    erased: list[str]
    conflicts: list[str]
    unapproved: list[str]


class Reclaim(Record):
    handoff: Handoff
    reclaimed: bool
    confirmation: str | None


class ActionFailed(Error):
    """A function wrapped by `Agent.tool` did not end verified or unchecked. `action` has the verdict."""

    code = "action_failed"
    exit_code = 1

    def __init__(self, action: Action) -> None:
        super().__init__(action)
        self.action = action


class Refuted(ActionFailed):
    """A check failed."""

    code = "refuted"


class Unknown(ActionFailed):
    """Nobody can tell whether the action happened."""

    code = "unknown"
    exit_code = 3


class Blocked(ActionFailed):
    """The action was not attempted."""

    code = "blocked"
    exit_code = 4
