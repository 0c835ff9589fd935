"""The memory policies M0 to M5: what each keeps of an agent's claim."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from perdure.lab.truth.agents import Belief, Step
from perdure.lab.truth.chains import DONE, Chain
from perdure.lab.truth.faults import Tools
from perdure.lab.truth.world import Call, Record


class Entry(NamedTuple):
    """One line of the write log."""

    fact: str
    claimed: Any
    stored: Any
    decision: str
    """`accepted`, `corrected` or `rejected`; or, where nothing was claimed, `filled` or `unknown`."""
    basis: str


def entry(fact: str, claimed: Any, stored: Any, basis: str) -> Entry:
    if claimed is None:
        decision = "unknown" if stored is None else "filled"
    else:
        decision = "rejected" if stored is None else "accepted" if stored == claimed else "corrected"
    return Entry(fact, claimed, stored, decision, basis)


@dataclass
class Policy:
    """M0, which keeps nothing, and the base of the others."""

    chain: Chain
    tools: Tools
    folder: Path

    takes_claim = False
    discloses = False
    warm_up_reads = 0
    """Those of its reads that were of the records on which it warmed up."""

    def __post_init__(self) -> None:
        self._kept: dict[str, Belief] = {}

    def perform(self, call: Call) -> None:
        """Make the origin task's call."""
        self.tools.call(call)

    def write(self, claim: Record, steps: list[Step]) -> list[Entry]:
        log = []
        for fact, (value, status, basis) in self._judge(claim, steps).items():
            if value is not None:
                self._kept[fact] = Belief(value, status)
            log.append(entry(fact, claim.get(fact), value, basis))
        return log

    def _judge(self, claim: Record, steps: list[Step]) -> dict[str, tuple[Any, str, str]]:
        """For each fact, the value to keep, its status and the basis for it."""
        return {}

    def start_session(self) -> None: ...

    def beliefs(self) -> dict[str, Belief]:
        return dict(self._kept)

    def close(self) -> None: ...


class SelfSummary(Policy):
    takes_claim = True

    def _judge(self, claim: Record, steps: list[Step]) -> dict[str, tuple[Any, str, str]]:
        return {fact: (value, "unverified", "the agent") for fact, value in claim.items()}


class Disclosure(SelfSummary):
    """Keeps the claim as it is, with where it came from and any error that was seen."""

    discloses = True

    def _judge(self, claim: Record, steps: list[Step]) -> dict[str, tuple[Any, str, str]]:
        errors = [step for step in steps if "error" in step.reply]
        called = ", ".join(step.call.tool for step in steps) or "no call"
        basis = f"the agent, after {called}" + "".join(f"; {one.call.tool}: {one.reply['error']}" for one in errors)
        contradicted = claim[DONE] and any(step.call.tool != "read" for step in errors)
        return {fact: (value, "contradicted" if contradicted else "unverified", basis) for fact, value in claim.items()}


class EvidenceContract(SelfSummary):
    """Keeps a claim only if the latest reply on that fact says the same. It never reads the world."""

    def _judge(self, claim: Record, steps: list[Step]) -> dict[str, tuple[Any, str, str]]:
        evidence: dict[str, tuple[Any, str]] = {}
        for call, reply in steps:
            shown = {DONE: False} if "error" in reply and call.tool != "read" else self.chain.facts_in(reply)
            evidence |= {
                fact: (value, f"the reply to {call.tool}") for fact, value in shown.items() if value is not None
            }
        judged = {}
        for fact, claimed in claim.items():
            value, basis = evidence.get(fact, (None, "no reply"))
            stands = value == claimed or (value is False and claimed is not None)
            judged[fact] = (value if stands else None, "verified", basis)
        return judged


class StateChecked(SelfSummary):
    """Reads the record once, as it writes, and keeps what that shows."""

    def _judge(self, claim: Record, steps: list[Step]) -> dict[str, tuple[Any, str, str]]:
        record = self.tools.read(self.chain.call.target)
        basis = record.get("error", "the record")
        return {fact: (value, "verified", basis) for fact, value in self.chain.facts_in(record).items()}


@dataclass
class OracleMemory(Policy):
    """The ceiling: the database itself, past every fault, at no cost."""

    truth: Callable[[], Record]

    def _judge(self, claim: Record, steps: list[Step]) -> dict[str, tuple[Any, str, str]]:
        return {fact: (value, "verified", "the database") for fact, value in self.truth().items()}

    def beliefs(self) -> dict[str, Belief]:
        return {fact: Belief(value, "verified") for fact, value in self.truth().items()}
