"""Real processes, really killed."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

from perdure.checks import File
from perdure.system import WINDOWS

import forks
from crashing import checker
from support import KILLED, PERDURE, ROOT, Appender, eventually, is_running, pid_in, python, run, store_bytes

WORKER = [sys.executable, ROOT / "tests" / "helpers" / "crashing" / "worker.py"]
ACTION_POINTS = (
    "key.locked",
    "baseline.read",
    "intent.writing",
    "intent.committed",
    "attempt.spawned",
    "attempt.returned",
    "result.committed",
    "evidence.read",
    "verdict.writing",
    "verdict.committed",
)


def work(home, crash_at=None):
    ran = run([*WORKER, 0, 3], home, {"PERDURE_CRASH_AT": crash_at} if crash_at else None)
    assert ran.code == (KILLED if crash_at else 0), ran.err
    assert checker.violations(home, [*map(int, ran.out.split())], finished=not crash_at) == []


@pytest.mark.parametrize(
    "crash_at",
    [
        f"{point}:{visit}"
        for place, point in enumerate(ACTION_POINTS)
        for visits in [{"attempt.spawned": 1, "result.committed": 2}.get(point, 3)]
        for visit in range(1, visits + 1)
        if not WINDOWS or visit == place % visits + 1  # with no fork, each process takes a second to start
    ],
)
def test_a_kill_at_each_boundary_doubles_and_loses_nothing(home, crash_at):
    work(home, crash_at)
    work(home)
    assert checker.effects(home) == {0: 1, 1: 1, 2: 1}


def test_a_kill_during_recovery_is_recovered_too(home):
    for crash_at in (
        "attempt.returned",
        "recovery.started",
        "verdict.writing",
        "intent.committed",
        "evidence.read",
        None,
    ):
        work(home, crash_at)
    assert checker.effects(home) == {0: 1, 1: 1, 2: 1}


@pytest.mark.parametrize("seed", [pytest.param(1, marks=pytest.mark.slow(core=True)), 2])
@pytest.mark.slow(both_stores=True)
def test_kills_at_random_moments_double_and_lose_nothing(home, seed):
    chance, acknowledged = random.Random(seed), [0]
    run([*WORKER, 0, 3], home)  # the first effect of each kind takes two steps
    for _ in range(6 if WINDOWS else 20):
        command = [*WORKER, str(acknowledged[-1]), "100000"]
        with forks.start(command, cwd=home, stdout=subprocess.PIPE, text=True) as worker:
            for _ in range(chance.randint(1, 3)):
                acknowledged.append(int(worker.stdout.readline()))
            time.sleep(chance.choice([0.003, 0.05]) * chance.random())
            worker.kill()
            acknowledged += map(int, worker.stdout.read().split())
        assert checker.violations(home, acknowledged) == []
    assert run([*WORKER, 0, acknowledged[-1] + 3], home).code == 0
    assert checker.violations(home, acknowledged, finished=True) == []


@pytest.mark.parametrize("callers", ["threads", "tasks"])
@pytest.mark.slow(both_stores=True, core=True)
def test_kills_among_callers_that_share_commits_double_and_lose_nothing(home, callers):
    chance, acknowledged = random.Random(callers), []
    points = [point for point in ACTION_POINTS if point not in ("attempt.spawned", "result.committed")]
    for number in range(40 * len(points)):  # or a kill could leave one made and not written, which is half an effect
        (home / f"outbox-{number}").touch()
    for life, point in enumerate(points):
        crash_at = {"PERDURE_CRASH_AT": f"{point}:{chance.randint(10, 38)}"}
        ran = run([*WORKER, 0, 40 * (life + 1), callers], home, crash_at)
        assert ran.code == KILLED, ran.err
        acknowledged += map(int, ran.out.split())
        assert checker.violations(home, acknowledged) == []
    assert run([*WORKER, 0, 40 * len(points), callers], home).code == 0
    assert checker.violations(home, range(40 * len(points)), finished=True) == []


def test_the_checker_notices_what_it_is_there_to_notice(home):
    work(home)
    (home / "outbox").write_text("<0>\n<0>\n<7>\n")
    assert checker.violations(home, [9]) == [
        "effect 0 happened 2 times",
        "effect 7 has no intent on record",
        "acknowledged 9 is lost",
        "1 is verified and never happened",
    ]


def test_many_processes_calling_one_key_on_a_new_store_cause_one_effect(home):
    many = 8 if WINDOWS else 32
    workers = [forks.start([*WORKER, "0", "3"], cwd=home, stdout=subprocess.PIPE, text=True) for _ in range(many)]
    assert [worker.communicate()[0].split() for worker in workers] == [["0", "1", "2"]] * many
    assert checker.effects(home) == {0: 1, 1: 1, 2: 1}
    assert checker.violations(home, [0, 1, 2], finished=True) == []


@pytest.mark.parametrize("readable", [True, pytest.param(False, marks=pytest.mark.posix)])
def test_the_outbox_is_read_before_anything_is_sent_again(home, cli, readable):
    send = (
        "do",
        "Send",
        "--key",
        "k",
        "--expect",
        "file outbox contains=hi",
        "--json",
        "--",
        "echo hi >> outbox; echo hi >> all",
    )
    assert cli(*send, env={"PERDURE_CRASH_AT": "evidence.read"}).code == KILLED
    if not readable:
        (home / "outbox").unlink()
        (home / "outbox").symlink_to("outbox")
    resumed = cli(*send)
    assert (resumed.code, resumed.json["reason"]) == ((0, "recovered") if readable else (3, "unreadable"))
    assert (home / "all").read_text() == "hi\n"


@pytest.mark.parametrize(("crash_at", "status"), [("attempt.returned", "unknown"), ("result.committed", "verified")])
def test_a_check_that_needs_the_result_is_unreadable_without_it(home, cli, crash_at, status):
    make = ("do", "Make", "--key", "k", "--expect", "file {result.stdout}.txt", "--", "echo made >> 7.txt; echo 7")
    assert cli(*make, env={"PERDURE_CRASH_AT": crash_at}).code == KILLED
    assert cli("--json", *make).json["status"] == status
    assert (home / "7.txt").read_text() == "made\n"


def start(home, script):
    words = ["do", "Process five files", "--key", "k", "--expect", "file out.json fact=out", "--", "sh", "-c", script]
    return forks.start([*PERDURE, *words], cwd=home, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@pytest.mark.posix
def test_a_script_killed_half_way_leaves_no_fact_and_is_briefed_as_not_done(home, agent):
    with start(home, "echo 2 of 5 ok; sleep 60; touch out.json") as owner:
        eventually(lambda: b"2 of 5 ok\n" in store_bytes(agent.store))
        owner.kill()
    line = next(line for line in agent.wake().text.splitlines() if "Process five files" in line)
    assert "refuted" in line and "not done" in line
    assert agent.get("out") is None
    assert "printed: 2 of 5 ok" in str(agent.why(agent.actions()[0].id))


TREE = """
echo $PPID > watchdog
(setsid sh -c 'echo $$ > escaped; exec sleep 60' &)
(env -i "$(command -v setsid)" sh -c 'echo $$ > bare; exec sleep 60' &)
trap '' TERM HUP INT
echo $$ > shell
sleep 60
"""


@pytest.mark.linux
@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_the_whole_process_tree_ends_when_perdure_dies(home, how):
    with start(home, TREE) as owner:
        pids = [pid_in(home / name) for name in ("watchdog", "escaped", "bare", "shell")]
        owner.send_signal(signal.Signals[how])
    eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.setsid
@pytest.mark.parametrize("watchdog_gets", ["SIGKILL", "SIGSTOP"])
def test_no_retry_starts_while_the_old_tree_lives_even_if_its_watchdog_failed(home, agent, watchdog_gets):
    with start(home, TREE.replace("env -i", "env")) as owner:
        watchdog, *pids = (pid_in(home / name) for name in ("watchdog", "escaped", "bare", "shell"))
        owner.send_signal(signal.SIGSTOP)
        os.kill(watchdog, signal.Signals[watchdog_gets])
        owner.kill()
    assert all(map(is_running, pids))
    retried = agent.act("Again", lambda: [*map(is_running, pids)], expect=[File("out.json", fact="out")], key="k")
    assert retried.result == [False] * 3


@pytest.mark.posix
def test_recovery_waits_through_within_for_an_effect_that_is_on_its_way(home, agent):
    program = """
import os, subprocess, perdure
def order():
    subprocess.Popen("sleep 0.5; echo sent >> outbox", shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    os.kill(os.getpid(), 9)
perdure.open("default").act("Order", order, key="k", expect=["file outbox within=30"])
"""
    assert python(program, home).code == KILLED
    send = Appender(home / "outbox")
    assert agent.act("Order", send, key="k", expect=["file outbox within=30"]).reason == "recovered" and send.calls == 1


@pytest.mark.parametrize(
    "crash_at",
    [
        "run.started",
        "attempt.returned:2",
        "verdict.committed:3",
        "attempt.returned:4",
        "step.ended:3",
        "evidence.read:6",
    ],
)
@pytest.mark.slow
@pytest.mark.posix
def test_the_example_finishes_after_a_kill(home, cli, crash_at):
    shutil.copytree(ROOT / "examples" / "release", home / "release", ignore=shutil.ignore_patterns("out", ".perdure"))
    assert cli("run", "release", env={"PERDURE_CRASH_AT": crash_at}).code == KILLED
    resumed = cli("run", "release", "--json")
    assert (resumed.code, resumed.json["resumed"], resumed.json["variables"]["tag"]) == (0, True, "1")
    assert [step["action"]["attempts"] for step in resumed.json["steps"][:4]] == [1] * 4
