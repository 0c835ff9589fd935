"""Goals."""

from typing import Annotated

from pydantic import Field

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.goals import proposals
from perdure.goals import rules as goal_rules
from perdure.records import Goal, GoalStatus
from perdure.service import queries
from perdure.service.queries import Page
from perdure.service.web.api.routing import Body, Check, Id, Operator, Paged, Routes, acting

routes = Routes("goals")
Seeing = Annotated[Context, acting("goals")]


class Aim(Body):
    text: str
    done: list[Check]
    premise: list[Check] = []
    because: list[str] = []
    priority: Annotated[int, Field(ge=1, le=100)] = 1
    keep: Annotated[bool | None, Field(description="Judge it even when done. Default: if it holds now.")] = None


class Proposal(Body):
    text: str
    done: list[Check]
    anomaly: Annotated[str, Field(description="The id of a fact that drifted, or of a failure that repeats.")]
    priority: Annotated[int, Field(ge=1, le=5)] = 1


class Reason(Body):
    reason: str


@routes.get("/goals")
def list_goals(ctx: Seeing, window: Paged, status: GoalStatus | None = None) -> Page[Goal]:
    """Goals, newest first, as they were last judged."""
    page = queries.list_goals(ctx, [status] if status else goal_rules.STATUSES, window)
    return page.map(lambda row: goal_rules.public(ctx, row))


@routes.post("/goals")
def set_goal(ctx: Operator, body: Aim) -> Goal:
    """Set a goal, which only its checks can call done."""
    return Agent(ctx).goal(**body.given())


@routes.post("/goals/propose")
def propose_goal(ctx: Annotated[Context, acting("remember")], body: Proposal) -> Goal:
    """With an agent's token, propose a goal. It comes back active, waiting for approval, or abandoned."""
    if ctx.policy is None:
        raise BadInput("only an agent proposes a goal; the operator sets one, with POST to goals")
    return proposals.propose(ctx, body.text, body.done, body.anomaly, body.priority)


@routes.post("/goals/check")
def check_goals(ctx: Seeing, window: Paged) -> Page[Goal]:
    """Run the checks of the open goals, then list the goals."""
    goal_rules.review(ctx)
    listed: Page[Goal] = list_goals(ctx, window)
    return listed


@routes.post("/goals/{id}/abandon")
def abandon(ctx: Operator, id: Id, body: Reason) -> Goal:
    """Give a goal up."""
    return Agent(ctx).abandon(id, body.reason)
