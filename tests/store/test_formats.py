"""Stores of format 1 under this release, and the tables that format 2 added."""

import sys
import tarfile
from contextlib import closing

import apsw
import pytest

import perdure
from perdure.checks import File
from perdure.store import copies, health, location, migrations
from perdure.store.sqlite import salvage

import released
from support import run


@pytest.fixture
def first(home):
    with tarfile.open(released.FOLDER / "0.1.0" / "project.tar.xz") as archive:
        archive.extractall(home, filter="data")
    return home / ".perdure"


def keys(store):
    with perdure.open("keeper", store=store, embedder=None) as agent:
        return {action.key for action in agent.actions()}


def touch(store, action_id, is_open=0):
    sql = "INSERT INTO touches (source, open, shape, probe, action) VALUES ('file', ?, '', 'file', ?)"
    with store.transaction():
        return store.insert(sql, (is_open, action_id))


def touched(store):
    return [action for (action,) in store.query("SELECT action FROM touches WHERE action != '' ORDER BY n")]


@pytest.mark.any_store
def test_a_first_store_is_read_backed_up_and_moved(home, first):
    with closing(location.find(first).open(read_only=True)) as store:
        assert health.database(store).ok and store.format() == len(migrations.STEPS) and not store.is_behind()
        copies.back_up(store, home / "backup")
    copies.move(location.find(first), location.find(home / "moved"))
    assert "publish-2" in keys(home / "backup") == keys(home / "moved")


@pytest.mark.any_store
def test_a_damaged_first_store_is_salvaged_and_not_migrated(first, cli):
    with closing(apsw.Connection(str(first / "store.db"))) as connection:
        ((page,),) = connection.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'actions_recent'").fetchall()
    with (first / "store.db").open("r+b") as file:
        file.seek((page - 1) * 2048)
        file.write(bytes(2048))
    before = (first / "store.db").read_bytes()
    report = cli("doctor", "--json")
    assert report.code == 5 and (first / "store.db").read_bytes() == before
    assert "publish-2" in keys(report.json["salvage"]["store"])


@pytest.mark.any_store
@pytest.mark.parametrize("migrated", [False, True])
def test_salvage_keeps_the_rows_that_the_first_release_wrote(first, migrated):
    def counts(folder):
        with closing(apsw.Connection(str(folder / "store.db"))) as connection:
            tables = ("memories", "spaces", "edges", "runs", "vectors")
            return {name: connection.execute(f"SELECT count(*) FROM {name}").get for name in tables}

    if migrated:
        location.find(first).open().close()
    salvaged = salvage.salvage(first)
    assert counts(salvaged.store) == counts(first) and not salvaged.lost_memories
    with closing(location.find(salvaged.store).open()) as store:
        assert health.database(store).ok and store.scalar("SELECT min(old_terms) FROM spaces")


@pytest.mark.any_store
def test_a_store_that_the_first_release_salvaged_is_behind(first):
    with closing(apsw.Connection(str(first / "store.db"))) as connection:
        connection.execute("UPDATE journal SET kind = 'store.salvaged' WHERE n = (SELECT max(n) FROM journal)")
    with closing(location.find(first).open()) as store:
        assert store.is_behind()


def test_a_deleted_agents_touches_go_and_their_numbers_are_not_used_again(home, agent):
    store, kept = agent._ctx.store, agent.act("Stay", lambda: None, expect=[]).id
    with perdure.open("other", store=home / ".perdure", embedder=None) as other:
        gone = [one.act("Go", lambda: None, expect=[]).id for one in (other, other.scoped("alice"))]
        last = max(touch(store, action_id) for action_id in (gone[0], kept, *gone))
        other.delete(confirm=other.delete().confirmation)
    assert touched(store) == [kept] and touch(store, kept) > last


@pytest.mark.sqlite
def test_copies_keep_touches_but_for_those_of_lost_actions(home, agent):
    kept = agent.act("Stay", lambda: None, expect=[]).id
    touch(agent._ctx.store, kept)
    touch(agent._ctx.store, "lost", is_open=1)
    salvaged = salvage.salvage(home / ".perdure").store
    copies.move(location.find(agent.backup(home / "backup")), location.find(home / "moved"))
    for folder, left in ((salvaged, [kept, "*"]), (home / "moved", [kept, "lost", "*"])):
        with closing(location.find(folder).open()) as store:
            assert touched(store) == left


def as_of_format_1(agent):
    with agent._ctx.store.transaction():
        agent._ctx.store.query("UPDATE actions SET terms = json_remove(terms, '$.since')")


@pytest.mark.any_store
@pytest.mark.parametrize("matcher", [{}, {"contains": "3.10"}], ids=["held then", "failed then"])
def test_another_reading_of_a_first_baseline_is_no_change(home, agent, matcher):
    def bump():
        return agent.act("Bump", lambda: None, key="k", expect=File("version", **matcher), must_change=True)

    (home / "version").write_text("3.1")  # as 0.1.0 read the number below in YAML
    assert bump().status == "refuted"
    as_of_format_1(agent)
    (home / "version").write_text("3.10")
    again = bump()
    assert (again.status, again.attempts) == ("refuted", 1)


@pytest.mark.any_store
def test_another_reading_of_a_first_baseline_is_not_undone(home, agent):
    terms = {"key": "k", "expect": File("version", equals="3.12"), "in_flight": 0}
    (home / "version").write_text("3.1")
    code = "import os, perdure; perdure.open('default', store='.perdure').act('Bump', lambda: os._exit(9), key='k', "
    run([sys.executable, "-c", code + "expect=perdure.checks.File('version', equals='3.12'), in_flight=0)"], home)
    as_of_format_1(agent)
    (home / "version").write_text("3.10")
    again = agent.act("Bump", lambda: None, **terms, undo=(home / "undone").touch)
    assert (again.reason, again.attempts) == ("diverged", 1) and not (home / "undone").exists()


@pytest.mark.any_store
@pytest.mark.parametrize(("wanted", "ends"), [("made", ("verified", False)), ("another", ("refuted", True))])
def test_a_new_action_with_no_baseline_is_not_taken_for_one_of_the_first_format(home, agent, wanted, ends):
    def create():
        (home / "7").write_text("made")
        return {"id": 7}

    check = File("{result.id}", equals=wanted)
    action = agent.act("Create", create, expect=check, must_change=True, undo=(home / "7").unlink)
    assert (action.status, not (home / "7").exists()) == ends
