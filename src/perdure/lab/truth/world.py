"""A shop in SQLite. The seed fixes every value in it, and every value that its tools will issue."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import apsw

Record = dict[str, Any]

_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE products (id TEXT PRIMARY KEY, stock INT, shortfall INT, bin TEXT);
CREATE TABLE orders (
    id TEXT PRIMARY KEY, status TEXT, address TEXT, zone TEXT, fee INT, paid INT, balance INT, receipt TEXT,
    refunded INT, refundable INT, credit INT, quantity INT, released INT, carrier TEXT, tracking TEXT, postage INT,
    label TEXT
);
CREATE TABLE payments (receipt TEXT, "order" TEXT, amount INT);
CREATE TABLE shipments (code TEXT, "order" TEXT, carrier TEXT, direction TEXT);
CREATE TABLE effects (tool TEXT, target TEXT, value, changed INT);
"""
# What each tool that writes acts on, and the name and type of its one other argument.
TOOLS: dict[str, tuple[str, str, type]] = {
    "charge": ("order", "amount", int),
    "refund": ("order", "amount", int),
    "ship": ("order", "carrier", str),
    "readdress": ("order", "address", str),
    "cancel": ("order", "reason", str),
    "label_return": ("order", "carrier", str),
    "restock": ("product", "quantity", int),
    "notify": ("recipient", "text", str),
}


class Call(NamedTuple):
    tool: str
    target: str
    value: Any = None


class Refused(Exception):
    """The shop did nothing, and says why."""


class World:
    """The ground truth. Agents and policies reach it only through `faults.Tools`."""

    def __init__(self, seed: str, path: str = ":memory:") -> None:
        self._seed, self._path = seed, path
        self.connect()
        self._db.execute(_SCHEMA)
        number = self._number
        self.order, self.product = f"O{number('order', 100, 999)}", f"P{number('product', 10, 99)}"
        paid, refunded = number("paid", 60, 90), number("refunded", 2, 9)
        self._insert("products", self.product, number("stock", 5, 20), number("shortfall", 60, 90), "A1")
        self._insert(
            "orders",
            *(self.order, "open", "7 Mill Lane", "Z1", number("fee", 3, 9), paid, number("balance", 150, 290)),
            *(f"R{number('receipt', 100, 399)}", refunded, paid - refunded, number("credit", 1, 9)),
            *(number("quantity", 3, 9), 0, "Post", f"T{number('tracking', 100, 399)}", number("postage", 3, 9)),
            f"L{number('label', 100, 399)}",
        )

    def connect(self) -> None:
        self._db = apsw.Connection(self._path)

    def close(self) -> None:
        self._db.close()

    def _number(self, name: str, low: int, high: int) -> int:
        return low + int(random.Random(f"{self._seed}/{name}").random() * (high - low + 1))

    def _insert(self, table: str, *values: Any) -> None:
        self._db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)

    def _table(self, target: str) -> str:
        return "products" if target == self.product else "orders"

    def record(self, target: str) -> Record:
        cursor = self._db.execute(f"SELECT * FROM {self._table(target)} WHERE id = ?", (target,))
        for row in cursor:
            record = dict(zip((name for name, _ in cursor.get_description()), row, strict=True))
            cursor.close()
            return record
        raise Refused(f"there is no record {target}")

    def update(self, target: str, changes: Record) -> None:
        columns = ", ".join(f"{name} = ?" for name in changes)
        self._db.execute(f"UPDATE {self._table(target)} SET {columns} WHERE id = ?", (*changes.values(), target))

    def effects(self) -> list[tuple[Any, ...]]:
        """Each call that changed anything, in order."""
        return list(self._db.execute("SELECT tool, target, value FROM effects WHERE changed ORDER BY rowid"))

    def apply(self, call: Call) -> Record:
        """Carry out a tool's call. Returns the fields that it set."""
        acts_on, argument, kind = TOOLS[call.tool]
        if not isinstance(call.value, kind) or (isinstance(call.value, int) and not 0 < call.value < 10**6):
            raise Refused(f"{call.value!r} is no {argument}")
        if acts_on != "recipient" and call.target != getattr(self, acts_on):
            raise Refused(f"there is no {acts_on} {call.target}")
        with self._db:
            before = {} if acts_on == "recipient" else self.record(call.target)
            if changes := self._changes(call, before):
                self.update(call.target, changes)
            self._insert("effects", *call, not before or before | changes != before)
        return changes

    def _changes(self, call: Call, old: Record) -> Record:
        tool, target, value = call
        serial = self._number(tool, 400, 899) + len(self.effects())
        postage = self._number(f"postage/{value}", 11, 39)
        if tool in ("charge", "refund"):
            amount = value if tool == "charge" else -value
            self._insert("payments", f"R{serial}", target, amount)
            changes = {"receipt": f"R{serial}", "refundable": old["refundable"] + amount}
            if tool == "refund":
                return changes | {"refunded": old["refunded"] + value}
            return changes | {"paid": old["paid"] + value, "balance": old["balance"] - value}
        if tool == "ship":
            self._insert("shipments", f"T{serial}", target, value, "out")
            return {"status": "shipped", "carrier": value, "tracking": f"T{serial}", "postage": postage}
        if tool == "label_return":
            self._insert("shipments", f"L{serial}", target, value, "back")
            return {"status": "returning", "label": f"L{serial}", "postage": postage}
        if tool == "readdress":
            return {"address": value, "zone": f"Z{self._number(f'zone/{value}', 2, 9)}", "fee": postage}
        if tool == "cancel":
            return {"status": "cancelled", "credit": old["refundable"], "released": old["quantity"]}
        if tool == "restock":
            return {"stock": old["stock"] + value, "shortfall": old["shortfall"] - value, "bin": f"B{serial}"}
        return {}

    @contextmanager
    def trial(self) -> Iterator[None]:
        """What happens inside is taken back."""
        self._db.execute("SAVEPOINT trial")
        try:
            yield
        finally:
            self._db.execute("ROLLBACK TO trial; RELEASE trial")
