"""A server that was stopped with SIGSTOP answers nothing, and its kernel keeps every connection open."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import perdure
from perdure import checks
from perdure.checks import permissions, runner
from perdure.store import location

import postgres
from support import eventually

pytestmark = [pytest.mark.slow, pytest.mark.any_store]

WAIT = 4  # the most that a busy machine can be given while a silence is noticed at its soonest


def impatient(url):
    return closing(location.find(url).open(wait=WAIT))


def note(store, name):
    store.query("INSERT INTO tied VALUES (?)", (name,))


def test_every_kind_of_call_gets_an_error_and_the_store_works_again_afterwards(server):
    inside, frozen = threading.Event(), threading.Event()

    def half_way(store):
        with store.transaction():
            note(store, 1)
            store.scalar("SELECT 1")
            inside.set()
            frozen.wait()
            store.scalar("SELECT 2")

    def bulky(store):  # more than the kernel will take
        with store.acting_for(7).transaction():
            store.add_output("a", bytes(32 << 20))

    with ExitStack() as held:
        fronts = [server, *([held.enter_context(server.pooler(4))] if postgres.PGBOUNCER else [])]
        calls = [lambda front=front: location.find(front.new_store()).open(wait=WAIT) for front in fronts]
        calls += [lambda front=front: location.find(front.url()).exists(WAIT) for front in fronts]
        stores = []
        for front in fronts:
            for call in (lambda one: one.scalar("SELECT 1"), lambda one: one.lease("work"), bulky):
                stores.append(store := held.enter_context(impatient(front.new_store())))
                calls += [lambda call=call, store=store: call(store)] * (1 if call is bulky else 3)
        lease = stores[0].lease("held")
        with ThreadPoolExecutor(len(calls) + 2) as pool:
            futures = [pool.submit(half_way, held.enter_context(impatient(server.new_store())))]
            inside.wait(30)
            with server.frozen():
                frozen.set()
                futures += map(pool.submit, calls)
                errors = [future.exception(120) for future in futures]
                pool.submit(lease.release).result(120)
        assert all(isinstance(error, perdure.StoreError) and "cannot reach" in str(error) for error in errors), errors
        assert not any("may not have" in str(error) for error in errors)
        for store in stores:
            with store.lease("work", 20), store.lease("held", 20):
                note(store.acting_for(8), 1)


def test_a_commit_that_was_not_answered_is_said_to_be_in_doubt_and_happens_at_most_once(server):
    with impatient(server.new_store()) as store:
        store.query("CREATE TABLE sent (note text)")
        with server.frozen(), pytest.raises(perdure.StoreError, match="may or may not have happened, or may happen"):
            store.query("INSERT INTO sent VALUES ('once')")
        assert eventually(lambda: store.query("SELECT note FROM sent")) == [("once",)]


def test_a_call_goes_on_when_only_its_own_connection_froze(server):
    with impatient(server.new_store()) as store:
        store.query("CREATE TABLE sent (note text)")
        with server.frozen(pid := store.scalar("SELECT pg_backend_pid()")):
            store.query("INSERT INTO sent VALUES ('once')")
        eventually(lambda: pid not in server.children())
        assert store.query("SELECT note FROM sent") == [("once",)]


def test_a_long_statement_is_waited_for_and_runs_once(server):
    with impatient(server.new_store()) as store:
        store.query("CREATE SEQUENCE calls")
        assert store.scalar("SELECT pg_sleep(4.5) IS NULL FROM nextval('calls')") is False
        assert store.scalar("SELECT nextval('calls')") == 2


def test_the_sql_check_is_unreadable_and_keeps_no_thread_waiting(server, agent, monkeypatch):
    monkeypatch.setenv("SHOP", server.url())
    check, before = checks.Sql(checks.Env("SHOP"), query="SELECT pg_sleep(60)", timeout=2), {*threading.enumerate()}
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(runner.run, check, permissions.place_of(agent._ctx, "."))
        eventually(lambda: reading.done() or server.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        with server.frozen():
            assert reading.result(60).evidence["outcome"] == "unreadable"
            pool.shutdown()
            eventually(lambda: {*threading.enumerate()} <= before)
