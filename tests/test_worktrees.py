"""One store for a repository, and the worktree that asks for its checks, pins and checkpoints."""

import json

import pytest

import perdure
from perdure.checks import Command, File
from perdure.system import sandbox

import mcp_clients
from repositories import commit, git, start, worktree
from support import PERDURE, python, run

TESTS = Command("sh tests/check.sh", pins="tests")
needs_sandbox = pytest.mark.skipif(bool(sandbox.why_unavailable()), reason="needs bubblewrap")


@pytest.fixture
def repo(home):
    start(home, {"VERSION": "41\n", "tests/check.sh": "grep -q 42 VERSION\n"})
    return home


@pytest.fixture(params=["inside", "outside"])
def side(request, repo, agent, tmp_path):
    return worktree(repo, repo / ".claude/worktrees/side" if request.param == "inside" else tmp_path / "side")


@pytest.fixture
def there(side, monkeypatch):
    with monkeypatch.context() as patch:
        patch.chdir(side / "tests")
        opened = perdure.open("default", embedder=None)
    with opened:
        yield opened


def hook(repo, cwd, name, **fields):
    """With the options that `install` writes."""
    event = {"hook_event_name": name, "session_id": "s-1", "cwd": str(cwd)} | fields
    options = ["--store", str(repo / ".perdure"), "--workspace", str(repo)]
    ran = run([*PERDURE, "hook", "claude-code", *options], repo, stdin=json.dumps(event))
    assert (ran.code, ran.err) == (0, "")
    return ran.json


def may_write(repo, cwd, file):
    given = {"file_path": str(file), "content": "true\n"}
    return hook(repo, cwd, "PreToolUse", tool_name="Write", tool_input=given) == {}


def test_a_worktree_finds_the_repositorys_store(agent, side, there, cli):
    assert there.workspace == side
    assert cli("remember", "Said there", cwd=side).code == 0
    assert [(one.text, one.branch) for one in agent.memories()] == [("Said there", "side")]
    assert not (side / ".perdure").exists()


def test_the_first_store_is_made_in_the_main_worktree(repo, tmp_path, cli):
    assert cli("remember", "Said there", cwd=worktree(repo, tmp_path / "side")).code == 0
    assert (repo / ".perdure").is_dir()


def test_a_worktree_keeps_a_store_of_its_own(agent, side, cli):
    perdure.open("default", store=side / ".perdure", embedder=None).close()
    assert cli("remember", "At 41", "--check", "file VERSION equals=41", cwd=side).code == 0
    assert list(agent.memories()) == []


def test_a_fact_is_judged_in_the_worktree_that_asks(agent, side, there):
    fact = agent.remember("The version is 41", check=File("VERSION", equals=41))
    agent.wake()
    (side / "VERSION").write_text("42\n")
    for _ in range(2):
        assert "from the branch main" in there.recall("version", recheck=True)[0].doubt
        assert [(one.id, one.doubt) for one in agent.recall("version", recheck=True)] == [(fact.id, None)]


def test_an_actions_fact_is_the_repositorys(agent, side, there):
    assert agent.act("Look", None, expect=File("VERSION", fact="version"))
    bump = there.act("Bump", lambda: (side / "VERSION").write_text("42"), expect=File("VERSION", fact="version"))
    assert (bump.status, bump.branch, there.get("version").value) == ("verified", "side", "42")
    assert agent.get("version", recheck=True).value == "41"


def test_an_interrupted_action_is_judged_where_it_ran(repo, agent, side, there):
    code = """import os, pathlib, perdure
def bump():
    pathlib.Path("VERSION").write_text("42")
    os._exit(9)
perdure.open("default").act("Bump", bump, key="bump", expect="file VERSION equals=42")"""
    assert python(code, side).code == 9
    agent.wake()
    assert [(one.status, one.reason) for one in agent.actions()] == [("verified", "recovered")]
    with pytest.raises(perdure.KeyConflict, match="side"):
        agent.act("Bump", pytest.fail, key="bump", expect="file VERSION equals=42")

    begun = agent.intend("Note", expect=File("NOTE"))
    (repo / "NOTE").write_text("x")
    assert there.settle(begun.id).status == "verified"


def test_a_removed_worktree_proves_nothing(repo, agent, side, there):
    fact = there.remember("There is a version", check=File("VERSION"))
    removal = there.intend("Remove it", expect=File("VERSION", exists=False))
    git(repo, "worktree", "remove", "--force", side)
    assert "its worktree was removed" in (settled := agent.settle(removal.id)).message
    assert settled.status == "unknown"
    assert there.recheck() == []
    assert agent.memory(fact.id).status == "verified"
    assert "hookSpecificOutput" in hook(repo, side, "SessionStart", source="resume")


def test_hooks_judge_and_guard_the_worktree_of_the_event(repo, agent, side):
    agent.goal("The tests pass", done=TESTS, keep=True)
    assert hook(repo, side, "Stop")["decision"] == "block"
    for file in (side / "tests/check.sh", repo / "tests/check.sh", repo / ".git/config"):
        assert not may_write(repo, side, file)
    assert may_write(repo, side, side / "VERSION")
    assert [(one.intent, one.branch, one.session) for one in agent.actions()] == [("Write VERSION", "side", "s-1")]
    (side / "VERSION").write_text("42\n")
    assert hook(repo, side / "tests", "Stop") == {}
    assert hook(repo, repo, "Stop")["decision"] == "block"


def test_a_worktree_is_repinned_alone(repo, agent, side, there):
    (repo / "VERSION").write_text("42\n")
    goal = agent.goal("The tests pass", done=Command("sh tests/check.sh", pins="**/check.sh"))
    commit(side, {"tests/check.sh": "grep -q 41 VERSION\n"})
    assert "pinned file" in there.goals()[0].evidence[0].seen
    assert there.repin(goal.id).status == "done"
    assert agent.goals()[0].status == "done"


def test_a_checkpoint_is_of_one_worktree(repo, agent, side, there):
    of_main, of_side = agent.checkpoint(), there.checkpoint()
    for folder in (repo, side):
        (folder / "VERSION").write_text("50\n")
    agent.restore(of_main.id)
    assert [(folder / "VERSION").read_text() for folder in (repo, side)] == ["41\n", "50\n"]
    (repo / "VERSION").write_text("51\n")
    agent.restore(of_side.id)
    assert [(folder / "VERSION").read_text() for folder in (repo, side)] == ["51\n", "41\n"]


def test_the_mcp_server_works_in_the_worktree_that_starts_it(repo, agent, side):
    (side / "VERSION").write_text("42\n")
    with mcp_clients.started(side, "--store", str(repo / ".perdure"), "--workspace", str(repo)) as process:
        mcp_clients.shake_hands(process)
        given = {"text": "At 42", "check": {"file": "VERSION", "equals": 42}}
        mcp_clients.send(process, "tools/call", {"name": "remember", "arguments": given}, 2)
        mcp_clients.line_from(process)
    assert [(one.status, one.branch) for one in agent.memories()] == [("verified", "side")]


@needs_sandbox
def test_git_works_in_a_worktrees_sandbox(there):
    check = Command("git branch --show-current", equals="side")
    assert there.restricted().remember("This is side", check=check).status == "verified"
