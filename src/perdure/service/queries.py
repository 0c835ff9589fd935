"""Every read of the store's tables that the API, the console, the metrics and the daemon make.

A listing gives rows a page at a time. The API turns them into records, and the console into entries.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from perdure.actions import recovery
from perdure.authority import approvals
from perdure.authority.context import Context
from perdure.browser import control, packets
from perdure.documents import inbox, transcripts
from perdure.errors import BadInput
from perdure.goals import rules as goal_rules
from perdure.memory import reads, recall
from perdure.records import Event, Incarnation
from perdure.review import overview, pending, trail
from perdure.service.supervision import TaskStatus
from perdure.store import pagination
from perdure.store.base import Store
from perdure.store.tables import (
    actions,
    agents,
    checkpoints,
    goals,
    incarnations,
    journal,
    memories,
    messages,
    outputs,
    turns,
    watches,
)
from perdure.store.tables.table import Reader
from perdure.system import clock, ids, limits, stopwatch

# For callers, which import no table.
AgentRow = agents.AgentRow
ActionRow = actions.ActionRow
RunRow = goals.RunRow
ACTION_STATUSES, MEMORY_KINDS, KINDS_BUT_EVENTS = actions.STATUSES, memories.KINDS, memories.KINDS_BUT_EVENTS

T = TypeVar("T")
U = TypeVar("U")
SIZE, LARGEST = 50, 200
RANKED = 1000  # the results of a search that can be paged through
MOST_COUNTED = 100
CURSOR = r"^[0-9]{1,18}(-[0-9]{1,18})?$"
_OWNER_SECONDS = 2.0  # an owner's death is in no journal, so a running action is looked at this often
_MEMORY_QUEUES = {"pending": pending.KINDS["memory"].queue, "doubt": pending.KINDS["doubt"].queue}


@dataclass(frozen=True)
class Page(Generic[T]):
    """`next` is the `cursor` of the page after this one, or null on the last."""

    items: list[T]
    next: str | None

    def map(self, view: Callable[[T], U | None]) -> Page[U]:
        """An item whose view is None is left out."""
        return Page([seen for item in self.items if (seen := view(item)) is not None], self.next)


@dataclass(frozen=True)
class Window:
    """Which page is wanted. A cursor is a position, not a count, so records that arrive meanwhile repeat none."""

    limit: int = SIZE
    cursor: str | None = None

    def __post_init__(self) -> None:
        if self.cursor is not None and not re.fullmatch(CURSOR, self.cursor):
            raise BadInput("`cursor` must be the `next` of an earlier page")

    @property
    def fetch(self) -> int:
        """One more than is shown tells whether another page follows."""
        return self.limit + 1

    @property
    def after(self) -> int:
        return int(self.cursor.partition("-")[0]) if self.cursor else 0

    @property
    def before(self) -> int:
        return self.after if self.cursor else pagination.END

    @property
    def ranked(self) -> int:
        """How many results of a search it takes to fill this page."""
        return min(self.after + self.fetch, RANKED)

    def of(self, rows: list[T], position: Callable[[Any], object] = lambda row: row.n) -> Page[T]:
        """`rows` were fetched from this window."""
        return Page(rows[: self.limit], str(position(rows[self.limit - 1])) if len(rows) > self.limit else None)

    def within(self, items: Sequence[T]) -> Page[T]:
        """For a list that is at hand whole."""
        end = self.after + self.limit
        return Page([*items[self.after : end]], str(end) if end < len(items) else None)


# Listings


def list_agents(store: Store, window: Window) -> Page[AgentRow]:
    return window.of(pagination.of_agents(store, window.after, window.fetch))


def list_waiting(store: Store, kind: str, agent: AgentRow | None, window: Window) -> Page[Any]:
    return window.of(pending.KINDS[kind].queue.page(store, agent, window.before, window.fetch))


def _among(ctx: Context, spaces: Sequence[int], all_scopes: bool) -> pagination.Among:
    """With `all_scopes`, a caller within no scope gets the agent's scopes beside these spaces."""
    if not all_scopes or ctx.scope is not None or not pagination.scopes(ctx.store, ctx.agent, 1):
        return spaces
    ctx.require_operator("all_scopes")
    return [ctx.agent, *(space for space in spaces if space != ctx.space)]


def _every_space(ctx: Context) -> list[int]:
    return [*dict.fromkeys([*ctx.readable(), *(spaces_of(ctx.store, ctx.agent) if ctx.scope is None else ())])]


def list_actions(ctx: Context, status: str | None, window: Window, *, all_scopes: bool = False) -> Page[ActionRow]:
    """The last changed first, so the cursor has that time too."""
    changed = int((window.cursor or "").partition("-")[2] or pagination.END) / 1e6
    statuses = [status] if status else actions.STATUSES
    among = _among(ctx, ctx.spaces, all_scopes)
    rows = pagination.of_actions(ctx.store, among, statuses, (changed, window.before), window.fetch)
    return window.of(rows, lambda row: f"{row.n}-{round(row.updated_at * 1e6)}")


def list_memories(
    ctx: Context, kinds: Sequence[str], status: str | None, window: Window, *, all_scopes: bool = False, **filters: Any
) -> Page[memories.MemoryRow]:
    """With no status, the live ones. `doubt` stands for those that are in doubt or disputed."""
    store, spaces = ctx.store, _among(ctx, ctx.readable(), all_scopes)
    if status == "expired" or any(one is not None for one in filters.values()):
        allowed = reads.filter_of(ctx, kind=[*kinds], status=None if status == "doubt" else status, **filters)
        allowed = allowed.in_trouble() if status == "doubt" else allowed
        allowed = replace(allowed, spaces=_every_space(ctx)) if all_scopes else allowed
        return window.of(allowed.page(store, window.before, window.fetch, backwards=True))
    if queue := _MEMORY_QUEUES.get(status or ""):
        return window.of(pagination.of_queued_memories(store, spaces, kinds, queue, window.before, window.fetch))
    return window.of(pagination.of_memories(store, spaces, kinds, status, window.before, window.fetch))


def search_memories(
    ctx: Context, query: str, kinds: Sequence[str] | None, status: str | None, window: Window
) -> Page[memories.MemoryRow]:
    """For the operator: within no scope, it searches all of the agent's."""
    ctx.require_operator("all_scopes")
    in_doubt = status == "doubt"
    wanted = memories.Filter(
        spaces=_every_space(ctx), kinds=kinds, statuses=[status] if status and not in_doubt else None
    )
    found = recall.find(ctx, query, wanted, RANKED if in_doubt else window.ranked)
    return window.within([row for row in found if not in_doubt or row.doubt or row.conflict])


def list_goals(
    ctx: Context, statuses: Sequence[str], window: Window, *, all_scopes: bool = False
) -> Page[goals.GoalRow]:
    among = _among(ctx, ctx.spaces, all_scopes)
    return window.of(pagination.of_goals(ctx.store, among, statuses, window.before, window.fetch))


def list_events(ctx: Context, window: Window) -> Page[Event]:
    events = pagination.of_journal(ctx.store, ctx.agent, ctx.spaces, window.before, window.fetch)
    return window.of(events, lambda event: event.seq)


def _in_space(ctx: Context, table: Reader[Any], window: Window, all_scopes: bool = False) -> Page[Any]:
    among = _among(ctx, [ctx.space], all_scopes)
    return window.of(pagination.in_space(ctx.store, table, among, window.before, window.fetch))


def list_incarnations(ctx: Context, window: Window) -> Page[Incarnation]:
    return _in_space(ctx, incarnations.TABLE, window).map(transcripts.public)


def list_messages(ctx: Context, window: Window) -> Page[messages.MessageRow]:
    return _in_space(ctx, messages.TABLE, window)


def list_runs(ctx: Context, window: Window) -> Page[goals.RunRow]:
    return _in_space(ctx, goals.RUNS, window, True)


def list_checkpoints(ctx: Context, window: Window, *, all_scopes: bool = False) -> Page[checkpoints.CheckpointRow]:
    return _in_space(ctx, checkpoints.TABLE, window, all_scopes)


# Reads that the store already has in the form wanted

count_agents, scopes, latest_actions = pagination.count_agents, pagination.scopes, pagination.latest_actions
every_agent, owner_of, spaces_of = agents.every, agents.owner_of, agents.spaces_of
journal_heads, spaces_written_after = journal.heads, journal.spaces_after
get_action, find_action, printed_by = actions.TABLE.get, actions.TABLE.find, outputs.tail
runs_starting = goals.RUNS.matching
get_goal, get_run, unfinished_run = goals.TABLE.get, goals.RUNS.get, goals.unfinished_run
get_checkpoint = checkpoints.TABLE.get


# Single records


def find_agent(store: Store, named: str) -> AgentRow | None:
    """By its name, or by its id, which suits a URL whatever the name is."""
    return agents.find(store, named) or pagination.agent_with_id(store, named)


def rows_starting(store: Store, record_id: str) -> list[Any]:
    """Of any type and any agent, a few rows whose id starts like this."""
    return [row for table in (*trail.TABLES, goals.RUNS) for row in table.matching(store, record_id, None)]


def memory_or_action(store: Store, record_id: str) -> Any:
    """None if it is gone, or its scope is."""
    row = memories.TABLE.get(store, record_id) or actions.TABLE.get(store, record_id)
    return row if row and agents.owner_of(store, row.space) else None


def approved_step(store: Store, run: RunRow) -> ActionRow | None:
    """The action of the step that an unfinished run stands at, if it has an approval that is not yet used."""
    row = get_action(store, run.steps[run.position][0]) if run.ended_at is None and run.steps[run.position :] else None
    return row if row and row.status == "blocked" and approvals.is_granted(row) else None


def public(ctx: Context, row: Any) -> Any:
    """A row's record. The browser's documents have records of their own, which `review` lies too low to know."""
    if isinstance(row, messages.MessageRow):
        return inbox.public(row)
    record_type = pending.TYPES[row.id[0]]
    if record_type is pending.DOCUMENT and row.kind in ("packet", "question"):
        return (packets.public if row.kind == "packet" else control.public)(ctx, row)
    return record_type.public(ctx, row)


# An agent's status

Liveness = Literal["working", "interrupted", "failing", "waiting", "scheduled", "stopped", "idle", "archived", "away"]
_BY_WORKER: dict[Liveness, tuple[str, ...]] = {
    "working": ("running", "stopping"),
    "failing": ("backoff", "broken"),
    "waiting": ("waiting",),
    "scheduled": ("queued",),
}


@dataclass(frozen=True, kw_only=True)
class AgentStatus:
    """`needs` counts each kind up to 100. `memories` counts the live ones, events aside."""

    name: str
    id: str
    liveness: Liveness
    last_active: datetime | None
    memories: int
    needs: dict[str, int]
    failing_tasks: int  # of the daemon's; they need the operator too
    incarnation: Incarnation | None


def _liveness(ctx: Context, whose: pagination.Whose, tasks: Sequence[TaskStatus]) -> Liveness:
    """From locks, which end with their holder, and from the daemon's workers. Never from a pid that was stored."""
    if agents.fence_of(ctx.store, ctx.agent):
        return "away"
    running = pagination.RUNNING.page(ctx.store, whose, pagination.END, MOST_COUNTED)
    if ctx.store.is_leased(ids.derived("tick", ctx.agent.id)) or any(
        not overview.is_interrupted(ctx, row) for row in running
    ):
        return "working"
    states = {task.state for task in tasks}
    if by_worker := next((word for word, own in _BY_WORKER.items() if states.intersection(own)), None):
        return by_worker
    if running:
        return "interrupted"
    if any(task.next_run for task in tasks):
        return "scheduled"
    return "stopped" if states == {"stopped"} else "archived" if agents.is_archived(ctx.store, ctx.agent) else "idle"


def agent_status(ctx: Context, tasks: Sequence[TaskStatus]) -> AgentStatus:
    """A few reads, whatever the agent's age. The operator, within no scope, is told of all scopes."""
    store, is_whole = ctx.store, ctx.role == "operator" and ctx.scope is None
    whose = ctx.agent if is_whole else ctx.spaces
    current, own = incarnations.current(store, ctx.space), [task for task in tasks if task.agent == ctx.agent.name]
    return AgentStatus(
        name=ctx.agent.name,
        id=ctx.agent.id,
        liveness=_liveness(ctx, whose, own),
        last_active=clock.maybe_moment(pagination.last_active(store, ctx.agent)),
        memories=pagination.count_live(store, whose),
        needs=pending.counts(store, whose, MOST_COUNTED),
        failing_tasks=sum(task.is_failing for task in own),
        incarnation=transcripts.public(current) if current else None,
    )


# What the daemon watches for


def newest_mail(store: Store, agent: AgentRow, scope: str | None) -> str | None:
    return messages.newest_waiting(store, agents.space_of(agent, scope), not_from=agent.name)


def has_unread_word(store: Store, space: int) -> bool:
    """Whether a message from the operator waits there."""
    return messages.TABLE.first(store, "space = ? AND delivered_at IS NULL AND source = 'user'", (space,)) is not None


def open_attempts(ctx: Context) -> list[ActionRow]:
    return actions.open_attempts(ctx.store, [ctx.space])


def unread_chats(store: Store, scope: str | None) -> dict[str, list[int]]:
    """By agent, the spaces with turns that wait for consolidation: in one scope, or with None in all."""
    active = journal_heads(store)
    waiting: dict[str, list[int]] = {}
    for space in turns.spaces_with_unread(store):
        if (owner := owner_of(store, space)) and owner[0] in active and scope in (None, owner[1]):
            waiting.setdefault(owner[0].name, []).append(space)
    return waiting


def upkeep_due_at(ctx: Context, recheck: float, now: float) -> float:
    """When the caller's own space next needs upkeep, or another look. A `recheck` of 0 is never."""
    store, ever = ctx.store, now + limits.SECONDS
    times = [job.due_at for job in incarnations.due_jobs(store, ctx.space, ever)]
    for row in open_attempts(ctx):
        if store.is_leased(row.id) or (recovery.is_awaited(row) and (row.deadline or 0) <= now):
            times.append(now + _OWNER_SECONDS)
        elif row.is_in_flight:  # with no mark on this host's clock, a look must make one
            waited = stopwatch.elapsed(row.terms.cut_off)
            times.append(now if waited is None else now + row.terms.in_flight - waited)
        else:
            times.append(row.deadline or row.updated_at)
    if recheck:
        lasts = watches.waiting_since(store, ctx.space)
        lasts += [goal.updated_at for goal in goal_rules.to_review(ctx) if goal.space == ctx.space]
        times += [now if clock.since(last) == math.inf else last + recheck for last in lasts]
    return min(times, default=math.inf)
