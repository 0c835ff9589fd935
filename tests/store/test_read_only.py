"""A store that this process cannot write: its file, its folder, its mount or its server."""

import json
import os
import shutil
import sys
import tarfile
from contextlib import closing

import pytest

import perdure
from perdure.checks import File
from perdure.store import location
from perdure.store.sqlite import read_only

import released
from support import run

pytestmark = pytest.mark.any_store

# One process for all the commands, since root must give up a capability for a file's mode to count.
COMMANDS = """
import json, os, sys
sys.path.insert(0, sys.argv[1])
import in_process
ran = [in_process.call(words, ".", dict(os.environ)) for words in json.loads(sys.argv[2])]
print(json.dumps([[one.code, one.out + one.err] for one in ran]))
"""
READS = [
    ["status"],
    ["doctor"],
    ["log"],
    ["actions"],
    ["memories"],
    ["recall", "Friday"],
    ["goal", "list"],
    ["inbox", "--history"],
]
WRITES = [
    ["remember", "More"],
    ["do", "Touch", "--expect", "file made", "--", "touch", "made"],
    ["prune", "--older-than", "1d"],
]


def fill(agent):
    agent.tell("Never deploy on a Friday")
    agent.act("Print", "echo printed", expect=[])
    agent.intend("Left open", expect=File("never"), deadline=0.001)
    agent.goal("Some day", done=[File("never")])
    agent.save()


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.parent.name != "locks"}


def protect(store, how):
    """The words that start a program for which the store is read-only."""
    if how == "mount":
        if not shutil.which("bwrap"):
            pytest.skip("bubblewrap is not installed")
        if run(["bwrap", "--dev-bind", "/", "/", "true"], store).code:
            pytest.skip("bubblewrap cannot make a mount here")
        return ["bwrap", "--dev-bind", "/", "/", "--ro-bind", store, store]
    for path in {"file": [store / "store.db"], "folder": [store], "all": [store, *store.rglob("*")]}[how]:
        path.chmod(0o500 if path.is_dir() else 0o400)
    return ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)


@pytest.mark.parametrize(
    ("how", "state"),
    [
        ("file", "closed"),
        ("folder", "closed"),
        ("mount", "closed"),
        ("all", "format 1"),
        ("mount", "in use"),
        ("all", "log"),
    ],
)
def test_it_is_read_and_backed_up_and_a_write_is_refused(home, request, how, state):
    store = home / ".perdure"
    if state == "format 1":
        with tarfile.open(released.FOLDER / "0.1.0" / "project.tar.xz") as archive:
            archive.extractall(home, filter="data")
    agent = perdure.open("keeper", store=home / "first" if state in ("log", "format 1") else store, workspace=home)
    request.addfinalizer(agent.close)
    fill(agent)
    if state == "log":  # as a kill leaves it, and with no index
        assert run(["cp", "-r", "first", store], home).code == 0
        (store / "store.db-shm").unlink()
    elif state == "closed":
        agent.close()
    before = state == "in use" or files(store)  # reading them here would drop this process's locks

    reads = [*READS, ["diff", "c"], ["backup", "copy"]]
    commands = json.dumps([["--agent", "keeper", *words] for words in (*reads, *WRITES)])
    helpers = os.path.dirname(sys.modules["support"].__file__)
    ran = run([*protect(store, how), sys.executable, "-c", COMMANDS, helpers, commands], home)
    assert ran.code == 0, ran.err
    assert [(words, said) for words, (code, said) in zip(reads, ran.json, strict=False) if code] == []
    assert all(code == 5 and "is read-only here" in said for code, said in ran.json[len(reads) :]), ran.json[
        len(reads) :
    ]
    assert "Friday" in ran.json[0][1] and not (home / "made").exists() and (state == "in use" or files(store) == before)
    assert all(path.stat().st_mode & 0o200 for path in (home / "copy").rglob("*"))
    with perdure.open("keeper", store=home / "copy") as copy:
        assert copy.recall("Friday") and copy._ctx.store.writable


def test_a_reader_without_locks_notices_a_writer(home, monkeypatch):
    def write(text):
        code = f"import perdure; perdure.open('default', store='.perdure').tell({text!r})"
        assert run([sys.executable, "-c", code], home).code == 0

    with perdure.open("default", store=home / ".perdure", embedder=released.embed) as agent:
        agent.remember("She takes tea")
        agent.act("Unembedded", str, expect=[])
    monkeypatch.setattr(read_only, "can_write", lambda _: False)
    with perdure.open("default", store=home / ".perdure", embedder=released.embed) as agent:
        store = agent._ctx.store
        assert not store.writable and agent.recall("drink")[0].text == "She takes tea"
        with pytest.raises(perdure.StoreError, match="while it was being read"), store.transaction(write=False):
            write("First")
            store.query("SELECT count(*) FROM memories")
        write("Second")
        assert {"First", "Second"} < {one.text for one in agent.memories()}


@pytest.mark.slow
def test_a_standby_is_read_and_backed_up(home, cli, server):
    url = server.new_store()
    with perdure.open("default", store=url, workspace=home, embedder=None) as agent:
        fill(agent)
        assert agent._ctx.store.writable
    with server.replica() as standby:
        there = url.replace(f":{server.port}/", f":{standby.port}/")
        with closing(location.find(there).open()) as store:
            assert not store.writable
        for words in [*READS, ["diff", "c"], ["backup", "copy"]]:
            assert (ran := cli(*words, "--store", there)).code == 0, (words, ran.err)
        for words in WRITES:
            assert "is read-only here" in cli(words[0], "--store", there, *words[1:]).err
