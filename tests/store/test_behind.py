"""A store knows when it may lack what was done: it is a copy, or its log was cut short."""

import os
import shutil
import subprocess
from contextlib import closing

import pytest

import perdure
from perdure.store import copies, location
from perdure.store.sqlite import salvage

import postgres
from support import python

pytestmark = pytest.mark.any_store

KILLED = """
import os, perdure
agent = perdure.open("default", embedder=None)
for number in range(5):
    agent.act("Pay", lambda: None, expect=[], key=str(number))
os.kill(os.getpid(), 9)
"""


def opened(store, home):
    return perdure.open("default", store=store, workspace=home, embedder=None)


def is_behind(store, read_only=True):
    with closing(location.find(store).open(read_only=read_only)) as found:
        return found.is_behind()


def move(source, target):
    copies.move(location.find(source), location.find(target))
    return target


def said(report):
    return " ".join(finding["detail"] for finding in report.json["findings"] if not finding["ok"])


@pytest.mark.parametrize("way", ["backup", "salvage"])
def test_a_copy_is_behind_wherever_it_goes(home, agent, way):
    copy = agent.backup(home / "copy") if way == "backup" else salvage.salvage(home / ".perdure").store
    put = copy.rename(home / "put")
    assert is_behind(put)
    assert is_behind(shutil.copytree(put, home / "files"))
    assert is_behind(move(put, home / "moved"))
    assert not agent._ctx.store.is_behind() and not is_behind(move(home / ".perdure", home / "new"))


def test_the_operator_says_when_a_store_is_behind_and_when_it_has_caught_up(home, agent, cli):
    copy = agent.backup(home / "copy")
    report = cli("doctor", "--json", "--store", copy)
    assert report.code == 0 and "a copy, made by a backup at 20" in said(report) and "--caught-up" in said(report)
    with opened(copy, home) as restored:
        assert cli("doctor", "--caught-up", "--store", copy, env={"PERDURE_ROLE": "agent"}).code == 4
        assert restored._ctx.store.is_behind()
        assert said(cli("doctor", "--caught-up", "--json", "--store", copy)) == ""
        assert not restored._ctx.store.is_behind()
        assert "the operator said" in said(cli("doctor", "--behind", "--json", "--store", copy))
        assert restored._ctx.store.is_behind()
        assert [event.kind for event in restored.log()][-2:] == ["store.caught_up", "store.behind"]


@pytest.fixture(scope="module")
def killed_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    assert python(KILLED, folder).code == -9
    return folder / ".perdure"


@pytest.fixture
def killed(killed_store, home):
    return shutil.copytree(killed_store, home / ".perdure")


@pytest.mark.parametrize("left", [0.99, 0.5, 0, None])
def test_a_log_that_was_cut_short_shows_even_after_more_commits(home, killed, left):
    log = killed / "store.db-wal"
    log.unlink() if left is None else os.truncate(log, int(log.stat().st_size * left))
    assert is_behind(killed)
    with opened(killed, home) as agent:
        for number in range(20):
            agent.send(str(number))
    assert is_behind(killed)


def test_doctor_tells_of_a_log_that_was_cut_short_until_the_store_has_caught_up(killed, cli):
    os.truncate(log := killed / "store.db-wal", log.stat().st_size // 2)
    before = log.read_bytes(), (killed / "store.db").read_bytes()
    report = cli("doctor", "--json")
    assert (report.code, report.json["salvage"]) == (5, None) and "log was cut short" in said(report)
    assert (log.read_bytes(), (killed / "store.db").read_bytes()) == before
    assert cli("doctor", "--caught-up").code == 0 and not is_behind(killed)


@pytest.mark.parametrize("left", ["all", "half a frame more", "no mark", "an empty mark", "a torn mark", "an old mark"])
def test_what_a_kill_or_a_power_cut_leaves_is_no_alarm(home, killed, left):
    mark, log = killed / "store.db-mark", killed / "store.db-wal"
    written = mark.read_bytes()
    if left == "half a frame more":
        log.write_bytes(log.read_bytes() + log.read_bytes()[32:1000])
    elif left == "no mark":
        mark.unlink()
    elif left == "an old mark":
        with opened(killed, home) as agent:
            agent.send("Later")
        mark.write_bytes(written)
    elif left != "all":
        mark.write_bytes(b"" if left == "an empty mark" else written[:16] + b"\x7f" + written[17:])
    assert not is_behind(killed) and not is_behind(killed, read_only=False)


def test_deleting_the_agent_that_wrote_last_is_no_alarm(home, agent):
    agent.delete(confirm=agent.delete().confirmation)
    assert not is_behind(home / ".perdure")


def test_an_older_database_file_put_among_a_stores_files_is_behind(home):
    opened(store := home / ".perdure", home).close()
    older = (store / "store.db").read_bytes()
    with opened(store, home) as agent:
        agent.send("Later")
    (store / "store.db").write_bytes(older)
    assert is_behind(store)


@pytest.mark.slow
def test_a_copy_is_behind_in_postgresql_too_and_a_move_is_not(home, agent, server):
    assert is_behind(move(agent.backup(home / "copy"), server.new_store()))
    url = move(home / ".perdure", server.new_store())
    assert not is_behind(url)
    with opened(url, home) as moved:
        assert is_behind(moved.backup(home / "of the server")) and not moved._ctx.store.is_behind()
    assert not is_behind(move(url, home / "back"))


@pytest.mark.slow
def test_a_restored_dump_is_behind_and_a_process_that_had_the_store_open_is_refused(home, server, cli):
    def tool(name, *words, **options):
        command = [postgres.PREFIX / "bin" / name, *words, server.url()]
        return subprocess.run(command, capture_output=True, check=True, **options).stdout

    with opened(url := server.url(schema="dumped"), home) as agent:
        dump = tool("pg_dump", "-n", "dumped")
        agent.send("After the dump")
        server.sql("DROP SCHEMA dumped CASCADE")
        tool("psql", "-q", "-v", "ON_ERROR_STOP=1", input=dump)
        with pytest.raises(perdure.StoreError, match="restored while this process had it open"):
            agent.act("Pay", (home / "paid").touch, expect=[])
        assert is_behind(url) and not (home / "paid").exists()
        with opened(url, home) as again:
            again.send("After the restore")
    assert "restored from a dump" in said(cli("doctor", "--json", "--store", url))
    assert cli("doctor", "--caught-up", "--store", url).code == 0 and not is_behind(url)
