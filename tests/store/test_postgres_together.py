"""Callers that write at once share commits and round trips, and each answers only for its own."""

import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext

import psycopg
import pytest

import perdure
from perdure.store import health, location

import postgres
from support import eventually, python

pytestmark = [pytest.mark.slow, pytest.mark.any_store]

GATE = 77
# Each caller writes down what it was told, so that an answer which the store then forgot would show.
CALLERS = """
import os, perdure
from concurrent.futures import ThreadPoolExecutor
from perdure import checks

def append(path, line):
    with open(path, "a") as file:
        file.write(line + "\\n")

def send(name):  # in one step, since a kill half-way through an effect rightly ends as `unknown`
    try:
        os.link("letter", name)
    except FileExistsError:
        append("doubled", name)

def call(name):
    expect = [checks.File(name, contains="sent")]
    action = agent.act("Send " + name, lambda: send(name), key=name, expect=expect)
    append("told", f"{name} {action.status} {action.replayed}")

with perdure.open("default", store=os.environ["URL"], embedder=None) as agent, ThreadPoolExecutor(16) as pool:
    list(pool.map(call, [f"mail{number}" for number in range(160)]))
"""


@contextmanager
def store_at(url):
    with closing(location.find(url).open()) as store:
        store.query("CREATE TABLE sent (name text PRIMARY KEY, filler text)")
        yield store.acting_for(1)


def send(store, name, filler=""):
    store.query("INSERT INTO sent VALUES (?, ?)", (name, filler))
    return store.scalar("SELECT xmin::text FROM sent WHERE name = ?", (name,))


def together(server, store, *calls, then=lambda: None):
    """The futures of calls that came while an earlier commit was on its way."""
    with psycopg.connect(server.url()) as gate, ThreadPoolExecutor(len(calls) + 1) as pool:
        gate.execute(f"SELECT pg_advisory_xact_lock({GATE})")
        pool.submit(store.query, f"DO $$ BEGIN PERFORM pg_advisory_xact_lock({GATE}); END $$")
        try:
            eventually(lambda: server.sql(f"SELECT FROM pg_locks WHERE objid = {GATE} AND NOT granted"))
            futures = [*map(pool.submit, calls)]
            eventually(lambda: sum(map(len, [*store._session._commits._busy.values()])) == len(calls))
            then()
        finally:
            gate.rollback()
    return futures


@pytest.mark.parametrize("filler", ["", "x" * 3000])
def test_callers_share_one_commit_and_one_that_fails_fails_alone(server, filler):
    with store_at(server.new_store()) as store:
        futures = together(server, store, *(lambda name=name: send(store, name, filler) for name in "abcdef"))
        assert len({future.result() for future in futures} - {None}) == 1

        def half_good():
            with store.transaction():
                store.query("INSERT INTO sent VALUES ('half', '')")
                store.query("INSERT INTO sent VALUES ('a', '')")

        def stale():
            with store.lease("work"):
                server.sql(f"DELETE FROM {store.scalar('SELECT current_schema()')}.leases")
                send(store, "stale")

        good = [lambda name=name: send(store, name, filler) for name in "ghijkl"]
        futures = together(server, store, *good[:3], half_good, stale, lambda: send(store, "\ud800"), *good[3:])
        failures = [type(future.exception()) for future in futures if future.exception()]
        assert failures == [perdure.StoreError, perdure.LeaseLost, UnicodeEncodeError]
        assert store.query("SELECT name FROM sent ORDER BY name") == [(name,) for name in "abcdefghijkl"]


@pytest.mark.parametrize("how", ["request", "reply", "unnoticed"])
def test_a_shared_commit_whose_connection_is_lost_happens_once(server, how):
    with postgres.Proxy(server.port) as proxy, store_at(server.new_store(port=proxy.port)) as store:
        calls = [lambda name=name: send(store, name) for name in "abc"]
        futures = together(server, store, *calls, then=lambda: proxy.break_at(1, how))
        assert len({future.result() for future in futures} - {None}) == 1 and proxy.broken == 1


def test_a_process_that_is_paused_half_way_through_sending_holds_nobody_up(server, home):
    url = server.new_store(lease=1)
    pausing = f"""import os, signal
from perdure.store import location
from perdure.store.postgres import dialect
store, spell = location.find({url!r}).open(), dialect.statement
def pause_once(sql):
    if "paused" in sql:
        dialect.statement = spell
        os.kill(os.getpid(), signal.SIGSTOP)
    return spell(sql)
dialect.statement = pause_once
with store.transaction():
    for name in [*"abcdefghijklmnopqrst", "paused"]:
        store.query(f"INSERT INTO sent VALUES ('{{name}}', ?)", ("x" * 1000,))"""
    with store_at(url) as store, subprocess.Popen([sys.executable, "-c", pausing], cwd=home) as paused:
        try:
            os.waitid(os.P_PID, paused.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            eventually(lambda: not server.sql("SELECT FROM pg_stat_activity WHERE query LIKE 'INSERT INTO sent%'"))
            assert send(store, "other") and store.scalar("SELECT count(*) FROM sent") == 1
            paused.send_signal(signal.SIGCONT)
            assert paused.wait(60) == 0 and store.scalar("SELECT count(*) FROM sent") == 22
        finally:
            paused.kill()


@pytest.mark.parametrize("pooled", [False, *[True] * bool(postgres.PGBOUNCER)])
def test_kills_among_many_callers_lose_no_answer_and_double_no_effect(server, home, pooled):
    points = ["intent.writing", "intent.committed", "attempt.returned", "verdict.writing", "verdict.committed"]
    with server.pooler(2) if pooled else nullcontext(server) as front:
        (home / "letter").write_text("sent")
        env = {"URL": front.new_store()}
        for point, visit in zip(points, itertools.count(9)):
            assert python(CALLERS, home, env | {"PERDURE_CRASH_AT": f"{point}:{visit}"}).code == -9
        ran = python(CALLERS, home, env)
        assert ran.code == 0, ran.err
        assert len([*home.glob("mail*")]) == 160 and not (home / "doubled").exists()
        answered = set()
        for name, status, replayed in map(str.split, (home / "told").read_text().splitlines()):
            assert status == "verified" and (replayed == "True" or name not in answered)
            answered.add(name)
        with perdure.open("default", store=env["URL"], workspace=home, embedder=None) as agent:
            assert [event.kind for event in agent.log(limit=2000)].count("action.verified") == 160
            assert all(finding.ok for finding in health.records(agent._ctx.store))
