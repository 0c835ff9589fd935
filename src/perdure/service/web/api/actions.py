"""Actions. The server runs checks, and never a tool: the caller makes the attempt, between `intend` and `settle`."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from perdure.actions import decisions, recovery, views
from perdure.actions.request import Options
from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.records import Action, ActionStatus
from perdure.service import queries
from perdure.service.queries import Page
from perdure.service.web.api.decisions import Seen
from perdure.service.web.api.routing import AnyCaller, Body, Check, Duration, Id, Operator, Paged, Routes, acting
from perdure.system import limits

routes = Routes("actions")
# Not a part of the path, where a slash or two dots in it would be taken for something else.
Key = Annotated[str, Query(min_length=1, description="The key that the action was given.")]


class Intent(Body):
    intent: str
    expect: list[Check]
    key: str | None = None
    deadline: Duration = 3600
    because: list[str] = []
    repeatable: bool = False
    at_most_once: bool = False
    ensure: bool = False
    must_change: bool = False
    approve: bool = False
    in_flight: Duration = limits.IN_FLIGHT_SECONDS
    wait: Annotated[float, Field(ge=0, le=60, description="Seconds to wait for another caller with this key.")] = 10

    def options(self) -> Options:
        return Options(
            because=self.because,
            repeatable=self.repeatable,
            at_most_once=self.at_most_once,
            ensure=self.ensure,
            must_change=self.must_change,
            approve=self.approve,
            wait=self.wait,
            in_flight=self.in_flight,
        )


class Report(Body):
    result: Any = None
    error: Annotated[str | None, Field(description="The failure, if the attempt reported one.")] = None
    final: Annotated[bool, Field(description="If false, the action stays running unless its effect has landed.")] = True


class KeyedReport(Report):
    key: str


class Resolution(Body):
    happened: bool
    seen: Seen = None


@routes.get("/actions")
def list_actions(ctx: AnyCaller, window: Paged, status: ActionStatus | None = None) -> Page[Action]:
    """Actions, the last changed first. Listing settles none."""
    return queries.list_actions(ctx, status, window).map(lambda row: views.public(ctx, row))


@routes.post("/actions")
def intend(ctx: Annotated[Context, acting("intend")], body: Intent) -> Action:
    """Record an intent and its baseline. Make the attempt only if it comes back `running` and not `replayed`."""
    return Agent(ctx).intend(body.intent, expect=body.expect, key=body.key, deadline=body.deadline, **body.options())


@routes.get("/actions/by-key")
def get_action_by_key(ctx: AnyCaller, key: Key) -> Action:
    """The action that has this key."""
    return views.public(ctx, decisions.find(ctx, None, key, ctx.spaces))


@routes.post("/actions/settle")
def settle_by_key(ctx: Annotated[Context, acting("settle")], body: KeyedReport) -> Action:
    """As `settle`, for a caller that knows only the key."""
    return Agent(ctx).settle(**body.given())


@routes.post("/actions/webhook")
def webhook(ctx: Annotated[Context, acting("settle")], key: Key) -> Action:
    """For a service's own callback. Its body is ignored: the action is verified if its checks show that it landed."""
    return Agent(ctx).settle(key=key, final=False)


@routes.get("/actions/{id}")
def get_action(ctx: AnyCaller, id: Id) -> Action:
    """One action."""
    return views.public(ctx, queries.find_action(ctx.store, id, ctx.spaces))


@routes.post("/actions/{id}/settle")
def settle(ctx: Annotated[Context, acting("settle")], id: Id, body: Report | None = None) -> Action:
    """Run an intended action's checks, and commit the verdict that they give."""
    return Agent(ctx).settle(id, **(body or Report()).given())


@routes.post("/actions/{id}/look")
def look_again(ctx: Operator, id: Id) -> Action:
    """Read the checks of an unknown or an interrupted action once more. It is never attempted."""
    action = get_action(ctx, id)
    if action.status != "running":
        return decisions.look_again(ctx, action)
    recovery.settle_if_orphaned(ctx, action.id)
    return views.public(ctx, queries.find_action(ctx.store, action.id, ctx.spaces))


@routes.post("/actions/{id}/resolve")
def resolve(ctx: Operator, id: Id, body: Resolution) -> Action:
    """The operator's word on whether it happened. If it did not, its key can run again."""
    return decisions.resolve(ctx, id, body.happened, seen=body.seen)
