"""Agents: their status, their briefing, their inbox and their journal."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from perdure.agent import Agent
from perdure.authority.context import Context, create_agent, valid_name
from perdure.briefing import wake as briefing
from perdure.documents import inbox
from perdure.records import Briefing, Document, Event, Incarnation, Message, Trail
from perdure.review import trail
from perdure.service import queries
from perdure.service.queries import AgentStatus, Page
from perdure.service.web.api.routing import (
    AnyCaller,
    Body,
    Id,
    OperatorState,
    Paged,
    Routes,
    TheCaller,
    TheState,
    acting,
)

routes = Routes("agents", "/agents")
MOST_TOKENS = 100_000


class NewAgent(Body):
    name: str


class Waking(Body):
    budget: Annotated[int, Field(ge=1, le=MOST_TOKENS)] = 2000
    about: str | None = None
    recheck_for: Annotated[float, Field(ge=0, le=60, description="Seconds.")] = 1


class Handover(Body):
    note: str
    next: list[str] = []


class Letter(Body):
    text: str
    to: Annotated[str | None, Field(description="Another agent's name. It arrives as `external`.")] = None


@routes.get("")
def list_agents(state: TheState, caller: TheCaller, window: Paged) -> Page[AgentStatus]:
    """Agents, by name. An agent's token lists only its own."""
    page = Page([caller.agent], None) if caller.agent else queries.list_agents(state.reader, window)
    tasks = state.tasks()
    return page.map(lambda row: queries.agent_status(state.context(caller, row.name, None), tasks))


@routes.post("")
def add_agent(state: OperatorState, caller: TheCaller, body: NewAgent) -> AgentStatus:
    """Create an agent. One that has the name already is left as it is."""
    agent = create_agent(state.writer, valid_name(body.name, "the agent's name"))
    return queries.agent_status(state.context(caller, agent.name, None), state.tasks())


@routes.get("/{agent}")
def get_agent(ctx: AnyCaller, state: TheState) -> AgentStatus:
    """Whether it is at work, when it last was, and what waits for the operator."""
    return queries.agent_status(ctx, state.tasks())


@routes.get("/{agent}/incarnations")
def list_incarnations(ctx: AnyCaller, window: Paged) -> Page[Incarnation]:
    """Its lives, newest first."""
    return queries.list_incarnations(ctx, window)


@routes.get("/{agent}/briefing")
def preview_briefing(
    ctx: Annotated[Context, acting("wake")],
    budget: Annotated[int, Query(ge=1, le=MOST_TOKENS)] = 2000,
    about: str | None = None,
) -> Briefing:
    """The briefing as the records stand. Nothing is settled, stored or delivered."""
    return briefing.preview(ctx, budget, about=about, with_mail=True)


@routes.post("/{agent}/wake")
def wake(ctx: Annotated[Context, acting("wake")], body: Waking | None = None) -> Briefing:
    """Settle what was interrupted, recheck facts, deliver messages, and return the briefing."""
    return Agent(ctx).wake(**(body or Waking()).given())


@routes.post("/{agent}/sleep")
def sleep(ctx: Annotated[Context, acting("sleep")], body: Handover) -> Document:
    """Leave the handover for the next wake."""
    return Agent(ctx).sleep(body.note, next=body.next)


@routes.get("/{agent}/messages")
def list_messages(ctx: AnyCaller, window: Paged) -> Page[Message]:
    """Its inbox, newest first. Listing delivers none."""
    return queries.list_messages(ctx, window).map(inbox.public)


@routes.post("/{agent}/messages")
def send_message(ctx: Annotated[Context, acting("send")], body: Letter) -> Message:
    """Put a message in this agent's inbox, or with `to` in another's. Only the operator's has the source `user`."""
    return Agent(ctx).send(body.text, to=body.to)


@routes.get("/{agent}/log")
def list_events(ctx: AnyCaller, window: Paged) -> Page[Event]:
    """Its journal, newest first."""
    return queries.list_events(ctx, window)


@routes.get("/{agent}/records/{id}/why")
def why(ctx: Annotated[Context, acting("why")], id: Id) -> Trail:
    """The trail from a memory, an action or a goal down to its evidence."""
    return trail.why(ctx, id)
