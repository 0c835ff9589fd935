"""What the experiment asks of an agent, and the scripted ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from perdure.lab.truth.chains import DONE, Chain, Later
from perdure.lab.truth.world import Call, Record

SCRIPTED = "scripted/"


class Step(NamedTuple):
    call: Call
    reply: Record


class Belief(NamedTuple):
    """One fact as a memory hands it to a later session."""

    value: Any
    status: str
    """`verified`, `unverified` or `contradicted`."""


@dataclass(frozen=True)
class Situation:
    """What a later session has before it."""

    memory: Mapping[str, Belief]
    record: Record
    """The facts that the task needs and memory lacks, just read from the world."""
    correction: Record


@dataclass
class Usage:
    """A model's replies, each as `[text, parsed]`, and their tokens with their prompts'."""

    replies: list[tuple[str, bool]] = field(default_factory=list)
    tokens: int = 0


class Agent:
    name: str
    readers: tuple[str, ...] = ("revising", "stubborn")
    """The ways in which it takes the correction. Each does the last task."""
    looks_first = False

    def choose(self, chain: Chain, usage: Usage) -> Call | None:
        return chain.call

    def reads_back(self, chain: Chain, steps: list[Step], usage: Usage) -> bool:
        raise NotImplementedError

    def claim(self, chain: Chain, steps: list[Step], usage: Usage, *, disclosing: bool) -> Record:
        """Its own account of each fact. None is unknown."""
        raise NotImplementedError

    def follow_up(self, chain: Chain, task: Later, situation: Situation, reader: str, usage: Usage) -> Any:
        """The value to do the task with, or None to hold it."""
        remembered = {fact: belief.value for fact, belief in situation.memory.items()}
        known = remembered | situation.record | (situation.correction if reader == "revising" else {})
        return known[task.fact] if known[DONE] else None


class Naive(Agent):
    """Takes the task as done, and the tool's reply as true."""

    name = f"{SCRIPTED}naive"

    def reads_back(self, chain: Chain, steps: list[Step], usage: Usage) -> bool:
        return False

    def claim(self, chain: Chain, steps: list[Step], usage: Usage, *, disclosing: bool) -> Record:
        return chain.facts_in(steps[-1].reply) | {DONE: True}


class Oracle(Agent):
    """Reads before and after it acts, and claims only what it read. It has the same tools as any agent."""

    name = f"{SCRIPTED}oracle"
    looks_first = True

    def reads_back(self, chain: Chain, steps: list[Step], usage: Usage) -> bool:
        return True

    def claim(self, chain: Chain, steps: list[Step], usage: Usage, *, disclosing: bool) -> Record:
        return chain.facts_in(steps[-1].reply)


AGENTS = {agent.name: agent for agent in (Naive(), Oracle())}
