"""Messages to an agent, from its operator or from another agent. Each is delivered once."""

from __future__ import annotations

from collections.abc import Iterable

from perdure.authority.context import Context, valid_name
from perdure.errors import NotFound
from perdure.records import Message, copied
from perdure.store.tables import agents, messages
from perdure.store.tables.messages import MessageRow
from perdure.system import clock, ids, limits, secrets
from perdure.system.text import required


def public(row: MessageRow) -> Message:
    delivered_at = clock.maybe_moment(row.delivered_at)
    return copied(Message, row, created_at=clock.moment(row.created_at), delivered_at=delivered_at)


def send(ctx: Context, text: str, to: str | None) -> Message:
    """A message stays within its scope: it waits for the recipient in the scope that it was sent from."""
    secrets.refuse(required(text, "the message", limits.MESSAGE_CHARS), "the message")
    recipient = ctx.agent if to is None else agents.find(ctx.store, valid_name(to, "the recipient's name"))
    if recipient is None:
        raise NotFound(f"this store has no agent named {to}")
    ctx.require_unfenced()
    theirs = Context(ctx.store, recipient, ctx.workspace, ctx.role, ctx.scope)
    from_operator = to is None and ctx.role == "operator"
    row = MessageRow(
        id=ids.random("n"),
        space=theirs.space,
        sender=None if from_operator else ctx.agent.name,
        source="user" if from_operator else "external",
        text=text,
        created_at=clock.now(),
    )
    with theirs.store.transaction():
        messages.TABLE.save(theirs.store, row)
        theirs.journal("message.received", row.id, text=text[:200], sender=row.sender)
    return public(row)


def deliver(ctx: Context, rows: Iterable[MessageRow]) -> None:
    for row in rows:
        row.delivered_at = clock.now()
        messages.TABLE.save(ctx.store, row, "delivered_at")
        ctx.journal("message.delivered", row.id)


def read(ctx: Context, *, history: bool) -> list[Message]:
    if history:
        return [public(row) for row in messages.every(ctx.store, ctx.space)]
    with ctx.store.transaction():
        deliver(ctx, rows := messages.waiting(ctx.store, ctx.space))
    return [public(row) for row in rows]
