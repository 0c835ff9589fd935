"""Memories."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, Query
from pydantic import Field

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.errors import NotFound
from perdure.memory import reads, views, writes
from perdure.records import Briefing, Memory, MemoryStatus, Receipt
from perdure.service import queries
from perdure.service.queries import Page
from perdure.service.web.api.routing import Body, Check, Duration, Id, Operator, Paged, Routes, acting
from perdure.system import values

routes = Routes("memories")
Kind = Literal["fact", "observation", "event", "decision", "lesson", "preference", "work"]
Recalling = Annotated[Context, acting("recall")]
AsOf = Annotated[str | None, Query(description="An ISO 8601 time, for what was believed then.")]


async def _narrowing(
    as_of: AsOf = None,
    where: Annotated[str | None, Query(description='Conditions on `meta` as JSON, like {"team": "ops"}.')] = None,
    thread: str | None = None,
    since: Annotated[str | None, Query(description="An ISO 8601 time, or an age like 7d.")] = None,
    until: Annotated[str | None, Query(description="An ISO 8601 time, or an age like 7d.")] = None,
) -> dict[str, Any]:
    conditions = None if where is None else values.table(where, "`where`")
    return {"as_of": as_of, "where": conditions, "thread": thread, "since": since, "until": until}


Narrowing = Annotated[dict[str, Any], Depends(_narrowing)]


class Statement(Body):
    text: str
    kind: Kind = "fact"
    key: str | None = None
    value: Any = None
    because: list[str] = []
    occurred: str | None = None
    thread: str | None = None
    speaker: str | None = None
    meta: dict[str, Any] | None = None
    expires: Annotated[float | str | None, Field(description="An ISO 8601 time, or a duration like 7d.")] = None


class Claim(Statement):
    check: Check | None = None
    quote: Annotated[str | None, Field(description="Words from a user's turn, which make it `stated`.")] = None
    source: Annotated[Literal["agent", "import", "external"] | None, Field(description="It can only be lowered.")] = (
        None
    )
    confidence: Annotated[float | None, Field(ge=0, le=1)] = None
    fresh_for: Duration | None = None


@dataclass(frozen=True)
class Affected:
    """The first 200 of the memories that a call changed or cast doubt on, and how many there are."""

    items: list[Memory]
    total: int


def _affected(found: list[Memory]) -> Affected:
    return Affected(found[: queries.LARGEST], len(found))


@routes.get("/memories")
def list_memories(
    ctx: Recalling,
    window: Paged,
    filters: Narrowing,
    kind: Kind | None = None,
    status: MemoryStatus | Literal["doubt"] | None = None,
) -> Page[Memory]:
    """Memories, newest first: the live ones, those with a status, or those in `doubt`."""
    page = queries.list_memories(ctx, [kind] if kind else queries.MEMORY_KINDS, status, window, **filters)
    return page.map(lambda row: views.public(ctx, row))


@routes.post("/memories")
def remember(ctx: Annotated[Context, acting("remember")], body: Claim) -> Memory:
    """Store the agent's own claim: `verified` if its check holds, `refuted` if it fails, else `unverified`."""
    return Agent(ctx).remember(**body.given())


@routes.post("/tell")
def tell(ctx: Operator, body: Statement) -> Memory:
    """Store the operator's word, as `stated`."""
    return Agent(ctx).tell(**body.given())


@routes.get("/recall")
def recall(
    ctx: Recalling,
    query: str,
    window: Paged,
    filters: Narrowing,
    kind: Kind | None = None,
    status: MemoryStatus | None = None,
    min_score: Annotated[float, Query(ge=0, le=1)] = 0,
    rerank: bool = False,
    recheck: bool = False,
) -> Page[Memory]:
    """Memories that answer a query, best first, as far as the best 1,000."""
    allowed = reads.filter_of(ctx, kind=kind, status=status, **filters)
    found = reads.search(ctx, query, allowed, window.ranked, min_score=min_score, rerank=rerank, recheck=recheck)
    return window.within(found)


@routes.get("/profile")
def profile(ctx: Recalling, budget: Annotated[int, Query(ge=1, le=100_000)] = 2000) -> Briefing:
    """What is known now in the scope, by key."""
    return Agent(ctx).profile(budget=budget)


@routes.get("/fact")
def get_fact(ctx: Recalling, key: str, as_of: AsOf = None, recheck: bool = False) -> Memory:
    """The live memory for a key."""
    if (memory := Agent(ctx).get(key, as_of=as_of, recheck=recheck)) is None:
        raise NotFound(f"no live memory has the key {key:.80}")
    return memory


@routes.get("/memories/{id}")
def get_memory(ctx: Recalling, id: Id) -> Memory:
    """One memory, whatever its status."""
    return Agent(ctx).memory(id)


@routes.delete("/memories/{id}")
def forget(ctx: Operator, id: Id) -> Receipt:
    """Erase a memory from every file of the store."""
    return Agent(ctx).forget(id)


@routes.post("/memories/{id}/recheck")
def recheck(ctx: Annotated[Context, acting("recheck")], id: Id) -> Affected:
    """Run its probe again. Returns what changed."""
    return _affected(Agent(ctx).recheck(id))


@routes.post("/memories/{id}/retract")
def retract(ctx: Annotated[Context, acting("retract")], id: Id) -> Affected:
    """Make it `refuted`. Returns what is in doubt because of that. An agent can retract only its own claims."""
    return _affected(Agent(ctx).retract(id))


@routes.post("/memories/{id}/confirm")
def confirm(ctx: Operator, id: Id) -> Memory:
    """Say that a memory in doubt is still true. It becomes the operator's word, and rests on nothing."""
    return writes.confirm(ctx, id)
