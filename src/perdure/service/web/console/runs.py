"""The console's pages of runs: an agent's list, one run's account with its charts, and one round with its diff."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from perdure.checkpoints import patches
from perdure.errors import NotFound
from perdure.review import account
from perdure.review.account import Account
from perdure.service import queries
from perdure.service.queries import Page
from perdure.service.web.api.routing import Paged, TheCaller, TheState
from perdure.service.web.console.pages import AgentRequest, Entry, ForAgent, owned

routes = APIRouter()
_WIDTH, _HEIGHT = 400, 120
_MOST_POINTS = 500


class Chart(NamedTuple):
    """A line that steps up with each round, over the time that the run has worked."""

    title: str
    top: str
    end: str
    last: str
    line: str  # an SVG path
    setbacks: list[float]  # where rounds were taken back


def _chart(run: Account, title: str, levels: Sequence[float], top: float, label: Callable[[float], str]) -> Chart:
    """`levels` has the start, and then one for each round."""
    span, elapsed = sum(one.seconds for one in run.rounds) or 1, 0.0
    heights = [round(_HEIGHT * (1 - level / (top or 1)), 1) for level in levels]
    steps, setbacks = [], []
    for one, height in zip(run.rounds, heights[1:], strict=True):
        elapsed += one.seconds
        steps.append(f"H{_WIDTH * elapsed / span:.1f}V{height}")
        setbacks += [round(_WIDTH * elapsed / span, 1)] * (one.status == "taken_back")
    shown = steps[::-1][:: len(steps) // _MOST_POINTS + 1][::-1]
    return Chart(title, label(top), account.took(span), label(levels[-1]), f"M0 {heights[0]}{''.join(shown)}", setbacks)


def charts(run: Account) -> list[Chart]:
    """An item that is done now counts from its last round."""
    if not run.rounds:
        return []
    done = {item.name for item in run.items if item.status == "done"}
    ends = {one.item: place for place, one in enumerate(run.rounds) if one.item in done}
    finished, costs, places = [float(len(done) - len(ends))], [0.0], {*ends.values()}
    for place, one in enumerate(run.rounds):
        finished.append(finished[-1] + (place in places))
        costs.append(costs[-1] + (one.cost or 0))
    found = [_chart(run, "Items done", finished, len(run.items), "{:,.0f}".format)] if run.items else []
    return found + ([_chart(run, "Cost", costs, costs[-1], account.dollars)] if run.cost else [])


def _account(request: Request, state: TheState, caller: TheCaller, id: str) -> tuple[AgentRequest, Entry, Account]:
    if len(found := owned(state, queries.runs_starting(state.reader, id, None))) != 1:
        raise NotFound(f"no one run has the id {id:.40}")
    ctx = found[0].ctx
    return (
        AgentRequest(request, state, caller, ctx.agent.name, ctx.scope or ""),
        found[0],
        account.of(ctx, found[0].row),
    )


@routes.get("/agents/{agent}/runs")
def every_run(asked: ForAgent, window: Paged) -> Response:
    listed = queries.list_runs(asked.ctx, window)
    rows = [(run, goal) for run in listed.items if (goal := queries.get_goal(asked.ctx.store, run.goal))]
    page = Page([(run, goal, *account.standing(asked.ctx, run, goal)) for run, goal in rows], listed.next)
    return asked.render("runs", "runs", page=page)


@routes.get("/runs/{id}")
def one_run(request: Request, state: TheState, caller: TheCaller, id: str, window: Paged) -> Response:
    asked, entry, run = _account(request, state, caller, id)
    return asked.render("run", "runs", entry=entry, run=run, charts=charts(run), page=window.within(run.rounds))


@routes.get("/runs/{id}/rounds/{number}")
def one_round(request: Request, state: TheState, caller: TheCaller, id: str, number: int) -> Response:
    asked, _, run = _account(request, state, caller, id)
    if (found := next((one for one in run.rounds if one.number == number), None)) is None:
        raise NotFound(f"this run has no round {number} that has ended")
    try:
        has_both = found.before and found.after
        shown = patches.patches(asked.ctx, str(found.before), found.changed, until=found.after) if has_both else []
    except NotFound:  # pruned
        shown = []
    return asked.render("round", "runs", run=run, round=found, patches=shown)
