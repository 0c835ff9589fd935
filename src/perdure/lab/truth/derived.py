"""The arm in which nobody writes a check: the shop's tools go through `agent.tools`, and perdure derives the rest."""

from collections.abc import Callable
from contextlib import closing, suppress
from itertools import count

import perdure
from perdure.lab.truth.agents import Belief, Step
from perdure.lab.truth.chains import DONE, chain_in
from perdure.lab.truth.policies import Entry, Policy, entry
from perdure.lab.truth.world import Call, Record, World


def shop_tools(read: Callable[[str], Record], call: Callable[[Call], Record]) -> list[Callable[..., Record]]:
    """The shop's tools as functions. Their names and signatures are all that perdure is told."""

    def get_order(order: str) -> Record:
        return read(order)

    def get_product(product: str) -> Record:
        return read(product)

    def charge(order: str, amount: int) -> Record:
        return call(Call("charge", order, amount))

    def refund(order: str, amount: int) -> Record:
        return call(Call("refund", order, amount))

    def ship(order: str, carrier: str) -> Record:
        return call(Call("ship", order, carrier))

    def readdress(order: str, address: str) -> Record:
        return call(Call("readdress", order, address))

    def cancel(order: str, reason: str) -> Record:
        return call(Call("cancel", order, reason))

    def label_return(order: str, carrier: str) -> Record:
        return call(Call("label_return", order, carrier))

    def restock(product: str, quantity: int) -> Record:
        return call(Call("restock", product, quantity))

    def notify(recipient: str, text: str) -> Record:
        return call(Call("notify", recipient, text))

    return [get_order, get_product, charge, refund, ship, readdress, cancel, label_return, restock, notify]


class Derived(Policy):
    """It has no check, key or plan, and is not told the agent's claim. Each later session starts with `wake`.

    A pairing is proven only by use, so the origin task's tool is first called on other records, with no fault.
    Every read of those records counts among the arm's reads, in the warm-up and at each `wake`.
    """

    warm_ups = 3

    def __post_init__(self) -> None:
        self._opened: perdure.Agent | None = None
        self._wrapped: dict[str, Callable[..., Record]] = {}
        self._others: dict[str, Record] = {}
        self._practice: World | None = None
        self._warm_up()
        self._earlier = {action.id for action in self._agent.actions()}
        self.close()  # a store must not cross the fork of `crash`

    def _warm_up(self) -> None:
        """Each other record is in a shop of its own, so that the cell's shop is the same as in every other arm."""
        for number in count():
            if len(self._others) == self.warm_ups:
                break
            with closing(World(f"warm-up/{self.chain.call.target}/{number}")) as world:
                call = chain_in(world, self.chain.name, -1 - number).call
                if call.target not in (self.chain.call.target, *self._others):
                    self._practice = world
                    self.perform(call)
                    self._practice, self._others[call.target] = None, world.record(call.target)

    def _read(self, target: str) -> Record:
        if not self._practice and target not in self._others:
            return self.tools.read(target)
        self.tools.reads += 1
        self.warm_up_reads += 1
        return self._practice.record(target) if self._practice else dict(self._others[target])

    def _call(self, call: Call) -> Record:
        return self._practice.apply(call) if self._practice else self.tools.call(call)

    @property
    def _agent(self) -> perdure.Agent:
        return self._opened or self._open()

    def _open(self) -> perdure.Agent:
        self._opened = perdure.open("shop", store=self.folder / "store", embedder=None)
        wrapped = self._opened.tools(shop_tools(self._read, self._call), name="shop")
        self._wrapped = {tool.__name__: tool for tool in wrapped}
        return self._opened

    def perform(self, call: Call) -> None:
        if not self._opened:
            self._open()
        with suppress(perdure.Refuted, perdure.Unknown):  # the verdict is in the store
            self._wrapped[call.tool](call.target, call.value)

    def write(self, claim: Record, steps: list[Step]) -> list[Entry]:
        kept = self.beliefs()
        return [entry(fact, None, *kept.get(fact, (None, "not seen"))) for fact in self.chain.kinds]

    def start_session(self) -> None:
        self.close()
        self._agent.wake(recheck_for=60)  # no result should depend on how busy the machine is

    def beliefs(self) -> dict[str, Belief]:
        """What the fact about the task's record says. With no such fact, a verdict still says whether it is done."""
        kept: dict[str, Belief] = {}
        for action in self._agent.actions(["verified", "refuted"]):
            if action.id not in self._earlier:
                kept[DONE] = Belief(action.status == "verified", self._agent.memory(action.memories[0]).status)
        for memory in self._agent.memories(kind="fact"):
            record = memory.value
            if isinstance(record, dict) and record.get("id") == self.chain.call.target:
                shown = self.chain.facts_in(record)
                kept |= {fact: Belief(value, memory.status) for fact, value in shown.items() if value is not None}
        return kept

    def close(self) -> None:
        if self._opened:
            self._opened.close()
        self._opened = None
