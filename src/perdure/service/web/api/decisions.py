"""What waits for the operator, and their word on it."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Path
from pydantic import Field

from perdure.browser import packets
from perdure.browser.packets import Packet
from perdure.records import Action, Document, Goal, Memory
from perdure.review import pending
from perdure.review.shortfalls import FailedRun
from perdure.service import queries
from perdure.service.queries import Page
from perdure.service.web.api.routing import Body, Duration, Id, Operator, OperatorState, Paged, Routes
from perdure.system import limits
from perdure.system.text import choice

routes = Routes("decisions", "")
Seen = Annotated[
    str | None,
    Field(description="The action's `updated_at` as you saw it. If it has changed since, the answer is 409."),
]


@dataclass(frozen=True, kw_only=True)
class Need:
    """`record` is an action, a memory, a goal, a document, a packet, a question or a run that fell short."""

    kind: str
    agent: str
    scope: str | None
    record: Any


class Denial(Body):
    seen: Seen = None


class Approval(Denial):
    expires_in: Duration = limits.APPROVAL_SECONDS


class Answer(Body):
    value: str
    sensitive: bool = False


@routes.get("/needs")
def count_needs(state: OperatorState) -> dict[str, int]:
    """How many records of each kind wait for the operator, in every agent and scope."""
    return pending.counts(state.reader, None)


@routes.get("/needs/{kind}")
def list_needs(
    state: OperatorState, kind: Annotated[str, Path(json_schema_extra={"enum": [*pending.KINDS]})], window: Paged
) -> Page[Need]:
    """Those of one kind, newest first."""
    choice(kind, "kind", pending.KINDS)

    def need(row: Any) -> Need | None:
        if (ctx := state.owner(row.space)) is None:
            return None
        return Need(kind=kind, agent=ctx.agent.name, scope=ctx.scope, record=queries.public(ctx, row))

    return queries.list_waiting(state.reader, kind, None, window).map(need)


@routes.post("/agents/{agent}/records/{id}/approve")
def approve(ctx: Operator, id: Id, body: Approval | None = None) -> Action | Memory | Document | Goal:
    """Allow one attempt of a blocked action; or admit a pending memory, a proposed goal or an identity."""
    body = body or Approval()
    return pending.decide(ctx, id, approve_for=body.expires_in, seen=body.seen)


@routes.post("/agents/{agent}/records/{id}/deny")
def deny(ctx: Operator, id: Id, body: Denial | None = None) -> Action | Memory | Document | Goal:
    """Refuse a blocked action, a pending memory, a proposed goal or an identity."""
    return pending.decide(ctx, id, approve_for=None, seen=body.seen if body else None)


@routes.post("/agents/{agent}/records/{id}/answer")
def answer(ctx: Operator, id: Id, body: Answer) -> Packet:
    """Answer a question about a fact that a packet lacks. That makes a draft, which needs approval."""
    return packets.answer(ctx, id, body.value, sensitive=body.sensitive, reads_files=False)


@routes.post("/agents/{agent}/records/{id}/dismiss")
def dismiss(ctx: Operator, id: Id) -> FailedRun | Action:
    """Take a run that fell short, or a saga, off the list of what needs you. It can still be resumed."""
    return pending.dismiss(ctx, id)


@routes.post("/agents/{agent}/records/{id}/repin")
def repin(ctx: Operator, id: Id) -> Action | Goal:
    """Accept the pinned files of an action or a goal as they are now."""
    return pending.repin(ctx, id)
