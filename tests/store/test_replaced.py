"""A process whose store was replaced under it acknowledges nothing, and harms nothing of the new one."""

import os
import shutil
import subprocess
from contextlib import closing

import pytest

import perdure
from perdure.checks import File
from perdure.store import health, location

from support import Appender, python

pytestmark = pytest.mark.any_store

# By another process, since this one would drop its locks on a database by closing it.
SWAPS = {
    "moved away for a backup": "mv .perdure old && mv backup .perdure",
    "deleted for a backup": "rm -r .perdure && cp -r backup .perdure",
    "its database renamed into place": "rm .perdure/store.db-wal .perdure/store.db-shm && mv backup/store.db .perdure",
    "its database overwritten": "rm .perdure/store.db-wal .perdure/store.db-shm && cp backup/store.db .perdure",
}


def shell(command, home):
    subprocess.run(command, shell=True, cwd=home, check=True)


def opened(home, folder=".perdure"):
    return perdure.open("default", store=home / folder, embedder=None)


def refused():
    return pytest.raises(perdure.StoreError, match="replaced while this process had it open")


def fork():
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)


def assert_is_the_backup(home):
    with opened(home) as restored:
        assert [one.text for one in restored.inbox()] == ["Before"] and restored.actions() == []
        assert health.database(restored._ctx.store).ok


@pytest.fixture
def backed_up(home, agent):
    agent.send("Before")
    agent.backup(home / "backup")
    agent.send("After")
    return agent


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("forks", [False, True])
@pytest.mark.parametrize("swap", SWAPS)
def test_no_write_is_acknowledged_and_no_attempt_starts(home, backed_up, swap, forks):
    if forks:  # which closes the connection
        fork()
        (home / ".perdure/store.db-wal").touch()
        (home / ".perdure/store.db-shm").touch()
    shell(SWAPS[swap], home)
    with refused():
        backed_up.send("Lost")
    with refused():
        backed_up.act("Pay", (home / "paid").touch, key="k", expect=[File("paid")])
    backed_up.close()
    assert not (home / "paid").exists()
    assert_is_the_backup(home)


@pytest.mark.parametrize("swap", SWAPS)
def test_no_verdict_is_acknowledged(home, backed_up, swap):
    with refused():
        backed_up.act("Restore", lambda: shell(SWAPS[swap], home), expect=[])
    backed_up.close()
    assert_is_the_backup(home)


@pytest.mark.parametrize("how", ["cp", "mv"])
def test_a_database_swapped_beside_the_old_ones_log_is_refused_until_that_is_gone(home, backed_up, how):
    shell(f"{how} backup/store.db .perdure", home)
    with refused():
        backed_up.send("Lost")
    backed_up.close()
    with pytest.raises(perdure.StoreError, match=r"delete store\.db-wal and store\.db-shm"):
        opened(home)
    shell("rm .perdure/store.db-wal .perdure/store.db-shm", home)
    with opened(home):  # and the new database's own log stops nobody
        assert_is_the_backup(home)


@pytest.mark.parametrize("harm", ["rm -r .perdure", "mv .perdure old", 'rm -r "$PWD"'])
def test_a_store_that_is_gone_takes_no_write(home, agent, harm):
    shell(harm, home)
    with refused():
        agent.send("Lost")


def test_no_lease_is_taken_in_a_store_that_was_made_again(home, agent):
    agent.act("Pay", lambda: None, key="k", expect=[])
    shutil.rmtree(home / ".perdure")
    with opened(home) as new:
        with refused():
            agent.act("Pay", lambda: None, key="k", expect=[])
        with refused():
            agent._ctx.store.lease("a")
        assert not new._ctx.store.is_leased("a") and not agent._ctx.store.put_back()


def test_a_renamed_project_keeps_what_is_written(home, agent, tmp_path):
    renamed = home.rename(tmp_path / "renamed")
    agent.send("Kept")
    agent.close()
    with opened(renamed) as again:
        assert [one.text for one in again.inbox()] == ["Kept"] and not again._ctx.store.is_behind()


def test_a_store_that_is_put_back_goes_on_and_its_keys_stay_owned(home, agent):
    send = Appender(home / "mail")

    def clean_and_send():
        shutil.rmtree(home / ".perdure")
        assert agent._ctx.store.put_back()
        with opened(home) as second:
            assert second.act("Send", send, key="k", expect=[File("mail")], wait=0).status == "running"
        send()

    action = agent.act("Send", clean_and_send, key="k", expect=[File("mail")])
    assert (action.status, action.error, send.calls) == ("verified", None, 1)
    with closing(location.find(home / ".perdure").open()) as store:
        assert not store.is_behind() and not store.is_leased(action.id)


def test_a_checkpoint_or_a_vacuum_by_another_process_is_no_swap(home, agent):
    agent.send("x" * 2000)
    grow_and_shrink = """import apsw
for sql in ("CREATE TABLE big AS SELECT zeroblob(99999)", "DROP TABLE big; VACUUM"):
    apsw.Connection(".perdure/store.db").execute(sql + "; PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
"""
    assert python(grow_and_shrink, home).code == 0
    agent.send("Kept")
