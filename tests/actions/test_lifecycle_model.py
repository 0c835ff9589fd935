"""The life cycle, held against a small model of it that shares no code with it."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import perdure
from perdure.checks import File

KEYS = ("plain", "repeatable", "at_most_once", "approve", "ensure", "must_change")
keys = st.sampled_from(KEYS)
worlds = st.sampled_from(["absent", "old", "junk", "right", "unreadable"])


class Died(BaseException):
    """Leaves `act` as a dying process would: with the action running and no owner."""


@dataclass
class Record:
    status: str | None = None
    baseline: str | None = None
    attempts: int = 0
    free: bool = False
    approved: bool = False
    blocked: bool = False
    resolved: bool = False

    def judge(self, key, world, ending):
        if ending == "declines":
            self.status, self.free = "refuted", True
        elif world == "unreadable" or (world == self.baseline == "right" and ending != "returns"):
            self.status = "unknown"
        elif world != "right":
            self.status = "unknown" if key == "at_most_once" else "refuted"
        else:
            self.status = "refuted" if key == "must_change" and self.baseline == "right" else "verified"

    def may_attempt(self, key, world):
        if self.status == "running":
            self.judge(key, world, "dies")
        if self.status == "verified" and not self.free:
            return False
        if self.attempts and not self.free and key != "repeatable":
            self.blocked = False
            if world == "right" and self.baseline not in ("right", "unreadable"):
                self.status = "verified"
                return False
            if world != self.baseline or world in ("right", "unreadable") or key == "at_most_once":
                if world not in ("right", "unreadable") and key != "at_most_once":
                    self.status = "refuted"
                return False
        if key == "ensure" and world == "right":
            self.status, self.free, self.baseline = "verified", False, "right"
            return False
        self.blocked = key == "approve" and not self.approved
        return not self.blocked


class LifeCycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.agent = perdure.open("model", store=self.home / ".perdure", embedder=None)
        self.record, self.world, self.id, self.calls = Record(), "absent", None, 0

    def teardown(self):
        self.agent.close()
        shutil.rmtree(self.home)

    @initialize(key=keys)
    def choose(self, key):
        self.key = key

    @rule(world=worlds)
    def move(self, world):
        path = self.home / "file"
        path.unlink(missing_ok=True)
        if world == "unreadable":
            path.symlink_to("file")
        elif world != "absent":
            path.write_text(world)
        self.world = world

    @rule(effect=st.none() | worlds, ending=st.sampled_from(["returns", "raises", "declines", "dies"]))
    def act(self, effect, ending):
        plan = [effect, ending]  # in a list, which an approval is not bound to

        def tool():
            effect, ending = plan
            self.calls += 1
            if ending == "declines":
                raise perdure.NotAttempted
            if effect:
                self.move(effect)
            if ending != "returns":
                raise Died if ending == "dies" else RuntimeError

        record, before = self.record, self.world
        attempts = record.may_attempt(self.key, before)
        options = {} if self.key == "plain" else {self.key: True}
        try:
            action = self.agent.act("Set", tool, expect=[File("file", equals="right", fact="f")], key="k", **options)
        except Died:
            action = None
        if attempts:
            self.record = record = Record("running", before, record.attempts + 1)
            if ending != "dies":
                record.judge(self.key, self.world, ending)
        if action is not None:
            self.id = action.id
            assert action.status == ("blocked" if record.blocked else record.status)

    @rule()
    def restart_and_list(self):
        self.agent.close()
        self.agent = perdure.open("model", store=self.home / ".perdure", embedder=None)
        if self.record.status == "running":
            self.record.judge(self.key, self.world, "dies")
        expected = "blocked" if self.record.blocked else self.record.status
        assert [one.status for one in self.agent.actions() if not one.undoes] == ([expected] if expected else [])

    @rule(happened=st.booleans())
    def operator_decides(self, happened):
        record = self.record
        if record.blocked:
            (self.agent.approve if happened else self.agent.deny)(self.id)
            record.approved = happened
        elif self.id and record.status == "unknown":
            self.agent.resolve(self.id, happened)
            record.resolved = True
            record.status, record.free = ("verified", False) if happened else ("refuted", True)

    @rule()
    def undo(self):
        record = self.record
        undoable = record.status in ("verified", "refuted") and not (record.blocked or record.free)
        if self.id and undoable and self.key != "ensure" and "unreadable" not in (record.baseline, self.world):
            moved = self.world != record.baseline
            undo = self.agent.undo(self.id, lambda: self.move(record.baseline))
            assert undo and (undo.replayed or self.world == record.baseline)
            seen_to_change = record.status == "verified" and record.baseline != "right" and not record.resolved
            record.free = not undo.replayed and (moved or seen_to_change)

    @invariant()
    def the_tool_ran_exactly_as_often_as_the_model_allows(self):
        assert self.calls == self.record.attempts

    @invariant()
    def every_fact_has_evidence_that_held(self):
        for fact in self.agent.memories(kind="fact"):
            assert [evidence.outcome for evidence in fact.evidence] == ["held"] and fact.value != "unreadable"


TestLifeCycle = pytest.mark.slow(both_stores=True)(LifeCycle.TestCase)
TestLifeCycle.settings = settings(max_examples=200, stateful_step_count=20)
