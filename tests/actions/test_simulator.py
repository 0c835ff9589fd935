"""Seeded schedules in an unreliable world, judged by a checker that knows the truth. See `helpers/simulator`."""

import subprocess
import sys
from dataclasses import replace

import pytest

from simulator import checker, runs, schedules
from simulator.schedules import Action, Goal, Resource, Schedule
from simulator.world import Answer, Attempt, Record, Write
from support import ROOT

pytestmark = pytest.mark.any_store

SEEDS = range(200)


@pytest.mark.slow(both_stores=True)
def test_nothing_is_doubled_misjudged_or_wrongly_undone_inside_the_promise():
    tally = runs.run(SEEDS)
    assert not tally.inside(), runs.replay([tally.inside()[0][0]], shrink=True)
    # Never deciding would pass too.
    assert tally.endings["done"] > 0.6 * tally.endings.total()
    # A seed plays the same whatever was played before it.
    again = runs.run(SEEDS[::-15]).traces
    assert again == {seed: tally.traces[seed] for seed in again}


@pytest.mark.slow
def test_schedules_play_the_same_while_other_threads_share_their_commits():
    assert runs.run(SEEDS[:60], crowd=3).traces == runs.run(SEEDS[:60]).traces


def test_an_agent_that_believes_its_tools_and_retries_commits_every_kind_of_fault():
    assert {fault.kind for _, fault in runs.run(SEEDS, naive=True).inside()} == {*checker.KINDS}


def test_the_checker_and_the_world_know_nothing_of_perdure():
    code = "import sys; from simulator import checker, media, world; sys.exit('perdure' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "tests" / "helpers", check=True)


def test_the_seeds_of_these_tests_use_every_matcher_medium_and_option():
    drawn = [schedules.draw(seed) for seed in SEEDS]
    actions = [action for schedule in drawn for action in schedule.actions]
    assert {goal.matcher for action in actions for goal in action.goals} == {
        *("equals", "contains", "matches", "sha256", "at_least", "at_most", "exists", "changes_by"),
        *("count", "where", "where_count", "where_none"),
    }
    assert {one.medium for schedule in drawn for one in schedule.resources} == {"file", "sql", "http", "custom"}
    for option in vars(actions[0]):
        assert len({getattr(action, option) for action in actions}) > 1, option
    assert any(schedule.has_backup for schedule in drawn)


@pytest.mark.parametrize(
    ("ending", "lands", "outsider", "outside"),
    [
        ("timeout", 9, None, None),
        ("timeout", 14, None, checker.TOO_LATE),
        ("error", 9, None, checker.TOO_LATE),
        ("timeout", 9, "new1-final", None),
        ("timeout", 9, "k1-final", checker.OUTSIDER),
    ],
)
def test_only_what_happened_in_the_world_puts_a_fault_outside_the_promise(ending, lands, outsider, outside):
    goal = Goal(0, "contains", "k1-final", (("append", "k1-final"),))
    schedule = Schedule((Resource("ledger", "http", ()),), (Action("k1", (goal,)),), ())
    attempt = Attempt("k1", ending, called=0, started=1, ended=2)
    attempt.writes.append(effect := Write(lands, 0, "append", "k1-final", (), ("k1-final",), "k1", attempt))
    others = [replace(effect, at=1.5, argument=outsider, key=None, attempt=None)] if outsider else []
    answer = Answer("k1", "refuted", "unchanged", asked=0, at=3, attempt=attempt)
    record = Record([attempt], [*others, effect], [answer])
    assert checker.judge(schedule, record) == [checker.Fault(checker.FALSE_REFUTED, "k1", outside)]
