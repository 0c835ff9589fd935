"""The pytest plugin, and `crash_test` with real kills."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

import perdure
from perdure.checks import File
from perdure.testing import crash_test

from support import ROOT, Appender

pytestmark = pytest.mark.sqlite
CHARGED = File("charges", contains="7")


def charge(key="charge-7"):
    with perdure.open("shop") as agent:
        agent.act("Charge order 7", Appender(Path("charges"), "7"), key=key, expect=CHARGED)


async def charge_with_no_key():
    await asyncio.to_thread(charge, None)


def charged_once(trial):
    assert (trial.folder / "charges").read_text() == "7\n"


def test_the_agent_is_the_one_that_the_code_under_test_opens(perdure_agent, tmp_path):
    with perdure.open("default") as agent:
        assert agent.act("Charge", Appender(Path("charges"), "7"), expect=CHARGED)
    assert [one.intent for one in perdure_agent.actions()] == ["Charge"]
    assert perdure_agent.store == tmp_path / ".perdure" and (tmp_path / "charges").exists()


@pytest.mark.slow
def test_a_run_of_pytest_that_uses_no_fixture_loads_no_perdure(home):
    (home / "test_it.py").write_text(
        "import sys\ndef test_it():\n    assert 'pytest_perdure' in sys.modules and 'perdure' not in sys.modules\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "perdure"]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ran = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.slow
def test_the_manuals_tests_pass(home):
    (home / "test_shop.py").write_text((ROOT / "docs/observing.md").read_text().split("```python")[-1].split("```")[0])
    command = [sys.executable, "-m", "pytest", "-q", "-p", "perdure", "--basetemp", "temporary", "-W", "error"]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ran = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)
    assert "2 passed" in ran.stdout, ran.stdout + ran.stderr


@pytest.mark.slow
def test_a_safe_agent_passes_at_every_point_and_in_recovery(perdure_crash_test):
    kills = [trial.kills for trial in perdure_crash_test(charge, charged_once)]
    assert kills[0] == () and ("intent.committed:1", "recovery.started:1") in kills
    assert {("key.locked:1",), ("attempt.returned:1",), ("verdict.committed:1",)} < {*kills}


@pytest.mark.slow
def test_a_doubled_effect_fails_with_each_kill_that_doubles_it(perdure_crash_test):
    with pytest.raises(AssertionError, match=r"1 of 3 trials failed\n  killed at attempt.returned:1: Assert") as caught:
        perdure_crash_test(charge_with_no_key, charged_once, points=["key.*", "attempt.returned"])
    assert "7\\n7" in str(caught.value.__cause__)


@pytest.mark.slow
def test_visits_are_counted_over_all_the_processes_of_a_script(perdure_crash_test):
    script = 'set -e; for n in 1 2; do $PYTHON -m perdure do Add --key $n --expect "file $n" -- touch $n; done'
    unkilled = []

    def setup(folder):
        unkilled.append(folder.parent / "run-1.log")
        return {"PYTHON": sys.executable}

    trials = perdure_crash_test(script, lambda one: (one.folder / "2").exists(), setup=setup, points="key.locked")
    assert [one.kills for one in trials] == [(), ("key.locked:1",), ("key.locked:2",)]
    assert [log.read_text().count("verified") for log in unkilled] == [2, 0, 1]


VISIT = 'echo a.b >> "$PERDURE_CRASH_LOG"; '


@pytest.mark.parametrize(
    ("program", "options", "says"),
    [
        ("true", {}, "the program reached no crash point"),
        (VISIT, {"points": "typo"}, "it reaches a.b"),
        ("echo no database; exit 3", {"may_fail": True}, "(?s)before any kill.*exited with 3.*no database"),
        (["no such program"], {}, "did not start"),
        ("sleep 600", {"timeout": 0.01}, "did not end within"),
        (VISIT + "mkdir once", {}, "killed at a.b:1: its last run exited with 1"),
        ("mkdir ../../outside || exit 0; " + VISIT, {}, "it did not get to a.b:1 this time"),
        (VISIT + "touch wrong", {}, "the check returned False"),
    ],
)
def test_a_test_that_showed_nothing_fails(perdure_crash_test, program, options, says):
    with pytest.raises(AssertionError, match=says):
        perdure_crash_test(program, lambda trial: not (trial.folder / "wrong").exists(), **options)


def test_a_rerun_may_be_allowed_to_fail_and_no_folder_is_left():
    first, killed = crash_test(VISIT + "mkdir once", id, may_fail=True)
    assert (first.code, killed.code) == (0, 1) and not os.path.exists(killed.folder)


@pytest.mark.parametrize("program", [lambda: None, None, []])
def test_a_program_that_no_process_could_run_is_refused(program):
    with pytest.raises(perdure.BadInput, match="the program"):
        crash_test(program, charged_once)
