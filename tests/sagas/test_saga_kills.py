"""Sagas in real processes, really killed."""

import subprocess
import sys
from itertools import count

import pytest

import perdure

import forks
from crashing.order import COMPENSATED, COMPLETED, Order
from support import KILLED, ROOT, python

POINTS = (
    *("key.locked", "baseline.read", "intent.writing", "intent.committed", "attempt.returned", "evidence.read"),
    *("verdict.writing", "verdict.committed", "saga.started", "saga.turning", "saga.turned", "saga.undone"),
    "saga.ending",
)


def program(call):
    return f"""
import sys; sys.path.insert(0, {str(ROOT / "tests" / "helpers")!r})
import perdure
from crashing.order import Order
agent = perdure.open("default", store=".perdure", embedder=None)
try:
    {call}
except (perdure.Refuted, ValueError) as error:
    print(type(error).__name__)
"""


def was_killed(home, call, crash_at=None):
    ran = python(program(call), home, crash_at and {"PERDURE_CRASH_AT": crash_at})
    assert ran.code in (0, KILLED), ran.err
    return ran.code != 0


def finish(agent, fails):
    order = Order(agent, fails)
    for _ in range(2):
        if fails:
            with pytest.raises((perdure.Refuted, ValueError)):
                order.run()
        else:
            assert all(order.run())
        assert order.done == (COMPENSATED if fails else COMPLETED)
    assert [one.status for one in agent.sagas()] == ["compensated" if fails else "completed"]


@pytest.mark.parametrize(
    ("fails", "how"),
    [
        pytest.param("ship", "run_async", marks=pytest.mark.slow(both_stores=True)),
        pytest.param("block", "run", marks=pytest.mark.slow),
        pytest.param(None, "run", marks=pytest.mark.slow),
    ],
)
def test_a_kill_at_every_visit_of_every_point(tmp_path, fails, how):
    kills = 0
    for point in POINTS:
        for visit in count(1):
            (home := tmp_path / f"{point}-{visit}").mkdir()
            with perdure.open("default", store=home / ".perdure", embedder=None) as agent:
                if not was_killed(home, f"Order(agent, {fails!r}).{how}()", f"{point}:{visit}"):
                    break
                if (kills := kills + 1) % 2:  # a wake or a daemon may come by first
                    assert [one.status for one in agent.sagas(unfinished=True)] == ["interrupted"]
                finish(agent, fails)
    assert kills >= 8 * 3 + 2


@pytest.mark.parametrize("moment", ["reserve", "step 1", "charge", "step 2", "refund", "release"])
def test_a_kill_in_a_tool_or_between_two_steps(agent, home, moment):
    assert was_killed(home, f"Order(agent, 'ship', {moment!r}).run()")
    finish(agent, "ship")


@pytest.mark.parametrize("crash_at", ["saga.turned", "saga.undone", "saga.ending"])
@pytest.mark.parametrize("fails", ["ship", "block"])
def test_a_failure_that_does_not_recur_is_still_undone(agent, home, fails, crash_at):
    assert was_killed(home, f"Order(agent, {fails!r}).run()", crash_at)
    with pytest.raises(perdure.Compensated):
        Order(agent).run()
    assert Order(agent).done == COMPENSATED


def test_a_step_that_was_refuted_just_before_the_kill_is_not_attempted_again(agent, home):
    assert was_killed(home, "Order(agent, 'ship').run()", "saga.turning")
    with pytest.raises(perdure.Refuted, match="no courier"):
        Order(agent).run()
    assert Order(agent).done == COMPENSATED


def test_a_killed_saga_is_listed_for_the_operator(agent, home, cli):
    assert was_killed(home, "Order(agent, None, 'step 2').run()")
    assert [one["intent"] for one in cli("status", "--json").json["interrupted"]] == ["Saga order-7"]
    assert "Saga order-7" in agent.wake().text
    assert [one["reason"] for one in cli("status", "--json").json["needs_you"]] == ["interrupted"]
    assert agent.actions("unknown") == []


@pytest.mark.slow(both_stores=True)
def test_of_several_processes_with_one_key_one_decides(agent, home):
    calls = [program(f"Order(agent, {fails!r}).run()") for fails in ("ship", None, "block", None)]
    started = [forks.start([sys.executable, "-c", one], cwd=home, stdout=subprocess.PIPE, text=True) for one in calls]
    told = sorted(one.communicate()[0].strip() for one in started)
    if Order(agent).done == COMPLETED:
        assert told == ["", "", "", "ValueError"]
    else:
        assert Order(agent).done == COMPENSATED and told[:3] == ["Compensated"] * 3 and told[3]
