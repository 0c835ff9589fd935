"""Stored actions, and the counters that `changes_by` actions take turns on."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from perdure.records import ActionStatus
from perdure.store.base import Store
from perdure.store.tables.table import JsonObject, Reader, Row, marks, plain
from perdure.system import limits

STATUSES = ("running", "verified", "refuted", "unknown", "unchecked", "blocked")
CLOSED = ("verified", "unchecked")  # done: a later call with the key replays it


class Derived(TypedDict):
    """Which tool of which toolset an action calls, if its checks are derived."""

    toolset: str
    tool: str
    keyed: bool  # by the operator, so that its key outlasts the call


class Terms(JsonObject):
    """What another process needs, besides the checks, to finish the action."""

    workspace: str  # as it is stored
    author: str  # the role of the first caller
    command: str | None = None  # the tool, as the operator is shown it
    processes: bool = False  # the tool is a command, so an attempt may leave processes behind
    because: Sequence[str] = ()
    at_most_once: bool = False
    must_change: bool = False
    rebind: bool = False
    quiet: bool = False  # finding nothing new earns no event
    undoes: tuple[str, int] | None = None  # an action's id, and which of its attempts
    holder: str | None = None  # who had the lease, in a store where one can be lost by a process that lives on
    repeatable: bool | None = None
    lost: bool = False  # its checks were erased or left in another store, so only its key and verdict are here
    in_flight: float = limits.IN_FLIGHT_SECONDS  # how long an attempt that was cut off may still land
    cleared: bool = False  # the operator said that it did not run in the time that this store, a copy, has missed
    wants_result: bool = False  # if it is verified with no result, what its check saw takes the place of one
    derived: Derived | None = None
    web_form: bool = False  # the browser made it
    stands_for: str | None = None  # if it ran in a linked worktree, the workspace that its facts are stored with
    origin: dict[str, str] | None = None  # the `branch`, `commit` and `session` of its last attempt
    # Of the last attempt:
    did: str | None = None  # of a program's round: what it did to the workspace, in words
    result_from_check: bool = False
    since: int | None = None  # the last of the `touches` before its baseline
    began: dict[str, float] | None = None  # a stopwatch's marks, if it has a deadline or derived checks
    cut_off: dict[str, float] | None = None  # the same, for when it was cut off, until it can no longer land
    traceless: bool = False  # it was once seen to have changed nothing, though its verdict has changed since


class Hold(JsonObject):
    """An approval that was asked for or given, and the verdict that stood before a block. Replace it whole."""

    binding: str | None = None  # a digest of the exact request that approval was asked for
    until: float | None = None  # it is approved until then
    denied: bool = False
    before: Sequence[Any] | None = None  # a status and a reason

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Hold:
        return super().from_json(stored) if stored else NO_HOLD


NO_HOLD = Hold()


class ActionRow(Row):
    key: str | None
    intent: str
    status: ActionStatus
    reason: str | None = None
    detail: str | None = None  # what the reason refers to: the pin that broke, the premise that fell
    changed: bool = False
    attempts: int = 0
    free: bool = False  # the last attempt is known to have left no effect, so the key may run again
    undone: bool = False
    checks: list[dict[str, Any]]
    terms: Terms
    pins: dict[str, dict[str, str]] | None = None
    baseline: list[dict[str, Any] | None] | None = None
    counters: dict[str, dict[str, Any]] | None = None  # each counter at the baseline, and this action's part since
    evidence: list[dict[str, Any]] | None = None
    ending: str | None = None  # returned, failed, cut_off or declined; None while its tool runs, or if that died
    result: Any = None
    error: str | None = None
    memories: list[str] | None = None
    hold: Hold = NO_HOLD
    deadline: float | None = None  # set when someone else makes the attempt
    created_at: float
    updated_at: float

    @property
    def standing(self) -> tuple[ActionStatus, str | None]:
        """Its status and reason, or those from before a block."""
        return (self.hold.before[0], self.hold.before[1]) if self.hold.before else (self.status, self.reason)

    @property
    def last_verdict(self) -> tuple[ActionStatus, str | None]:
        """The same, for wherever its checks will not be run again: nothing there can settle a running attempt."""
        is_a_stopped_saga = self.standing[0] == "blocked" and self.attempts  # no other row has both
        has_none = self.standing[0] == "running" or self.is_in_flight or is_a_stopped_saga
        return ("unknown", "cannot_tell") if has_none else self.standing

    @property
    def is_in_flight(self) -> bool:
        return self.status == "unknown" and self.terms.cut_off is not None

    @property
    def is_open(self) -> bool:
        """Whether its attempt may still have an effect."""
        return self.status == "running" or self.is_in_flight


JSON_COLUMNS = plain("checks", "pins", "baseline", "counters", "evidence", "result", "memories")
JSON_COLUMNS |= {"terms": Terms, "hold": Hold}
TABLE = Reader("actions", "action", ActionRow, as_json=JSON_COLUMNS)  # `actions.transitions` makes every change


def _with_status(spaces: Sequence[int], statuses: Sequence[str] | None) -> tuple[str, list[Any]]:
    """Naming every status lets the one index serve a range of times. An erased action only keeps its key claimed."""
    statuses = STATUSES if statuses is None else statuses
    return f"space IN ({marks(spaces)}) AND status IN ({marks(statuses)}) AND intent != ''", [*spaces, *statuses]


def listed(store: Store, spaces: Sequence[int], statuses: Sequence[str] | None = None) -> Iterator[ActionRow]:
    return TABLE.stream(store, *_with_status(spaces, statuses))


def running_ids(store: Store, spaces: Sequence[int]) -> list[str]:
    condition, parameters = _with_status(spaces, ["running"])
    return [one for (one,) in store.query(f"SELECT id FROM actions WHERE {condition} ORDER BY n", parameters)]


def open_attempts(store: Store, spaces: Sequence[int]) -> list[ActionRow]:
    flying = f"space IN ({marks(spaces)}) AND status = 'unknown' AND free = 0 AND terms ->> 'cut_off' IS NOT NULL"
    return [*listed(store, spaces, ["running"]), *TABLE.stream(store, flying, spaces)]


def of_agent(store: Store, agent: int, statuses: Sequence[str] | None) -> Iterator[ActionRow]:
    """In all of its scopes, which can be too many to name."""
    statuses = STATUSES if statuses is None else statuses
    condition = f"space IN (SELECT n FROM spaces WHERE agent = ?) AND status IN ({marks(statuses)}) AND intent != ''"
    return TABLE.stream(store, condition, (agent, *statuses))


def newest(
    store: Store,
    spaces: Sequence[int],
    statuses: Sequence[str] | None,
    *,
    limit: int,
    since: float = 0,
    attempted: bool = False,
) -> list[ActionRow]:
    """With `attempted`, not those that only looked."""
    # One walk down the index for each space and status, where one query for all would sort every row.
    sql = "SELECT updated_at, n FROM actions WHERE space = ? AND status = ? AND updated_at >= ? AND intent != ''"
    sql += " AND attempts > 0" * attempted + f" ORDER BY updated_at DESC LIMIT {limit:d}"
    found = [row for space in spaces for one in statuses or STATUSES for row in store.query(sql, (space, one, since))]
    return TABLE.numbered(store, [n for _, n in sorted(found, reverse=True)[:limit]])


def count_open(store: Store, spaces: Sequence[int], statuses: Sequence[str]) -> int:
    return TABLE.count(store, *_with_status(spaces, statuses))


def without_effect(store: Store, agent: int | None) -> list[str]:
    """The ids of the actions that are known to have no effect standing: one agent's, or the whole store's."""
    sql = """SELECT id FROM actions WHERE (free = 1 OR status IN ('blocked', 'refuted'))
        AND (free = 1 OR attempts = 0 OR reason IN ('unchanged', 'approval'))"""
    own = "" if agent is None else " AND space IN (SELECT n FROM spaces WHERE agent = ?)"
    return [one for (one,) in store.query(sql + own, () if agent is None else (agent,))]


def touched_or_free(store: Store, since: float, also: Iterable[str]) -> Iterator[ActionRow]:
    condition = "intent != '' AND (updated_at >= ? OR undone = 1 OR id IN (SELECT value FROM json_each(?)))"
    return TABLE.stream(store, condition, (since, json.dumps([*also])))


def count_verified(store: Store, space: int, since: float, until: float | None) -> int:
    condition = "space = ? AND updated_at BETWEEN ? AND ? AND status = 'verified' AND undone = 0"
    return TABLE.count(store, condition, (space, since, until or float("inf")))


def tally(store: Store, spaces: Sequence[int], since: float) -> dict[str, int]:
    """By status, without those that were done and then taken back."""
    condition, parameters = _with_status(spaces, None)
    condition += f" AND (undone = 0 OR status NOT IN ({marks(CLOSED)}))"
    sql = f"SELECT status, count(*) FROM actions WHERE {condition} AND updated_at >= ? GROUP BY status"
    return dict(store.query(sql, (*parameters, *CLOSED, since)))


class Counter(NamedTuple):
    holder: str  # the last action to attempt a change to the probe
    era: int
    total: str


def counter(store: Store, probe: str) -> Counter:
    store.exclude(probe)
    rows = store.query("SELECT holder, era, total FROM counters WHERE probe = ?", (probe,))
    return Counter(*rows[0]) if rows else Counter("", 0, "0")


def counter_totals(store: Store) -> list[tuple[str, str]]:
    return store.query("SELECT probe, total FROM counters")


def set_counter(store: Store, probe: str, value: Counter) -> None:
    store.query(
        "INSERT INTO counters (probe, holder, era, total) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (probe) DO UPDATE SET holder = excluded.holder, era = excluded.era, total = excluded.total",
        (probe, *value),
    )
