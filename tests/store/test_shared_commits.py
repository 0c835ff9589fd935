"""Threads that write together share a commit, and each still answers only for what is on disk."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import pytest

import perdure

from support import eventually, python

pytestmark = pytest.mark.sqlite


@pytest.fixture
def store(agent):
    agent._ctx.store.query("CREATE TABLE marks (name TEXT)")
    return agent._ctx.store


def on_disk(store):
    with closing(apsw.Connection(str(store.folder / "store.db"))) as other:
        return {name for (name,) in other.execute("SELECT name FROM marks")}


def write(store, name, then=lambda: None):
    with store.transaction(brief=True):
        store.query("INSERT INTO marks VALUES (?)", (name,))
        then()
    return on_disk(store)


def together(store, *calls):
    """The futures of a first writer, and of calls that come while it has its turn."""
    inside = threading.Event()

    def wait_for_the_rest():
        inside.set()
        eventually(lambda: len(store._turns._waiting) == len(calls))

    with ThreadPoolExecutor(len(calls) + 1) as pool:
        first = pool.submit(write, store, "first", wait_for_the_rest)
        inside.wait(30)
        return [first, *map(pool.submit, calls)]


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    monkeypatch.setattr("perdure.store.sqlite.turns._PATIENCE_SECONDS", 30)


def test_writers_that_come_together_return_after_one_commit(store):
    commits = []
    store._connection.set_commit_hook(lambda: bool(commits.append(1)))
    futures = together(store, *(lambda name=name: write(store, name) for name in "abc"))
    assert [future.result() for future in futures] == [{"first", "a", "b", "c"}] * 4
    assert len(commits) == 1


def test_one_that_fails_takes_only_its_own_writes_with_it(store):
    first, bad, good = together(store, lambda: write(store, "bad", lambda: 1 / 0), lambda: write(store, "good"))
    assert isinstance(bad.exception(), ZeroDivisionError)
    assert "first" in first.result() and good.result() == {"first", "good"}


def test_a_reader_is_given_nothing_that_is_not_yet_on_disk(store):
    _, reader = together(store, lambda: (store.query("SELECT name FROM marks"), on_disk(store)))
    assert reader.result() == ([("first",)], {"first"})


def test_a_commit_that_fails_fails_for_all_who_shared_it(store):
    store._connection.set_commit_hook(lambda: True)  # which refuses it
    futures = together(store, lambda: write(store, "a"), lambda: store.query("SELECT name FROM marks"))
    assert all(isinstance(future.exception(), perdure.StoreError) for future in futures)
    store._connection.set_commit_hook(None)
    assert write(store, "later") == {"later"}


def test_a_rollback_by_sqlite_itself_is_not_taken_for_a_commit(store):
    store.query("CREATE TRIGGER t AFTER INSERT ON marks WHEN NEW.name = 'x' BEGIN SELECT RAISE(ROLLBACK, 'no'); END")
    first, bad, other = together(store, lambda: write(store, "x"), lambda: write(store, "other"))
    assert isinstance(first.exception(), perdure.StoreError) and isinstance(bad.exception(), perdure.StoreError)
    assert on_disk(store) == (set() if other.exception() else {"other"})


def test_a_writer_commits_by_itself_if_the_next_never_comes(store, monkeypatch):
    monkeypatch.setattr("perdure.store.sqlite.turns._PATIENCE_SECONDS", 0.01)
    store._turns._waiting.add("a thread that was interrupted")
    assert write(store, "alone") == {"alone"}


def test_closing_the_store_commits_what_waits(store):
    store._turns._waiting.add("a thread that is slow to come")
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write, store, "waiting")
        eventually(lambda: store._turns.shared)
        store.close()
    assert writer.result() == {"waiting"}


def test_a_forked_child_leaves_no_commit_to_its_parents_threads(home):
    program = """
import os, perdure
turns = perdure.open("default", store=".perdure", embedder=None)._ctx.store._turns
turns._waiting.add("a thread that waits for its turn")
if not os.fork():
    os._exit(len(turns._waiting))
print(os.wait()[1], len(turns._waiting))
"""
    assert python(program, home).out.split() == ["0", "1"]
