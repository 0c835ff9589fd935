import os
import random
import shutil
import stat
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import perdure
from perdure.checkpoints import scan, writeback
from perdure.checks import File, Http, Sql, stamps
from perdure.store.tables import blobs

import postgres
from support import KILLED, Appender, eventually, run, store_bytes


def write(home, **files):
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)


def tree(home):
    """Every path but the store's, with its kind, mode and content."""
    found = {}
    for folder, folders, files in os.walk(home):
        folders[:] = [name for name in folders if name != ".perdure"]
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            found[path.relative_to(home).as_posix()] = (
                mode,
                os.readlink(path) if path.is_symlink() else stat.S_ISREG(mode) and path.read_bytes(),
            )
    return found


names = st.sampled_from(["a", "b", "é 1", "x\udcff", "-n\nl"])
leaves = st.tuples(st.binary(max_size=3), st.sampled_from([0o644, 0o755, 0o400])) | st.sampled_from(
    ["a", "..", "/nowhere"]
)
trees = st.dictionaries(
    names, st.recursive(leaves, lambda inner: st.dictionaries(names, inner, max_size=3), max_leaves=6)
)


def build(folder, layout):
    for path in folder.iterdir():
        if path.name != ".perdure":
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    for name, item in layout.items():
        if isinstance(item, dict):
            (folder / name).mkdir(0o700 if len(item) % 2 else 0o755)
            build(folder / name, item)
        elif isinstance(item, str):
            (folder / name).symlink_to(item)
        else:
            (folder / name).write_bytes(item[0])
            (folder / name).chmod(item[1])


@settings(max_examples=120)
@given(trees, trees)
@pytest.mark.linux  # the others refuse some of its names
@pytest.mark.slow(both_stores=True)
def test_restore_reproduces_any_tree_and_its_undo_the_other(tmp_path, first, second):
    with (
        tempfile.TemporaryDirectory() as name,
        perdure.open("a", store=tmp_path / ".perdure", workspace=name, embedder=None) as agent,
    ):
        home = Path(name)
        build(home, first)
        before, checkpoint = tree(home), agent.checkpoint()
        build(home, second)
        after = tree(home)
        assert bool(agent.diff(checkpoint)) == (before != after)
        undo = agent.restore(checkpoint)
        assert (tree(home), undo.restored.left, agent.diff(checkpoint)) == (before, {}, [])
        agent.restore(undo)
        assert tree(home) == after


@pytest.mark.posix
def test_a_file_that_a_subprocess_edited_gets_its_bytes_back(home, cli):
    write(home, **{"src/a.txt": "one\r\n", "gone.txt": "x"})
    taken = cli("checkpoint", "start", "--json").json
    run(["sh", "-c", "echo two > src/a.txt; rm gone.txt; touch new"], home)
    assert cli("diff", taken["id"][:8]).out.split() == ["removed", "gone.txt", "added", "new", "modified", "src/a.txt"]
    assert cli("restore", taken["id"], env={"PERDURE_ROLE": "agent"}).code == 4
    restored = cli("restore", taken["id"])
    assert "1 put back, 1 made again, 1 removed" in restored.out and (home / "src/a.txt").read_bytes() == b"one\r\n"
    assert [one["label"][:6] for one in cli("checkpoints", "--json").json] == ["start", "before"]


def test_unchanged_files_are_not_read_again_and_an_edit_within_a_tick_is_seen(home, agent, monkeypatch):
    opened, read_file = [], scan.read_file
    monkeypatch.setattr(
        scan, "read_file", lambda path, writer: opened.append(Path(path).name) or read_file(path, writer)
    )
    write(home, old="1", edited="1")
    edited_at = (home / "edited").stat().st_ctime_ns
    eventually(lambda: stamps.is_settled(edited_at, time.time_ns()))  # a younger file's status proves nothing
    agent.checkpoint()
    opened.clear()
    agent.checkpoint()
    assert opened == []
    # A clock that stands still, as a coarse one does between two quick edits.
    statuses, frozen = scan._statuses, time.time_ns() + 10**10
    monkeypatch.setattr(
        scan,
        "_statuses",
        lambda path: [(*s[:3], frozen, frozen, s[5]) if s[0] == "edited" else s for s in statuses(path)],
    )
    checkpoint = agent.checkpoint()
    write(home, edited="2")
    assert [one.path for one in agent.diff(checkpoint)] == ["edited"] and "old" not in opened


def test_contents_are_stored_once_and_compressed_and_a_large_file_comes_back(home, agent):
    large = random.Random(1).randbytes(1000) * 10_000
    for name in ("a", "b"):
        (home / name).write_bytes(large)
    checkpoint = agent.checkpoint()
    assert checkpoint.bytes == 2 * len(large) > 20 * len(store_bytes(agent.store))
    (home / "a").unlink()
    agent.prune_checkpoints(keep=1)
    agent.restore(checkpoint)
    assert (home / "a").read_bytes() == large


@pytest.mark.posix
def test_what_is_skipped_is_listed_and_agrees_with_git(home, agent):
    files = [
        "a.log",
        "keep.log",
        "build/x",
        "src/build",
        "src/b.tmp",
        "src/deep/c.tmp",
        "b.tmp",
        "src/sub.log",
        ".env.example",
    ]
    write(
        home,
        **dict.fromkeys(files, "x"),
        **{".gitignore": "*.log\r\n!keep.log\r\nbuild/\r\n!\r\n", "src/.gitignore": "*.tmp\n!sub.log"},
    )
    run(["git", "init", "-q"], home)
    ignored = run(["git", "ls-files", "--others", "--ignored", "--exclude-standard", "--directory"], home).out.split()
    write(home, **{".env": "KEY=zebra", "big": "x" * 2000})
    os.mkfifo(home / "pipe")
    skipped = agent.checkpoint(max_file="1k").skipped
    assert {path for path, why in skipped.items() if why == "ignored"} == {
        p for p in ignored if p[0] != "." and p != "src/deep/"
    } | {"src/deep/c.tmp"}
    assert {path for path, why in skipped.items() if why != "ignored"} == {".git/", ".perdure/", ".env", "big", "pipe"}
    assert b"zebra" not in store_bytes(agent.store)
    capped = agent.checkpoint(max_total=40)
    assert capped.bytes <= 40 and any("in all" in why for why in capped.skipped.values())


def test_restore_never_destroys_what_it_has_not_saved(home, agent):
    write(home, **{".gitignore": "notes\n", "notes": "ignored then", "grown": "small", "was_a_file": "x"})
    checkpoint = agent.checkpoint(max_file=100)
    (home / "was_a_file").unlink()
    write(
        home,
        **{
            ".gitignore": "*.new\n",
            "a.new": "x",
            "grown": "x" * 200,
            "was_a_file/.env": "x",
            "fresh/.env": "x",
            "fresh/b": "x",
        },
    )
    left = agent.restore(checkpoint).restored.left
    assert set(left) == {"grown", "was_a_file", "was_a_file/", "fresh/"} and "over the cap" in left["grown"]
    assert set(tree(home)) == {
        ".gitignore",
        "notes",
        "a.new",
        "grown",
        "was_a_file",
        "was_a_file/.env",
        "fresh",
        "fresh/.env",
    }


def test_a_file_edited_after_the_undo_checkpoint_is_left(home, agent, monkeypatch):
    write(home, a="1")
    checkpoint, write_back = agent.checkpoint(), writeback.write_back
    write(home, a="2", b="2")
    monkeypatch.setattr(writeback, "write_back", lambda *args: write(home, a="3", b="3") or write_back(*args))
    assert set(agent.restore(checkpoint).restored.left) == {"a", "b"} and (home / "a").read_text() == "3"


@pytest.mark.posix
def test_restore_never_writes_outside_the_workspace_or_into_git(home, agent, tmp_path):
    outside = tmp_path / "outside"
    write(outside, file="theirs", linked="theirs")
    write(home, **{"one/file": "ours", "two/file": "ours", "linked": "ours"})
    run(["git", "init", "-q"], home)
    checkpoint = agent.checkpoint()
    for name in ("one", "two"):
        shutil.rmtree(home / name)
        (home / name).symlink_to(outside)
    (home / "linked").unlink()
    os.link(outside / "linked", home / "linked")
    write(home, **{".gitignore": "two\n"})
    run(["git", "add", "."], home)
    theirs, gits = tree(outside), tree(home / ".git")
    with pytest.raises(perdure.BadInput, match="outside the workspace"):
        agent.restore(checkpoint, ["../outside/file"])
    assert "two/file" in agent.restore(checkpoint).restored.left
    assert (tree(outside), tree(home / ".git"), (home / "one/file").read_text()) == (theirs, gits, "ours")


def test_named_paths_are_restored_alone(home, agent):
    write(home, **{"a": "1", "ab": "1", "sub/deep/b": "1"})
    agent.state["n"] = 1
    checkpoint = agent.checkpoint()
    shutil.rmtree(home / "sub")
    write(home, a="2", ab="2")
    agent.state["n"] = 2
    agent.restore(checkpoint, ["a", home / "sub/deep/b"])
    assert [(home / name).read_text() for name in ("a", "ab", "sub/deep/b")] == ["1", "2", "1"] and agent.state[
        "n"
    ] == 2
    with pytest.raises(perdure.BadInput, match="not in the checkpoint"):
        agent.restore(checkpoint, ["typo"])


@pytest.mark.posix
def test_after_a_restore_facts_keys_goals_and_state_follow_the_files(home, agent, site):
    def publish(version):
        return agent.act(
            f"Publish {version}", f"echo {version} > V", expect=[File("V", equals=version, fact="v")], key=str(version)
        )

    publish(1)
    agent.state["n"] = 1
    goal, checkpoint = agent.goal("Ship 3", done=[File("V", equals=3)]), agent.checkpoint()
    assert (
        checkpoint.state["goals"] == {goal.id: "active"} and checkpoint.state["journal"]["seq"] == agent.log()[-2].seq
    )
    publish(2), publish(3)
    agent.act("Mail", lambda: None, expect=[])
    agent.act("Deploy", lambda: site.pages.update({"/": (200, "")}), expect=[Http(site.url)])
    agent.act("Pay", "touch paid", expect=[File("paid")], at_most_once=True)
    agent.state["n"], agent.state["later"] = 2, 2
    assert agent.goals()[0].status == "done"
    undo = agent.restore(checkpoint)
    assert [one.intent for one in undo.restored.undone] == ["Publish 2", "Publish 3"]
    assert [one.intent for one in undo.restored.not_reversed] == ["Mail", "Deploy", "Pay"]
    assert (agent.get("v").value, agent.goals()[0].status, agent.state.names(), agent.state["n"]) == (
        "1",
        "active",
        ["n"],
        1,
    )
    agent.restore(undo)
    assert publish(3).replayed and agent.state["later"] == 2, "its effect is back, so its key is closed again"
    agent.restore(checkpoint)
    assert publish(1).replayed and publish(3).attempts == 2


def test_a_task_runs_its_restored_steps_again(home, cli):
    step = '[[step]]\nintent = "{0}"\nrun = "echo x >> {0}"\nexpect = [{{ file = "{0}", equals = "{1}" }}]\n'
    (home / "task.toml").write_text(step.format("a", "x") + step.format("b", "never"))
    taken = cli("checkpoint", "--json").json
    cli("run", ".")
    cli("restore", taken["id"])
    assert not (home / "a").exists()
    assert [one["action"]["attempts"] for one in cli("run", ".", "--json").json["steps"]] == [2, 2]


@pytest.mark.parametrize("crash_at", ["checkpoint.scanned", "checkpoint.writing"])
@pytest.mark.slow
@pytest.mark.posix
def test_an_interrupted_checkpoint_of_a_nested_repository_changes_nothing(home, cli, crash_at):
    write(home, **{"inner/a": "1", "b": "2"})
    run(["git", "init", "-q", "inner"], home)
    before = tree(home)
    assert cli("checkpoint", env={"PERDURE_CRASH_AT": crash_at}).code == KILLED
    assert tree(home) == before and cli("checkpoints", "--json").json == []
    assert (
        cli("checkpoint", "--json").json["skipped"].keys() == {".perdure/", "inner/.git/"} and cli("doctor").code == 0
    )


@pytest.mark.parametrize("crash_at", ["restore.saved", "restore.file:1", "restore.file:4", "restore.written"])
def test_a_restore_that_was_killed_is_finished_by_running_it_again(home, agent, cli, crash_at):
    write(home, **{f"sub/{n}": "old" for n in range(4)})
    before, checkpoint = tree(home), agent.checkpoint()
    write(home, **{f"sub/{n}": "new" for n in range(6)})
    after = tree(home)
    assert cli("restore", checkpoint.id, env={"PERDURE_CRASH_AT": crash_at}).code == KILLED
    assert "was interrupted" in agent.wake().text and agent.prune_checkpoints(keep=0)["checkpoints"] == 0
    undo = agent.restore(checkpoint)
    assert tree(home) == before and "was interrupted" not in agent.wake().text
    agent.restore(undo)
    assert tree(home) == after


@pytest.mark.parametrize("harm", ["DELETE FROM blobs", "UPDATE blobs SET data = substr(data, 1, 1)"])
def test_a_missing_blob_or_an_unknown_id_changes_nothing(home, agent, cli, harm):
    write(home, a="1", z="precious")
    checkpoint = agent.checkpoint()
    write(home, a="2", z="2")
    agent._ctx.store.query(f"{harm} WHERE digest = ?", (blobs.Writer(agent._ctx.store, keep=False).add(b"precious"),))
    before = tree(home), agent.log()
    with pytest.raises(perdure.StoreDamaged, match="missing or damaged"):
        agent.restore(checkpoint)
    with pytest.raises(perdure.NotFound):
        agent.restore("c0000")
    assert (tree(home), agent.log()) == before and cli("doctor").code == 5


def test_restore_waits_for_an_attempt_under_way(agent):
    checkpoint = agent.checkpoint()
    assert "Busy" in agent.act("Work", lambda: agent.restore(checkpoint), expect=[]).error


def test_pruning_takes_only_what_no_checkpoint_needs(home, agent):
    with perdure.open("other", store=agent.store) as other:
        write(home, a="shared")
        theirs = other.checkpoint()
        for text in ("shared", "dropped", "kept"):
            write(home, a=text)
            last = agent.checkpoint()
        assert agent.prune_checkpoints(keep=0, older_than="1h")["checkpoints"] == 0
        assert agent.prune_checkpoints(keep=1) == {"checkpoints": 2, "blobs": 3}
        other.restore(theirs)
        assert (home / "a").read_text() == "shared"
        agent.restore(last)
        assert (home / "a").read_text() == "kept"


@pytest.mark.posix
def test_forget_reaches_what_a_checkpoint_froze(agent):
    action = agent.act("Say", "echo zebra", expect=[])
    document = agent.state.set("s", "zebra")
    assert agent.checkpoint().state["last_output"] == {"action": action.id, "text": "zebra\n"}
    agent.forget(action.memories[0])
    agent.forget(document.id)
    assert b"zebra" not in store_bytes(agent.store)


def append(agent, name):
    return agent.act("Append", Appender(agent.workspace / name), expect=[File(name, contains="sent")], key=name)


@pytest.mark.parametrize("name", ["out.log", "prod.env"])
def test_a_key_stays_closed_if_its_file_was_skipped(home, agent, name):
    write(home, **{".gitignore": "*.log"})
    checkpoint = agent.checkpoint()
    append(agent, name)
    assert len(agent.restore(checkpoint).restored.not_reversed) == 1 and append(agent, name).replayed


@pytest.mark.parametrize("seed", range(4))
def test_through_any_restores_a_key_is_open_exactly_when_its_effect_is_gone(home, agent, seed):
    chance, taken = random.Random(seed), [agent.checkpoint()]
    with perdure.open("other", store=agent.store) as other:
        owners = {"a": agent, "b": agent.scoped("alice"), "c": other}
        for _ in range(30):
            if chance.random() < 0.5:
                taken.append(agent.restore(chance.choice(taken)))
            else:
                name = chance.choice("abc")
                assert append(owners[name], name) and (home / name).read_text() == "sent\n"


def test_an_empty_path_is_refused_and_a_removed_workspace_comes_back(home, tmp_path):
    write(home, a="1")
    with perdure.open("a", store=tmp_path / "store", workspace=home) as agent:
        checkpoint = agent.checkpoint()
        with pytest.raises(perdure.BadInput, match="empty"):
            agent.restore(checkpoint, [""])
        shutil.rmtree(home)
        agent.restore(checkpoint)
    assert (home / "a").read_text() == "1"


def test_a_restore_does_not_free_a_key_whose_effect_is_in_postgresql(agent, server, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres.PASSWORD)
    table = f"charges_{agent.id}"
    charged = Sql(f"postgresql://perdure@127.0.0.1:{server.port}/perdure", query=f"SELECT * FROM {table}", equals=1)
    before = agent.checkpoint()
    action = agent.act(
        "Charge", lambda: server.sql(f"CREATE TABLE {table} AS SELECT 1", user="perdure"), expect=charged
    )
    assert action
    restored = agent.restore(before).restored
    assert (restored.undone, [one.id for one in restored.not_reversed]) == ([], [action.id])
