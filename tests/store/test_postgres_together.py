"""Callers that write at once share commits and round trips, and each answers only for its own."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext

import psycopg
import pytest

import perdure
from perdure import checks
from perdure.store import health, location
from perdure.store.postgres import merging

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
def store_at(url, **options):
    with closing(location.find(url).open(**options)) as store:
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


@pytest.mark.parametrize("words", ["Ship \\ 'the' \"crate\" {é,NULL}\n", "A NUL \0"])
def test_actions_that_share_their_commits_store_what_they_would_alone(server, home, words):
    def stored(agent):
        """Every row, with what differs from one run to the next left out."""
        store = agent._ctx.store
        assert all(finding.ok for finding in health.records(store)) and len(agent.recall("parcel")) == 4
        tables = {
            "actions": "key, intent, status, changed, attempts, free, checks, ending, result, created_at <= updated_at",
            "memories": "kind, status, live, text, terms, key",
            "journal": "kind, replace(payload, coalesce(subject, ''), '')",
            "touches": "source, shape, probe, open",
            "spaces": "indexed, live",
            "leases": "name",
        }
        return [sorted(store.query(f"SELECT {cells} FROM {table}"), key=repr) for table, cells in tables.items()]

    def act(agent, name, then=lambda: None):
        def tool():
            then()
            (home / name).write_text("sent")
            return words

        (home / name).unlink(missing_ok=True)
        return agent.act(
            f"Send parcel {words.rstrip(chr(0))}", tool, key=name, expect=[checks.File(name, equals="sent")]
        )

    with perdure.open("default", store=server.new_store(), workspace=home, embedder=None) as agent:
        assert all(act(agent, name) for name in "abcd")
        alone = stored(agent)
    with perdure.open("default", store=server.new_store(), workspace=home, embedder=None) as agent:
        store, attempting, go = agent._ctx.store, threading.Barrier(5), threading.Event()
        with ThreadPoolExecutor(4) as pool:
            start = [lambda name=name: pool.submit(act, agent, name, wait) for name in "abcd"]
            wait = lambda: (attempting.wait(30), go.wait(30))  # noqa: E731
            started = together(server, store, *start)
            attempting.wait(30)
            together(server, store, *[go.set] * 4)
        assert all(future.result().result() for future in started) and stored(agent) == alone
        assert store.scalar("SELECT count(DISTINCT xmin::text) FROM journal WHERE kind LIKE 'action.%'") == 2


def test_changes_to_one_row_by_two_callers_are_not_merged():
    def changes(*ids):
        return [("UPDATE goals SET status = ? WHERE id = ?", ("done", one)) for one in ids]

    assert len(merging.writes([changes("a", "b"), changes("c", "d")])) == 2
    assert merging.writes([changes("a", "b"), changes("b", "a")]) == changes("a", "b", "b", "a")


def test_of_callers_who_ask_for_a_lease_in_one_round_trip_one_gets_it_and_each_its_own_rows(server):
    with store_at(server.new_store()) as store, ThreadPoolExecutor(7) as pool, psycopg.connect(server.url()) as gate:
        gate.execute(f"SELECT pg_advisory_xact_lock({GATE})")
        pool.submit(store.look_up, f"SELECT pg_advisory_xact_lock({GATE})", ())
        eventually(lambda: server.sql(f"SELECT FROM pg_locks WHERE objid = {GATE} AND NOT granted"))
        read = "SELECT unnest(string_to_array(?, ' ')), txid_current()"
        asked = [("a", "x y"), ("b", ""), ("a", "z"), ("c", "w"), ("a", "v")]
        futures = [pool.submit(store.lease_and_query, name, read, (text,)) for name, text in asked]
        eventually(lambda: len(store._session._errands._busy[None]) == len(asked))
        gate.rollback()
        leases, rows = zip(*(future.result() for future in futures), strict=True)
        assert sorted(lease.name for lease in leases if lease) == ["a", "b", "c"]
        assert [" ".join(word for word, _ in found) for found in rows] == [text for _, text in asked]
        assert len({transaction for found in rows for _, transaction in found}) == 1
        for lease in filter(None, leases):
            lease.release()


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


@pytest.mark.parametrize(("wanted", "pooled"), [("lease", False), ("turn", bool(postgres.PGBOUNCER))])
def test_a_process_that_is_paused_in_the_middle_of_a_large_statement_holds_nobody_up(server, home, wanted, pooled):
    pausing = """import os, signal, sys, perdure
from perdure.store import location
from perdure.store.postgres.wire import Wire
store, send = location.find(sys.argv[1]).open(), Wire._send
def pausing_before_its_sync(part):
    yield from part
    if "INTO sent" in part[-1][0]:
        Wire._send = send
        os.kill(os.getpid(), signal.SIGSTOP)
Wire._send = lambda wire, parts: send(wire, map(pausing_before_its_sync, parts))
with store.lease("work") if sys.argv[2] == "lease" else store.fence("work"):
    try:
        store.query("INSERT INTO sent VALUES ('paused', ?)", ("x" * 100_000,))
    except perdure.LeaseLost:
        pass"""
    with server.pooler(4) if pooled else nullcontext(server) as front:
        command = [sys.executable, "-c", pausing, url := front.new_store(lease=2), wanted]
        with store_at(url, wait=8) as store, subprocess.Popen(command, cwd=home) as paused:
            try:
                os.waitid(os.P_PID, paused.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                with store.lease("work", 60) if wanted == "lease" else nullcontext():
                    assert send(store, "other") and store.scalar("SELECT count(*) FROM sent") == 1
                paused.send_signal(signal.SIGCONT)
                assert paused.wait(60) == 0
                assert store.scalar("SELECT count(*) FROM sent") == (1 if wanted == "lease" else 2)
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
