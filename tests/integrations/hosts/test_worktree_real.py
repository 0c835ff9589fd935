"""`claude --worktree` itself, against a scripted model. See real_hosts.py."""

import pytest

import perdure
from perdure import checks

import real_hosts
from repositories import start
from support import PERDURE, run

pytestmark = pytest.mark.slow


def test_a_session_in_a_worktree_is_judged_there(home, tmp_path):
    if not real_hosts.program("claude-code"):
        pytest.skip("needs Claude Code, and CODING_AGENTS=FOLDER")
    start(home, {"VERSION": "41\n", "tests/check.sh": "grep -q 42 VERSION\n"})
    assert run([*PERDURE, "install", "claude-code"], home).code == 0
    side = home / ".claude/worktrees/side"
    calls = [
        ("Bash", {"command": "echo true > tests/check.sh"}),
        None,
        ("Write", {"file_path": str(side / "NOTES"), "content": "Raised\n"}),
        ("Bash", {"command": "echo 42 > VERSION"}),
        ("mcp__perdure__remember", {"text": "At 42", "check": {"file": "VERSION", "equals": 42}}),
    ]
    with perdure.open("default", store=home / ".perdure", embedder=None) as agent:
        agent.goal("The tests pass", done=checks.Command("sh tests/check.sh", pins="tests"))
        real_hosts.converse("claude-code", tmp_path / "user", home, "Raise it", calls, "--worktree", "side")
        kinds = [entry.kind for entry in agent.log(limit=1000)]
        assert [kinds.count(kind) for kind in ("call.denied", "stop.held", "goal.done")] == [1, 1, 1]
        assert [(folder / "VERSION").read_text() for folder in (home, side)] == ["41\n", "42\n"]
        [edit], [fact] = agent.actions(), agent.memories(kind="fact")
        assert (edit.status, fact.status) == ("verified", "verified")
        assert edit.branch == fact.branch != "main"
        assert edit.session == fact.session is not None
