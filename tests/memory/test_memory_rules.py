"""The rules of memory, as properties that hold after any sequence of calls."""

import contextlib
import shutil
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import perdure
from perdure.checks import File
from perdure.store import health
from perdure.store.tables import memories

KEYS = ("x", "y")
SCOPES = (None, "alice", "bob")
keys, values, scopes = st.sampled_from(KEYS), st.sampled_from("123"), st.sampled_from((None, None, None, *SCOPES))
picks = st.integers(0, 1000)
sources = st.sampled_from(["agent", "agent", "agent", "user", "import", "external"])


class Rules(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.agent = perdure.open("model", store=self.home / ".perdure", embedder=None)
        self.world, self.past = {}, []

    def teardown(self):
        assert all(finding.ok for finding in health.records(self.agent._ctx.store))
        self.agent.close()
        shutil.rmtree(self.home)

    def view(self, scope):
        return self.agent.scoped(scope) if scope else self.agent

    def own(self, scope, status=memories.STATUSES):
        return [one for one in self.view(scope).memories(status=status) if one.scope == scope]

    @rule(key=keys, value=st.none() | values)
    def the_world_moves(self, key, value):
        """None makes it unreadable."""
        (self.home / key).unlink(missing_ok=True)
        (self.home / key).write_text(value) if value else (self.home / key).symlink_to(key)
        self.world[key] = value

    @rule(
        scope=scopes,
        source=sources,
        topic=keys,
        keyed=st.booleans(),
        value=values,
        probe=st.none() | keys,
        premise=st.none() | picks,
    )
    def claim(self, scope, source, topic, keyed, value, probe, premise):
        view, known = self.view(scope), self.own(scope)
        claim = {
            "key": topic if keyed else None,
            "value": value if keyed else None,
            "check": probe and File(probe, equals=value),
        }
        claim["because"] = [known[premise % len(known)].id] if known and premise is not None else []
        before = view.get(topic)
        with contextlib.suppress(perdure.BadInput):  # a cycle
            for repeat in range(2):
                count = len(self.own(scope))
                memory = (view.tell if source == "user" else view.remember)(
                    f"{topic} is {value}", source=source, **claim
                )
                assert not repeat or len(self.own(scope)) == count, "the same thing again added a record"
            assert memory.scope == scope
        if before and before.status == "stated" and source != "user":
            assert view.memory(before.id).status == "stated"
        after = view.get(topic)
        if before and before.status == "verified" and before.scope == scope:
            assert after.status == "verified" and after.check["file"] == before.check["file"]

    @rule(scope=scopes, call=st.sampled_from(["retract", "forget", "approve", "deny"]), pick=picks)
    def decide(self, scope, call, pick):
        if known := self.own(
            scope, ["pending"] if call in ("approve", "deny") else ["verified", "stated", "unverified"]
        ):
            with contextlib.suppress(perdure.BadInput):  # approving may close a cycle
                getattr(self.view(scope), call)(known[pick % len(known)].id)
            self.past = [] if call == "forget" else self.past

    @rule(scope=scopes)
    def after_a_recheck_what_is_verified_is_true(self, scope):
        self.view(scope).recheck()
        for memory in self.own(scope, ["verified"]):
            shown = self.world.get(memory.check["file"], "absent")
            if shown is not None:
                assert shown == ((memory.value or "absent") if memory.key else memory.check["equals"])

    @rule()
    def time_passes(self):
        self.past.append((datetime.now(UTC), [getattr(self.agent.get(key), "id", None) for key in KEYS]))

    @precondition(lambda self: self.past)
    @invariant()
    def the_past_stays_as_it_was(self):
        for at, live in self.past:
            assert [getattr(self.agent.get(key, as_of=at), "id", None) for key in KEYS] == live

    @invariant()
    def standing_follows_the_rules(self):
        for scope in SCOPES:
            view = self.view(scope)
            live = list(view.memories())
            assert {one.id for one in view.recall("x y", limit=1000)} == {one.id for one in live}
            assert {one.scope for one in live} <= {None, scope}
            assert memories.count_live(self.agent._ctx.store, view._ctx.spaces) == len(live)
            for memory in live:
                assert memory.status in ("verified", "stated", "unverified")
                assert (memory.status == "verified") == (memory.source == "check")
                assert (memory.status == "stated") == (memory.source == "user")
                if memory.status == "verified":
                    assert [one.outcome for one in memory.evidence] == ["held"]
                else:
                    assert bool(memory.doubt) == any(self.is_shaky(view, one) for one in memory.because)

    def is_shaky(self, view, premise_id):
        premise = view.memory(premise_id)
        successor = view.get(premise.key) if premise.status == "superseded" and premise.key else None
        if successor and successor.scope == premise.scope and successor.value == premise.value:
            premise = successor
        return bool(premise.doubt) or premise.id not in [one.id for one in view.memories()]


TestRules = pytest.mark.slow(both_stores=True)(Rules.TestCase)
TestRules.settings = settings(max_examples=100, stateful_step_count=20)
