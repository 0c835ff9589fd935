import os
import signal
import sys

import pytest

from perdure.checks import File, Process
from perdure.system import limits, locks

from support import eventually, is_running, pid_in


def test_a_command_runs_in_its_own_group_with_its_key_and_no_input(agent):
    report = (
        "import os, sys; print(os.getpgrp() == os.getpid(), os.environ['PERDURE_ACTION_KEY'], repr(sys.stdin.read()))"
    )
    action = agent.act("Report", [sys.executable, "-c", report], expect=[], key="k")
    assert action.result == {"exit": 0, "stdout": "True k ''\n", "stderr": ""}


def test_a_timeout_ends_the_tree_before_the_verdict(home, agent):
    action = agent.act(
        "Hang", "setsid sleep 60 & echo $! > pid; sleep 60", expect=[File("done")], timeout=1, in_flight=0
    )
    assert (action.status, action.error) == ("refuted", "timed out after 1 seconds")
    assert not is_running(pid_in(home / "pid"))


def test_output_goes_to_a_bounded_file_that_keeps_both_ends(agent):
    action = agent.act("Flood", "echo first; yes | head -c 20000000; echo last", expect=[])
    log = agent._ctx.store.output(action.id, 2**30).decode()
    assert log.startswith("first\n") and log.endswith("last\n") and "bytes left out" in log
    assert len(log) <= limits.OUTPUT_BYTES and len(action.result["stdout"]) <= limits.RESULT_OUTPUT_BYTES


def test_a_server_that_a_verified_action_started_lives_on_and_can_print(home, agent):
    server = "(while :; do echo tick; echo >> ticks; sleep 0.02; done) & echo $! > pid"
    assert agent.act("Start", server, expect=[Process("pid")])
    try:
        eventually(lambda: (home / "ticks").exists() and (home / "ticks").stat().st_size > 20)
    finally:
        os.kill(pid_in(home / "pid"), signal.SIGKILL)


def test_what_a_refuted_action_left_running_is_ended(home, agent):
    assert not agent.act("Start", "(sleep 60; touch late) & echo $! > pid", expect=[File("late")])
    assert not is_running(pid_in(home / "pid"))


def test_commands_leak_no_descriptors(agent):
    agent.act("First", "true", expect=["command true"])
    before = len(os.listdir("/dev/fd"))
    for command in ("true", "exit 1", ["no-such-program"], "kill -9 $PPID"):
        agent.act("Run", command, expect=["command true"], in_flight=0)
    assert len(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize("kind", [locks.RangeLock, locks.PooledRangeLock, locks.FileLock])
def test_a_lock_has_one_holder_and_dies_with_it(home, kind):
    folder = str(home)
    assert not kind(folder, "a").is_held()
    with kind.take(folder, "a"), kind.take(folder, "b"):
        assert kind(folder, "a").is_held() and kind.take(folder, "a", wait=0.02) is None
    pid = os.posix_spawn(sys.executable, [sys.executable, "-c", HOLD, kind.__name__, folder], os.environ)
    eventually(kind(folder, "a").is_held)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    kind.take(folder, "a").release()


HOLD = """
import sys, time
from perdure.system import locks
getattr(locks, sys.argv[1]).take(sys.argv[2], "a", wait=30)
time.sleep(60)
"""
