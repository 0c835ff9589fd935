"""An agent at a glance, for its operator. It stores nothing, and runs only the local checks of facts."""

from __future__ import annotations

from perdure.actions import recovery, trust
from perdure.actions import views as action_views
from perdure.authority.context import Context
from perdure.goals import rules as goal_rules
from perdure.memory import current
from perdure.records import Action, Document, Goal, Memory
from perdure.review import pending
from perdure.review.shortfalls import FailedRun
from perdure.store.tables import actions, agents, goals, memories
from perdure.structs import Record

_MOST = pending.MOST_LISTED


class Overview(Record):
    """Each list has the newest few; `counts` has how many there are of each."""

    agent: str
    scope: str | None = None
    needs_you: list[Action] = []
    pending: list[Memory] = []
    proposals: list[Document] = []  # identities, packets and the browser's questions
    proposed_goals: list[Goal] = []  # or imported: their checks wait for approval
    failed_runs: list[FailedRun] = []
    running: list[Action] = []
    interrupted: list[Action] = []
    goals: list[Goal] = []
    did: list[Action] = []
    believes: list[Memory] = []
    unsure: list[Memory] = []
    scopes_in_need: list[str] = []  # for an operator who named no scope
    toolsets: list[trust.Coverage] = []  # servers and functions whose checks are derived
    counts: dict[str, int] = {}


def _scopes_in_need(ctx: Context) -> list[str]:
    """The scopes in which something waits for the operator, or for the call that settles it."""
    if ctx.scope is not None or ctx.role != "operator":
        return []
    rows = [row for _, row in pending.rows(ctx.store, ctx.agent, pending.BLOCKING)]
    rows += [row for row in actions.of_agent(ctx.store, ctx.agent.n, ["running"]) if is_interrupted(ctx, row)]
    owners = (agents.owner_of(ctx.store, space) for space in dict.fromkeys(row.space for row in rows))
    return [owner[1] for owner in owners if owner and owner[1]][:_MOST]


def is_interrupted(ctx: Context, row: actions.ActionRow) -> bool:
    """Not for use in a transaction: an owner that has just let go may have committed since the row was read."""
    if row.status != "running" or recovery.is_awaited(row) or ctx.store.is_leased(row.id):
        return False
    return actions.TABLE.get(ctx.store, row.id) == row


def _did(ctx: Context, since: float) -> list[actions.ActionRow]:
    """A scheduled task looks at the same things in each run, and those looks must not crowd out what it did."""
    looks = {}
    for row in reversed(actions.newest(ctx.store, ctx.spaces, None, limit=_MOST, since=since)):
        if not row.attempts:
            looks[row.intent, row.status] = row
    attempts = actions.newest(ctx.store, ctx.spaces, None, limit=_MOST, since=since, attempted=True)
    return sorted([*looks.values(), *attempts], key=lambda row: (row.updated_at, row.n), reverse=True)[:_MOST]


def overview(ctx: Context, since: float) -> Overview:
    store, spaces = ctx.store, ctx.spaces
    ownerless = [row for row in actions.listed(store, spaces, ["running"]) if is_interrupted(ctx, row)]
    scopes_in_need = _scopes_in_need(ctx)
    kinds = memories.KINDS_BUT_EVENTS
    facts = current.look(ctx, memories.newest(store, spaces, kinds, _MOST, believed=True), writes=False, remote=False)
    with store.transaction(write=False):
        waiting = [record for _, record in pending.records(ctx, spaces, pending.BLOCKING)]
        running = list(actions.listed(store, spaces, ["running"]))[::-1]
        orphans = [row for row in running if row in ownerless]
        did = _did(ctx, since)
        looked_at = [*map(facts.public, memories.newest(store, spaces, kinds, _MOST, believed=True))]
        believed, changed = [one for one in looked_at if not one.doubt], [one for one in looked_at if one.doubt]
        unsure = sorted(memories.newest(store, spaces, kinds, _MOST, believed=False), key=lambda row: not row.doubt)
        last_done = goals.last_done(store, ctx.space)
        shown_goals = goals.in_force(store, ctx.spaces) or ([last_done] if last_done else [])
        believed_count, unsure_count = memories.live_counts(store, spaces, kinds)
        believed_count, unsure_count = believed_count - len(changed), unsure_count + len(changed)
        return Overview(
            agent=ctx.agent.name,
            scope=ctx.scope,
            needs_you=[one for one in waiting if isinstance(one, Action)][:_MOST],
            pending=[one for one in waiting if isinstance(one, Memory)],
            proposals=[one for one in waiting if isinstance(one, Document)],
            proposed_goals=[one for one in waiting if isinstance(one, Goal)],
            failed_runs=[one for one in waiting if isinstance(one, FailedRun)],
            running=[action_views.public(ctx, row) for row in running if row not in orphans][:_MOST],
            interrupted=[action_views.public(ctx, row) for row in orphans[:_MOST]],
            goals=[goal_rules.public(ctx, row) for row in shown_goals],
            did=[action_views.public(ctx, row) for row in did if row.status not in ("running", "blocked")],
            believes=believed,
            unsure=[*changed, *map(facts.public, unsure)][:_MOST],
            scopes_in_need=scopes_in_need,
            toolsets=trust.coverage(ctx),
            counts={
                **actions.tally(store, spaces, since),
                "needs_you": sum(pending.counts(store, spaces, kinds=pending.BLOCKING).values()),
                "believes": believed_count,
                "unsure": unsure_count,
            },
        )
