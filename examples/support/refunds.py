"""The part to copy: an async agent that refunds returned orders. It can be killed at any moment, and run again."""

import asyncio
import json
import sqlite3
import sys
from contextlib import closing
from typing import Any, NamedTuple
from urllib.request import urlopen

import perdure
from perdure import checks

AT_ONCE = 8


class Order(NamedTuple):
    id: int
    customer: str
    address: str
    cents: int


def orders() -> list[Order]:
    with closing(sqlite3.connect("orders.db")) as db:
        return [Order(*row) for row in db.execute("select id, customer, address, cents from orders")]


def note_refund(order: Order, refund_id: str) -> None:
    with closing(sqlite3.connect("orders.db", timeout=60)) as db, db:
        db.execute("update orders set refund = ? where id = ?", (refund_id, order.id))


async def request(url: str, **body: object) -> Any:
    """A POST if there is a body. Any async HTTP client would do."""

    def call() -> Any:
        with urlopen(url, json.dumps(body).encode() if body else None, timeout=60) as reply:
            return json.load(reply)

    return await asyncio.to_thread(call)


async def refund(agent: perdure.AsyncAgent, service: str, order: Order) -> None:
    customer = agent.scoped(order.customer)
    paid = await customer.act(
        f"Refund {order.cents} cents to {order.customer}",
        lambda: request(f"{service}/refunds", order=order.id, customer=order.customer, cents=order.cents),
        key=f"refund-{order.customer}-{order.id}",
        # The service picks the id, so the check takes it from the result.
        expect=checks.Http(f"{service}/refunds/{{result.id}}", contains={"order": order.id}),
    )
    if not paid or paid.result is None:  # not known to have happened; or it did, and the customer was since erased
        return
    await customer.remember(f"Lives at {order.address}", key="address")
    refund_id = paid.result["id"]
    noted = await customer.act(
        f"Note the refund on order {order.id}",
        lambda: note_refund(order, refund_id),
        key=f"note-{order.id}",
        expect=checks.Sql(
            "orders.db", query="select refund from orders where id = ?", params=[order.id], equals=refund_id
        ),
    )
    if noted:
        # No check can read a mail back, so one that is interrupted stays `unknown` and is never sent again unasked.
        await customer.act(
            f"Mail {order.customer} at {order.address}",
            lambda: request(f"{service}/mail", to=order.customer, text=f"Your refund is {refund_id}"),
            key=f"mail-{order.id}",
            expect=[],
        )


async def reconcile(agent: perdure.AsyncAgent, service: str) -> None:
    """A kill can lose a refund's id. The service's statement has it, and the refund's own check then decides."""
    unknown = await agent.actions("unknown", all_scopes=True)
    refunds = await request(f"{service}/statement")
    statement = {f"refund-{one['customer']}-{one['order']}": one for one in refunds}
    for action in unknown:
        if action.scope and action.key in statement:
            await agent.scoped(action.scope).settle(action, statement[action.key])
        elif action.scope and action.key and action.key.startswith("refund-"):
            # Only sound if the statement is complete: no request of the killed process may still be on its way.
            await agent.scoped(action.scope).resolve(action, happened=False)


async def main(service: str, only: list[str]) -> None:
    waiting = (order for order in orders() if not only or order.customer in only)
    async with perdure.open("support", store=".perdure", embedder=None).aio as agent:

        async def work() -> None:
            for order in waiting:
                await refund(agent, service, order)

        await reconcile(agent, service)
        await asyncio.gather(*(work() for _ in range(AT_ONCE)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], only=sys.argv[2:]))
