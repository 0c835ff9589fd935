"""A key stays its owner's across a fork, and is free when the owner dies, whatever children it leaves."""

import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

import perdure
from perdure.checks import File
from perdure.store import location
from perdure.system import locks

from support import Appender, eventually, is_running, pid_in

pytestmark = pytest.mark.any_store

PRELUDE = """
import multiprocessing, os, signal, sys, threading, warnings, perdure
from pathlib import Path
from perdure.checks import File
from perdure.system import children, locks
warnings.simplefilter("ignore")

def opened():
    return perdure.open("default", store=sys.argv[1], workspace=".", embedder=None)

def ready(*words):
    print("ready", *words, flush=True)
    sys.stdin.readline()

def leave_a_helper():
    started, tell = os.pipe()
    if not os.fork():
        os.write(tell, b"!")
        signal.pause()
    os.read(started, 1)
"""


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store(request, home):
    if request.param == "sqlite":
        return str(home / ".perdure")
    return request.getfixturevalue("server").new_store(lease=3600)


def opened(store, home):
    return perdure.open("default", store=store, workspace=home, embedder=None)


@contextmanager
def owner(code, home, argument):
    """A process, and the words with which it said that it is ready. All that it forked ends with the block."""
    command = [sys.executable, "-c", PRELUDE + code, argument]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=home, text=True, start_new_session=True, **pipes) as process:
        try:
            ready, *words = process.stdout.readline().split()
            assert ready == "ready"
            yield process, words
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def kill(process):
    process.kill()
    process.wait()


def test_a_child_that_leaves_the_tool_frees_no_key_commits_nothing_and_undoes_nothing(home, store):
    code = """
def send():
    statuses = []
    for leave in (lambda: sys.exit(0), lambda: sys.exit(3), lambda: 1 / 0, lambda: None):
        if not (child := os.fork()):
            return leave()
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    ready(*statuses)
    print("sent", file=open("mail", "a"), flush=True)

with opened() as agent:
    print(agent.act("Send", send, undo=Path("undone").touch, key="k", expect=[File("mail")]).status)
"""
    send = Appender(home / "mail")
    with owner(code, home, store) as (process, statuses), opened(store, home) as second:
        assert statuses == ["0", "3", "1", "0"]
        assert second.act("Send", send, key="k", expect=[File("mail")], wait=0).status == "running"
        assert process.communicate("\n")[0] == "verified\n"
        assert second.act("Send", send, key="k", expect=[File("mail")]).replayed
    assert send.calls == 1 and not (home / "undone").exists()


@pytest.mark.parametrize(("leave", "status"), [("sys.exit(3)", "3"), ("1 / 0", "1"), ("None", "0")])
def test_a_child_that_leaves_an_async_tool_runs_nothing_else_of_its_parents(home, leave, status):
    code = f"""
import asyncio

async def send():
    if not (child := os.fork()):
        signal.alarm(10)
        return {leave}
    note(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

def note(word):
    print(word, file=open("mail", "a"), flush=True)

async def main():
    try:
        await opened().aio.act("Send", send, key="k", expect=[File("mail")])
    finally:
        note("end")

signal.alarm(30)
asyncio.run(main())
ready()
"""
    with owner(code, home, str(home / ".perdure")):
        assert (home / "mail").read_text().split() == [status, "end"]


def test_a_pool_that_outlives_a_killed_owner_keeps_no_key(home, store):
    code = """
def send():
    pool = multiprocessing.get_context("fork").Pool(1)
    worker = pool.apply(os.getpid)
    pool.apply_async(signal.pause)
    leave_a_helper()
    print("sent", file=open("mail", "a"), flush=True)
    ready(worker)

opened().act("Send", send, key="k", expect=[File("mail")])
"""
    send = Appender(home / "mail")
    with owner(code, home, store) as (process, _), opened(store, home) as second:
        assert second.act("Send", send, key="k", expect=[File("mail")], wait=0).status == "running"
        kill(process)
        action = second.act("Send", send, key="k", expect=[File("mail")], wait=0)
        assert (action.status, action.reason, send.calls) == ("verified", "recovered", 1)


def test_the_workers_of_a_tools_pool_can_use_the_agent(home, store):
    code = """
def part(number):
    own = agent.act("Part", Path(f"part{number}").touch, key=f"part{number}", expect=[File(f"part{number}")])
    return own.status, agent.act("All", Path("twice").touch, key="all", expect=[], wait=0).status

def every_part():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(part, range(2))

agent = opened()
action = agent.act("All", every_part, key="all", expect=[])
ready(action.status, *sum(map(list, action.result), []))
"""
    with owner(code, home, store) as (_, statuses):
        assert statuses == ["unchecked", *["verified", "running"] * 2] and not (home / "twice").exists()


def test_a_child_neither_ends_its_parents_command_nor_keeps_it_from_being_ended(home):
    code = """
with locks.NativeLock.take(".", "fence") as fence:
    with children.start("echo $$ > pid; exec sleep 600", cwd=Path(), env={}, fence=fence.descriptor):
        if not (child := os.fork()):
            sys.exit()
        os.waitpid(child, 0)
        leave_a_helper()
        ready()
"""
    fence = locks.NativeLock(str(home), "fence")
    with owner(code, home, "") as (process, _):
        command = pid_in(home / "pid")
        watchdog = int(Path(f"/proc/{command}/stat").read_text().rpartition(")")[2].split()[1])
        os.kill(watchdog, signal.SIGSTOP)
        try:
            kill(process)
            assert is_running(command) and fence.is_held()
        finally:
            os.kill(watchdog, signal.SIGCONT)
        eventually(lambda: not is_running(command) and not fence.is_held())


@pytest.mark.parametrize("kind", [locks.RangeLock, locks.PooledRangeLock, locks.FileLock])
def test_a_lock_is_its_takers_alone(home, kind):
    code = """
with getattr(locks, sys.argv[1]).take(".", "a"):
    if not (child := os.fork()):
        sys.exit()
    os.waitpid(child, 0)
    leave_a_helper()
    ready()
"""
    with owner(code, home, kind.__name__) as (process, _):
        assert kind.take(str(home), "a") is None
        kill(process)
        kind.take(str(home), "a").release()


def test_a_fork_cannot_come_between_opening_a_lock_and_making_it_private(home):
    code = """
real_open = os.open
forker = threading.Thread(target=leave_a_helper)

def open_and_dawdle(*arguments):
    os.open = real_open
    descriptor = real_open(*arguments)
    forker.start()
    forking.wait()
    return descriptor

forking = threading.Event()
os.register_at_fork(before=forking.set)
os.open = open_and_dawdle
lock = locks.NativeLock.take(".", "a")
forker.join()
ready()
"""
    with owner(code, home, "") as (process, _):
        kill(process)
        assert not locks.NativeLock(str(home), "a").is_held()


@pytest.mark.slow
def test_a_helper_does_not_keep_a_killed_owners_transaction_open(home, server):
    code = """
store = opened()._ctx.store
with store.lease("a"), store.transaction():
    store.query("SELECT 1")
    leave_a_helper()
    ready()
"""
    url = server.new_store(lease=3600)
    with owner(code, home, url) as (process, _), closing(location.find(url).open(wait=20)) as second:
        kill(process)
        second.lease("a").release()
