"""The console's pages: those about the whole store, those about one agent in one scope, and one for each record."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from perdure.actions import trust
from perdure.actions.views import shown_status
from perdure.authority import approvals
from perdure.authority.context import Context
from perdure.briefing import wake as briefing
from perdure.browser import packets
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints import patches
from perdure.documents import versions
from perdure.errors import BadInput, NotFound
from perdure.goals import order
from perdure.goals import rules as goal_rules
from perdure.memory import current, embeddings
from perdure.records import Trail
from perdure.review import callers, pending, trail
from perdure.review.overview import is_interrupted
from perdure.service import queries
from perdure.service.queries import AgentRow, Page, Window
from perdure.service.web.api.agents import MOST_TOKENS
from perdure.service.web.api.routing import Paged, TheCaller, TheState
from perdure.service.web.console.render import render
from perdure.service.web.server_state import ServerState
from perdure.system import ids
from perdure.system.text import choice

routes = APIRouter()
_OF_A_KIND = 5
_LATEST = 8
_LOG_LINES = 300
_SCOPES = 200
_FEW = 5
_MEMORY_STATUSES = ("verified", "stated", "unverified", "doubt", "pending", "refuted", "superseded", "expired")
# By the first letter of an id. A goal is shown from its row: its record counts every action since it was set.
_NOUNS = {"a": "action", "m": "memory", "g": "goal", "d": "document", "n": "message", "r": "run", "c": "checkpoint"}


class Entry:
    """A stored row with the agent and scope that own it, as templates take it."""

    def __init__(self, ctx: Context, row: Any) -> None:
        self.ctx, self.row = ctx, row
        self.noun = _NOUNS.get(row.id[0], "record")

    @cached_property
    def record(self) -> Any:
        return queries.public(self.ctx, self.row)

    @property
    def status(self) -> str:
        if self.noun == "action":
            return "interrupted" if is_interrupted(self.ctx, self.row) else shown_status(self.row)
        if self.noun == "run":
            return str(self.goal.status if self.goal else "active")
        return str(self.row.source if self.noun == "message" else self.row.status)

    @property
    def mark(self) -> str:
        """It changes when a decision about the record would be another decision."""
        changed = self.row.shortfall.at if self.noun == "run" else getattr(self.row, "updated_at", "")
        return f"{ids.short(self.row.id)}{getattr(self.row, 'status', '')}{changed}"

    @cached_property
    def goal(self) -> Any:
        """Of a run."""
        return queries.get_goal(self.ctx.store, self.row.goal)

    @cached_property
    def caller(self) -> callers.Caller:
        return callers.of(self.ctx, self.row)

    @property
    def is_question(self) -> bool:
        return approvals.is_question(self.row)

    @property
    def is_answered(self) -> bool:
        return queries.has_unread_word(self.ctx.store, self.row.space)

    @property
    def restored(self) -> Any:
        """Of a checkpoint that a restore took first: the one that was restored, unless it is pruned."""
        return queries.get_checkpoint(self.ctx.store, self.row.state.get("before_restore", {}).get("checkpoint", ""))

    def related(self, record_id: str) -> "Entry | None":
        """A memory or an action that this one names, unless it is gone."""
        row = queries.memory_or_action(self.ctx.store, record_id)
        return Entry(self.ctx, row) if row else None

    @property
    def against_identity(self) -> list[str]:
        """A proposed identity's lines beside the current one's. Empty if they cannot all be shown."""
        identity = versions.identity(self.ctx, None)
        lines, left_out = patches.compare(identity.value if identity else "", self.row.value or "")
        return [] if left_out else lines

    @property
    def approved_packet(self) -> dict[str, Any] | None:
        """The version that a draft would replace."""
        row = packets.approved(self.ctx, self.row.name)
        return row.value if row else None


def owned(state: ServerState, rows: Sequence[Any]) -> list[Entry]:
    owners = {space: state.owner(space) for space in {row.space for row in rows}}
    entries = [Entry(ctx, row) for row in rows if (ctx := owners[row.space])]
    for space, ctx in owners.items():
        shown = [entry for entry in entries if entry.noun == "memory" and entry.row.space == space]
        if ctx and shown:
            facts = current.look(ctx, [entry.row for entry in shown], writes=False, remote=False)
            for entry in shown:
                entry.record = facts.public(entry.row)
    return entries


def owned_page(state: ServerState, page: Page[Any]) -> Page[Entry]:
    return Page(owned(state, page.items), page.next)


def _waiting(state: ServerState, kind: str, agent: AgentRow | None, window: Window) -> Page[Entry]:
    return owned_page(state, queries.list_waiting(state.reader, kind, agent, window))


@routes.get("/")
def home(request: Request, state: TheState, caller: TheCaller, agent: str | None = None) -> Response:
    ctx = state.context(caller, agent, None) if agent else None
    whose = ctx.agent if ctx else None
    tasks = [task for task in state.tasks() if ctx is None or task.agent == ctx.agent.name]
    return render(
        request,
        "home",
        only=ctx,
        groups={kind: _waiting(state, kind, whose, Window(_OF_A_KIND)) for kind in pending.KINDS},
        counts=pending.counts(state.reader, whose, queries.MOST_COUNTED),
        failing=[task for task in tasks if task.is_failing],
        latest=owned(state, queries.latest_actions(state.reader, _LATEST)),
        agent_count=queries.count_agents(state.reader),
    )


@routes.get("/needs/{kind}")
def of_a_kind(
    request: Request, state: TheState, caller: TheCaller, kind: str, window: Paged, agent: str | None = None
) -> Response:
    if kind not in pending.KINDS:
        raise NotFound(f"there is no kind of decision named {kind:.80}")
    whose = state.context(caller, agent, None).agent if agent else None
    return render(request, "needs", kind=kind, page=_waiting(state, kind, whose, window))


@routes.get("/agents")
def every_agent(request: Request, state: TheState, caller: TheCaller, window: Paged) -> Response:
    listed, tasks = queries.list_agents(state.reader, window), state.tasks()
    page = listed.map(lambda row: (ctx := state.context(caller, row.name, None), queries.agent_status(ctx, tasks)))
    return render(request, "agents", page=page)


@routes.get("/tasks")
def every_task(request: Request, state: TheState, window: Paged) -> Response:
    return render(request, "tasks", page=window.within(state.tasks()))


@routes.get("/tasks/{name:path}")
def one_task(request: Request, state: TheState, name: str) -> Response:
    lines = state.daemon().logs(name, lines=_LOG_LINES)
    return render(request, "task", name=name, tasks=[task for task in state.tasks() if task.name == name], lines=lines)


class AgentRequest:
    """A request for one of an agent's pages. With no scope named, its lists have the records of all scopes."""

    def __init__(self, request: Request, state: TheState, caller: TheCaller, agent: str, scope: str = "") -> None:
        self._request, self._caller, self.state = request, caller, state
        self.ctx = state.context(caller, agent, scope or None)

    @property
    def searching(self) -> Context:
        """A search may record its embedder, so it needs the connection that writes."""
        return self.state.context(self._caller, self.ctx.agent.name, self.ctx.scope, writes=True)

    def render(self, template: str, tab: str, **given: Any) -> Response:
        ctx, tasks = self.ctx, [task for task in self.state.tasks() if task.agent == self.ctx.agent.name]
        frame = {"summary": queries.agent_status(ctx, tasks), "scopes": queries.scopes(ctx.store, ctx.agent, _SCOPES)}
        return render(self._request, template, ctx=ctx, tab=tab, tasks=tasks, **frame, **given)


ForAgent = Annotated[AgentRequest, Depends()]


@routes.get("/agents/{agent}")
def overview(asked: ForAgent, window: Paged) -> Response:
    ctx, few = asked.ctx, Window(_FEW)
    return asked.render(
        "agent",
        "",
        lives=queries.list_incarnations(ctx, Window(2 * _FEW, window.cursor)),
        identity=versions.identity(ctx, None),
        handover=versions.current(ctx, ctx.space, versions.HANDOVER, versions.HANDOVER),
        goals=owned_page(asked.state, queries.list_goals(ctx, goal_rules.OPEN, few, all_scopes=True)).items,
        latest=owned_page(asked.state, queries.list_actions(ctx, None, few, all_scopes=True)).items,
        mail=queries.list_messages(ctx, few).items,
        toolsets=trust.coverage(ctx),
    )


@routes.get("/agents/{agent}/timeline")
def timeline(asked: ForAgent, window: Paged, status: str = "") -> Response:
    wanted = choice(status, "status", queries.ACTION_STATUSES) if status else None
    page = owned_page(asked.state, queries.list_actions(asked.ctx, wanted, window, all_scopes=True))
    return asked.render("timeline", "timeline", page=page, status=status, statuses=queries.ACTION_STATUSES)


@routes.get("/agents/{agent}/memory")
def memory(asked: ForAgent, window: Paged, q: str = "", kind: str = "", status: str = "", by: str = "") -> Response:
    """Events are on the timeline, so they are listed here only when asked for, or found by a search.

    A search is by words unless it is `by` meaning, since some memories are nearest in meaning to anything at all.
    """
    ctx, wanted = asked.ctx, choice(status, "status", _MEMORY_STATUSES) if status else None
    kinds = [choice(kind, "kind", queries.MEMORY_KINDS)] if kind else None
    has_meaning = embeddings.is_available()
    by_meaning = bool(by and choice(by, "by", ("meaning",)) and has_meaning)
    if q.strip():
        searching = asked.searching if by_meaning else Context(ctx.store, ctx.agent, ctx.workspace, ctx.role, ctx.scope)
        page = queries.search_memories(searching, q, kinds, wanted, window)
    else:
        listed = kinds or (queries.MEMORY_KINDS if wanted in ("doubt", "pending") else queries.KINDS_BUT_EVENTS)
        page = queries.list_memories(ctx, listed, wanted, window, all_scopes=True)
    choices = {
        "kinds": queries.MEMORY_KINDS,
        "statuses": _MEMORY_STATUSES,
        "has_meaning": has_meaning,
        "by_meaning": by_meaning,
    }
    return asked.render(
        "memory", "memory", page=owned_page(asked.state, page), q=q, kind=kind, status=status, **choices
    )


@routes.get("/agents/{agent}/goals")
def every_goal(asked: ForAgent, window: Paged) -> Response:
    """Open goals come first, however old they are."""
    ended = queries.list_goals(asked.ctx, order.ENDED, window, all_scopes=True)
    by_scope: dict[str | None, list[Entry]] = {}
    if not window.cursor:
        open_ones = queries.list_goals(asked.ctx, goal_rules.OPEN, Window(queries.LARGEST), all_scopes=True)
        for entry in owned(asked.state, open_ones.items):
            by_scope.setdefault(asked.ctx.scope or entry.ctx.scope, []).append(entry)
    return asked.render("goals", "goals", current=by_scope, page=owned_page(asked.state, ended))


@routes.get("/agents/{agent}/checkpoints")
def every_checkpoint(asked: ForAgent, window: Paged) -> Response:
    page = owned_page(asked.state, queries.list_checkpoints(asked.ctx, window, all_scopes=True))
    return asked.render("checkpoints", "checkpoints", page=page)


@routes.get("/agents/{agent}/checkpoints/{id}")
def one_checkpoint(asked: ForAgent, id: str, window: Paged) -> Response:
    ctx = asked.ctx
    row, changed = checkpoints.find(ctx, id), checkpoints.diff(ctx, id, ())
    listed = window.within(changed)
    page = Page(patches.patches(ctx, row.id, listed.items), listed.next)
    return asked.render("checkpoint", "checkpoints", entry=Entry(ctx, row), page=page, changed=changed)


@routes.get("/agents/{agent}/briefing")
def its_briefing(
    asked: ForAgent, budget: Annotated[int, Query(ge=1, le=MOST_TOKENS)] = 2000, about: str = ""
) -> Response:
    shown = briefing.preview(asked.searching if about else asked.ctx, budget, about=about.strip(), with_mail=True)
    return asked.render("briefing", "briefing", briefing=shown, budget=budget, about=about)


@dataclass(frozen=True)
class Node:
    """`relation` is to the node above. With no entry, it is all that can be said."""

    relation: str
    entry: Entry | None
    children: list["Node"]


def _node(state: ServerState, branch: Trail) -> Node:
    """The trail gives the shape. Its notes are left out, since each node shows its own record's evidence."""
    assert branch.id is not None
    lead, _, rest = branch.label.partition(ids.short(branch.id))
    found = owned(state, queries.rows_starting(state.reader, branch.id)) if rest.startswith(" [") else []
    if not found:
        return Node(branch.label, None, [])
    children = [
        _node(state, child) if child.id else Node(child.label, None, [])
        for child in branch.children
        if child.id or (branch.id[0] != "d" and ":" not in child.label)  # such as "used by 12 more"
    ]
    return Node(" ".join(lead.split()[:-1]), found[0], [child for child in children if not _only_repeats(child)])


def _only_repeats(node: Node) -> bool:
    """An action's event states the verdict that the node above it shows."""
    return node.relation == "earned" and node.entry is not None and node.entry.row.kind == "event"


@routes.get("/records/{id}")
def one_record(request: Request, state: TheState, caller: TheCaller, id: str) -> Response:
    if not (found := owned(state, queries.rows_starting(state.reader, id))):
        raise NotFound(f"no record has the id {id:.40}")
    if len(found) > 1:
        raise BadInput(f"{id} starts several ids; give more of it")
    entry, ctx = found[0], found[0].ctx
    if entry.noun == "run":
        return RedirectResponse(f"/runs/{entry.row.id}", 303)
    return AgentRequest(request, state, caller, ctx.agent.name, ctx.scope or "").render(
        "record",
        {"action": "timeline", "memory": "memory", "goal": "goals"}.get(entry.noun, ""),
        entry=entry,
        graph=_node(state, trail.why(ctx, entry.row.id, history=False)),
        printed=queries.printed_by(ctx.store, entry.row.id) if entry.noun == "action" else "",
    )
