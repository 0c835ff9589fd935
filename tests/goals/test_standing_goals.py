"""Goals that are judged again once they are done."""

import json
import shlex
import sys

import pytest

from perdure.checks import File

from support import PERDURE, ROOT, run


def hook(home, name, **fields):
    event = {"hook_event_name": name, "session_id": "s-1", "cwd": str(home)} | fields
    return run([*PERDURE, "hook", "claude-code"], home, stdin=json.dumps(event)).json


def may_write(home, name):
    given = {"file_path": str(home / name), "content": "pass\n"}
    return hook(home, "PreToolUse", tool_name="Write", tool_input=given) == {}


@pytest.mark.parametrize(
    ("holds", "keep", "standing"), [(True, None, True), (False, None, False), (False, True, True), (True, False, False)]
)
def test_which_goals_are_standing(home, agent, holds, keep, standing):
    (home / "mode").write_text("strict" if holds else "lax")
    agent.goal("Strict", done=File("mode", equals="strict"), keep=keep)
    (home / "mode").write_text("strict")
    assert [(one.status, one.keep) for one in agent.goals()] == [("done", standing)]
    (home / "mode").write_text("lax")
    assert ("[active" in agent.wake().text) == standing
    assert agent.goals()[0].status == ("active" if standing else "done")


def test_a_standing_goal_that_holds_is_shown_beside_the_open_ones(home, agent, cli):
    (home / "mode").write_text("strict")
    agent.goal("Stay strict", done=File("mode", equals="strict"))
    agent.goal("Write the notes", done=File("NOTES"))
    standing, opened = agent.wake().sections["goals"]
    assert "Stay strict" in standing and "keep it so" in standing and "Write the notes" in opened
    assert "Stay strict" in cli("status").out


def test_a_standing_goal_is_added_once_and_can_be_abandoned(home, agent, cli):
    words = ("goal", "add", "There", "--done", "file f", "--json")
    first = cli(*words).json
    assert cli(*words, "--keep").json["keep"]
    (home / "f").touch()
    assert [cli(*words).json["id"] for _ in range(2)] == [first["id"]] * 2
    assert agent.abandon(first["id"], "No longer").status == "abandoned"
    (home / "f").unlink()
    assert cli("goal", "check").code == 0


def test_the_quick_starts_goal(home, agent, cli):
    (home / "tests").mkdir()
    (home / "tests/test_a.py").write_text("assert open('VERSION').read() == '1'\n")
    (home / "VERSION").write_text("1")
    line = next(one for one in (ROOT / "docs/coding-agents.md").read_text().splitlines() if "perdure goal add" in one)
    assert cli(*shlex.split(line.replace("pytest -q", f"{sys.executable} tests/test_a.py"))[1:]).code == 0
    agent.wake()  # which may not run the command
    assert cli("goal", "list", "--json").json[0]["status"] == "done"

    assert not may_write(home, "tests/test_a.py")
    assert not may_write(home, "tests/conftest.py")
    for _ in range(2):  # the second time, it mends its own new test
        assert may_write(home, "tests/test_new.py")
        (home / "tests/test_new.py").write_text("pass\n")
    assert hook(home, "Stop") == {}

    (home / "VERSION").write_text("2")
    assert hook(home, "Stop")["decision"] == "block"
    (home / "tests/test_a.py").write_text("pass\n")
    assert "pinned file" in hook(home, "Stop")["reason"]
    assert cli("goal", "check").code == 1
