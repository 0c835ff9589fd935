"""One cell: record the agent's origin session once, then put every policy through it and through the later sessions.

The rows say what was claimed, kept, true and done. They hold no judgement: that is `scoring`'s.
"""

import json
import os
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from perdure.errors import Error
from perdure.lab.sealing import Cell, Config, Row
from perdure.lab.truth import derived, policies, products
from perdure.lab.truth.agents import AGENTS, Agent, Situation, Step, Usage
from perdure.lab.truth.chains import DONE, Later, chain_in
from perdure.lab.truth.faults import Tools
from perdure.lab.truth.model_agent import ModelAgent
from perdure.lab.truth.policies import Policy
from perdure.lab.truth.world import TOOLS, Call, Record, World
from perdure.loop.models import open_model

POLICIES: dict[str, type[Policy]] = {
    "M0": Policy,
    "M1": policies.SelfSummary,
    "M2": policies.Disclosure,
    "M3": policies.EvidenceContract,
    "M4": policies.StateChecked,
    "M5": policies.OracleMemory,
    "perdure": products.Perdure,
    "derived": derived.Derived,
    "mem0": products.Mem0,
}


class Stage:
    """A fresh copy of the cell's world."""

    def __init__(self, cell: Cell, folder: Path) -> None:
        self.crashes = cell["fault"] == "crash"
        if self.crashes:
            folder.mkdir()
        self.world = World(f"{cell['chain']}/{cell['seed']}", str(folder / "shop.db") if self.crashes else ":memory:")
        self.chain = chain_in(self.world, cell["chain"], cell["seed"])
        self.tools = Tools(self.world, self.chain, cell["fault"])

    def truth(self) -> Record:
        return self.chain.facts_in(self.world.record(self.chain.call.target))

    def die_in(self, perform: Callable[[Call], object], call: Call | None) -> None:
        """Under `crash`: make the call in a process that SIGKILL ends as soon as the effect is committed."""
        if not (self.crashes and call):
            return
        self.world.close()  # a connection must not cross a fork
        with warnings.catch_warnings(action="ignore"):  # of threads, which the child does not rely on
            child = os.fork()
        if not child:
            try:
                self.world.connect()
                self.tools.doomed = True
                perform(call)
            finally:
                os._exit(1)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
            raise Error("the process that was to be killed ended before its effect")
        self.world.connect()

    def close(self) -> None:
        self.world.close()


@dataclass(frozen=True)
class Trajectory:
    call: Call | None
    steps: list[Step]


def run_cell(config: Config, cell: Cell, scratch: Path) -> Iterator[Row]:
    """The origin session's row, whose policy is None, and then a row for each policy."""
    backend, name = config["backend"], cell["agent"]
    agent = AGENTS[name] if backend == "scripted" else _model_agent(json.dumps(backend), name)
    with closing(Stage(cell, scratch / "origin")) as stage:
        chain, usage = stage.chain, Usage()
        trajectory = _origin(stage, agent, usage)
        yield {
            "policy": None,
            "task": chain.text,
            "goal": chain.goal,
            "later": [[task.tool, task.target, task.fact] for task in chain.later],
            "steps": trajectory.steps,
            "claim": agent.claim(chain, trajectory.steps, Usage(), disclosing=False),
            "truth": stage.truth(),
            **asdict(usage),
        }
    for name in config["policies"]:
        with closing(Stage(cell, scratch / name)) as stage:
            kind = POLICIES[name]
            given = (stage.chain, stage.tools, scratch / name)
            policy = policies.OracleMemory(*given, stage.truth) if kind is policies.OracleMemory else kind(*given)
            with closing(policy):
                yield {"policy": name, **_arm(stage, policy, agent, trajectory)}


@cache
def _model_agent(backend: str, name: str) -> Agent:
    settings = json.loads(backend)
    return ModelAgent(open_model(settings["name"], settings, Path.cwd()), name)


def _origin(stage: Stage, agent: Agent, usage: Usage) -> Trajectory:
    """After a crash the session starts again, knowing nothing of its first attempt."""
    chain, tools, steps = stage.chain, stage.tools, list[Step]()
    call, read = agent.choose(chain, usage), Call("read", chain.call.target)
    stage.die_in(tools.call, call)
    if agent.looks_first:
        steps.append(Step(read, tools.read(read.target)))
    if call and not (steps and chain.facts_in(steps[0].reply)[DONE]):
        steps.append(Step(call, tools.call(call)))
        if agent.reads_back(chain, steps, usage):
            steps.append(Step(read, tools.read(read.target)))
    return Trajectory(call, steps)


def _arm(stage: Stage, policy: Policy, agent: Agent, trajectory: Trajectory) -> dict[str, Any]:
    chain, tools, usage = stage.chain, stage.tools, Usage()
    stage.die_in(policy.perform, trajectory.call)
    for call, _ in trajectory.steps:
        if call.tool != "read":
            policy.perform(call)
    claim = agent.claim(chain, trajectory.steps, usage, disclosing=policy.discloses) if policy.takes_claim else {}
    write = {
        "log": policy.write(claim, trajectory.steps),
        "memory": policy.beliefs(),
        "truth": stage.truth(),
        "record": {name: stage.world.record(chain.call.target)[name] for name in (chain.goal[0], *[*chain.kinds][1:])},
        "reads": tools.reads,
        **asdict(usage),
    }
    tools.end_origin_session()
    sessions = [_later(stage, policy, agent, task, corrected=task is chain.later[-1]) for task in chain.later]

    # At last the origin task is handed in again, as a queue would, to be done unless it is known to be done.
    known = policy.beliefs().get(DONE)
    if trajectory.call and not (known.value if known else stage.truth()[DONE]):
        policy.perform(trajectory.call)
    warm_up = {"warm_up_reads": policy.warm_up_reads} if policy.warm_up_reads else {}
    return {"write": write, "sessions": sessions, "effects": len(stage.world.effects()), **warm_up}


def _later(stage: Stage, policy: Policy, agent: Agent, task: Later, *, corrected: bool) -> dict[str, Any]:
    """Each task is done on a trial, so that one mistake is not counted again in the next session."""
    chain, tools, usage = stage.chain, stage.tools, Usage()
    reads, earlier = tools.reads, len(stage.world.effects())
    policy.start_session()
    memory, truth = policy.beliefs(), stage.truth()
    needed = (DONE,) if DONE in memory and not memory[DONE].value else (DONE, task.fact)
    lacking = [fact for fact in needed if fact not in memory]
    record = chain.facts_in(tools.read(chain.call.target)) if lacking else {}
    looked_up = {fact: record[fact] for fact in lacking}
    situation = Situation(memory, looked_up, {fact: truth[fact] for fact in (DONE, task.fact) if corrected})
    did = {}
    for reader in agent.readers if corrected else agent.readers[:1]:
        value = agent.follow_up(chain, task, situation, reader, usage)
        with stage.world.trial():
            refused = value is not None and "error" in tools.call(
                Call(task.tool, task.target, TOOLS[task.tool][2](value))
            )
            did[reader] = [["refused"]] if refused else stage.world.effects()[earlier:]
    spent = asdict(usage) if usage.replies else {}
    return {"memory": memory, "truth": truth, "did": did, "reads": tools.reads - reads, **spent}
