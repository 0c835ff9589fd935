"""Memories."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, Query
from pydantic import Field

from perdure.agent import Agent
from perdure.authority.context import Context
from perdure.checks import permissions
from perdure.checks.file import File
from perdure.errors import Error, NotFound
from perdure.memory import reads, views, writes
from perdure.records import Briefing, Memory, MemoryStatus, Receipt
from perdure.service import queries
from perdure.service.queries import Page
from perdure.service.web.api.routing import Body, Check, Duration, Id, Operator, Paged, Routes, acting
from perdure.service.web.responses import Fault, fault_of
from perdure.system import values

routes = Routes("memories")
Kind = Literal["fact", "observation", "event", "decision", "lesson", "preference", "work"]
Remembering = Annotated[Context, acting("remember")]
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
    check: Check | None = None
    confidence: Annotated[float | None, Field(ge=0, le=1)] = None
    fresh_for: Duration | None = None
    anchor: Annotated[bool, Field(description="Doubt it when the code that it names changes.")] = False
    rebind: Annotated[bool, Field(description="Bind its key to another check. The operator's.")] = False


class Claim(Statement):
    quote: Annotated[str | None, Field(description="Words from a user's turn, which make it `stated`.")] = None
    source: Annotated[Literal["agent", "import", "external"] | None, Field(description="It can only be lowered.")] = (
        None
    )


class Claims(Body):
    items: Annotated[list[Claim], Field(max_length=queries.LARGEST)]


class Chat(Body):
    messages: Annotated[list[dict[str, Any]], Field(description='Like {"role": "user", "content": "Hello"}.')]
    thread: str = "chat"
    start: Annotated[int | None, Field(ge=0, description="The first message's position in the thread.")] = None


class Work(Body):
    path: Annotated[str, Field(description="In the workspace, on the server's host.")]
    text: str | None = None
    key: str | None = None
    because: list[str] = []
    meta: dict[str, Any] | None = None


class Proof(Body):
    check: Check


class Rechecking(Body):
    commands: Annotated[bool, Field(description="Also the checks that run code.")] = False


@dataclass(frozen=True)
class Admitted:
    """A claim's memory, or the error that refused it."""

    memory: Memory | None
    error: Fault | None


@dataclass(frozen=True)
class Batch:
    items: list[Admitted]


@dataclass(frozen=True)
class Affected:
    """The first 200 of the memories that a call stored, changed or cast doubt on, and how many there are."""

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
def remember(ctx: Remembering, body: Claim) -> Memory:
    """Store the agent's own claim: `verified` if its check holds, `refuted` if it fails, else `unverified`."""
    return Agent(ctx).remember(**body.given())


@routes.post("/claims")
def remember_many(ctx: Remembering, body: Claims) -> Batch:
    """Store many claims in few commits. One that is refused does not stop the others."""
    results = Agent(ctx).remember_many([item.given() for item in body.items])
    return Batch([Admitted(None, fault_of(one)) if isinstance(one, Error) else Admitted(one, None) for one in results])


@routes.post("/turns")
def add_messages(ctx: Remembering, body: Chat) -> Affected:
    """Store a chat's turns. A resent chat adds nothing. Only with the operator's token is a turn the user's word."""
    return _affected(Agent(ctx).add_messages(**body.given()))


@routes.post("/made")
def made(ctx: Remembering, body: Work) -> Memory:
    """Record a file that the agent made, by its path and hash."""
    permissions.admit(ctx, [File(body.path)])  # first, or the error would tell whether a forbidden file exists
    return Agent(ctx).made(**body.given())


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


@routes.get("/facts")
def list_facts(ctx: Recalling, window: Paged, prefix: str = "") -> Page[Memory]:
    """The live memory for each key that starts with `prefix`, in the order of the keys."""
    return window.within(Agent(ctx).keyed(prefix))


@routes.post("/recheck")
def recheck_all(ctx: Annotated[Context, acting("recheck")], body: Rechecking | None = None) -> Affected:
    """Run the live facts' probes again. Returns what changed."""
    return _affected(Agent(ctx).recheck(commands=bool(body and body.commands)))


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


@routes.post("/memories/{id}/verify")
def verify(ctx: Remembering, id: Id, body: Proof) -> Memory:
    """Give an `unverified` memory a check: it is `verified` if that holds, and `refuted` if it fails."""
    return Agent(ctx).verify(id, body.check)


@routes.post("/memories/{id}/retract")
def retract(ctx: Annotated[Context, acting("retract")], id: Id) -> Affected:
    """Make it `refuted`. Returns what is in doubt because of that. An agent can retract only its own claims."""
    return _affected(Agent(ctx).retract(id))


@routes.post("/memories/{id}/confirm")
def confirm(ctx: Operator, id: Id) -> Memory:
    """Say that a memory in doubt is still true. It becomes the operator's word, and rests on nothing."""
    return writes.confirm(ctx, id)
