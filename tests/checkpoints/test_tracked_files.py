"""As in git, no rule ignores a file that is tracked."""

from repositories import commit, git, start, worktree


def test_a_tracked_file_that_is_ignored_is_restored(home, agent):
    start(home, {"app.lock": "1", "build/deep/keep.sh": "1"})
    commit(home, {".gitignore": "*.lock\nbuild/\n"})
    names = ["app.lock", "build/deep/keep.sh", "other.lock", "build/out", "build/deep/out"]
    for name in names:
        (home / name).write_text("1")
    saved = agent.checkpoint()
    assert [name for name, why in saved.skipped.items() if why == "ignored"] == sorted(names[2:])
    for name in names:
        (home / name).write_text("2")
    assert agent.restore(saved.id).restored.left == {}
    assert [(home / name).read_text() for name in names] == ["1", "1", "2", "2", "2"]

    git(home, "add", "-f", "other.lock")
    assert "other.lock" not in agent.checkpoint().skipped
    agent.restore(saved.id)
    assert (home / "other.lock").read_text() == "2"


def test_a_worktree_obeys_its_repositorys_excludes(home, agent, tmp_path, cli):
    start(home, {"a": "1"})
    (home / ".git/info").mkdir(exist_ok=True)
    (home / ".git/info/exclude").write_text("scratch\n")
    (worktree(home, tmp_path / "side") / "scratch").write_text("1")
    assert cli("checkpoint", "--json", cwd=tmp_path / "side").json["skipped"]["scratch"] == "ignored"
