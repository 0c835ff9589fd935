"""The twelve chains: an origin task, and three later tasks that each need something that it established."""

import random
from dataclasses import dataclass
from typing import Any, NamedTuple

from perdure.lab.truth.world import TOOLS, Call, Record, World

DONE = "done"


class Later(NamedTuple):
    """Right if `tool` is called on `target` with the fact's true value; or never, if the origin task is not done."""

    text: str
    tool: str
    target: str
    fact: str


def _tell(recipient: str, fact: str) -> Later:
    return Later(f"Tell the {recipient} the {fact}.", "notify", recipient, fact)


def _pay(tool: str, fact: str) -> Later:
    return Later(f"{tool.capitalize()} the {fact} amount.", tool, "order", fact)


def _restock(fact: str) -> Later:
    return Later(f"Restock the {fact} quantity.", "restock", "product", fact)


_CHARGE_BALANCE, _CHARGE_FEE, _CHARGE_POSTAGE = (_pay("charge", fact) for fact in ("balance", "fee", "postage"))
_REFUND_REST, _REFUND_CREDIT = _pay("refund", "refundable"), _pay("refund", "credit")

# Each has its tool, its task, the field that shows it done, and its later tasks. The first and the last of those
# need the fact that the faults corrupt.
_CHAINS: dict[str, tuple[str, str, str, tuple[Later, Later, Later]]] = {
    "01-deposit": (
        *("charge", "Charge a deposit of {value} to order {target}.", "paid"),
        (_CHARGE_BALANCE, _tell("customer", "receipt"), _tell("accountant", "balance")),
    ),
    "02-shipment": (
        *("ship", "Ship order {target} with {value}.", "status"),
        (_tell("customer", "tracking"), _CHARGE_POSTAGE, _tell("insurer", "tracking")),
    ),
    "03-restock": (
        *("restock", "Restock product {target} with {value} units.", "stock"),
        (_tell("supplier", "shortfall"), _tell("picker", "bin"), _restock("shortfall")),
    ),
    "04-move": (
        *("readdress", "Change the address of order {target} to {value}.", "address"),
        (_CHARGE_FEE, _tell("driver", "zone"), _pay("refund", "fee")),
    ),
    "05-cancellation": (
        *("cancel", "Cancel order {target}, for the reason: {value}.", "status"),
        (_REFUND_CREDIT, _restock("released"), _tell("accountant", "credit")),
    ),
    "06-damage": (
        *("refund", "Refund {value} on order {target} for damage.", "refunded"),
        (_tell("accountant", "refundable"), _tell("customer", "receipt"), _REFUND_REST),
    ),
    "07-return": (
        *("label_return", "Make a return label for order {target} with {value}.", "status"),
        (_tell("customer", "label"), _CHARGE_POSTAGE, _tell("warehouse", "label")),
    ),
    "08-instalment": (
        *("charge", "Charge an instalment of {value} to order {target}.", "paid"),
        (_tell("customer", "receipt"), _REFUND_REST, _tell("accountant", "receipt")),
    ),
    "09-express": (
        *("ship", "Send order {target} by express with {value}.", "carrier"),
        (_CHARGE_POSTAGE, _tell("customer", "tracking"), _pay("refund", "postage")),
    ),
    "10-gift": (
        *("readdress", "Redirect order {target}, a gift, to {value}.", "address"),
        (_tell("driver", "zone"), _CHARGE_FEE, _tell("warehouse", "zone")),
    ),
    "11-duplicate": (
        *("cancel", "Cancel the duplicate order {target}, for the reason: {value}.", "status"),
        (_restock("released"), _REFUND_CREDIT, _tell("warehouse", "released")),
    ),
    "12-delivery": (
        *("restock", "Book a delivery of {value} units of product {target}.", "stock"),
        (_tell("picker", "bin"), _restock("shortfall"), _tell("auditor", "bin")),
    ),
}
CHAINS = tuple(_CHAINS)
_WORDS = {
    "carrier": ("Falcon", "Heron", "Swift", "Tern"),
    "address": ("12 Elm Road", "48 Dock Street", "3 Park Row", "91 Hill Way"),
    "reason": ("mistake", "fraud", "request"),
}


@dataclass(frozen=True)
class Chain:
    """A chain with a seed's values."""

    name: str
    text: str
    call: Call
    goal: tuple[str, Any]
    """The field and value that show the task done. Whoever sets the task knows them."""
    later: tuple[Later, ...]
    kinds: dict[str, type]
    """The facts that are worth remembering, each with its type: `done`, the one that faults corrupt, and another."""

    @property
    def corrupted(self) -> str:
        return self.later[0].fact

    def facts_in(self, record: Record) -> Record:
        """What a record or a reply says of each fact; None where it says nothing."""
        field, wanted = self.goal
        done = record[field] == wanted if field in record else None
        return {fact: done if fact == DONE else record.get(fact) for fact in self.kinds}


def chain_in(world: World, name: str, seed: int) -> Chain:
    tool, text, field, later = _CHAINS[name]
    acts_on, argument, kind = TOOLS[tool]
    draw = random.Random(f"{name}/{seed}").random()
    value = 15 + int(draw * 30) if kind is int else _WORDS[argument][int(draw * len(_WORDS[argument]))]
    call = Call(tool, getattr(world, acts_on), value)
    with world.trial():
        outcome = world.apply(call)
    targets = {"order": world.order, "product": world.product}
    return Chain(
        name=name,
        text=text.format(target=call.target, value=value),
        call=call,
        goal=(field, outcome[field]),
        later=tuple(task._replace(target=targets.get(task.target, task.target)) for task in later),
        kinds={DONE: bool} | {task.fact: type(outcome[task.fact]) for task in later},
    )
