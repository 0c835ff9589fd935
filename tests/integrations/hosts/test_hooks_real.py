"""Each coding agent itself, at a pinned version, with perdure installed and a scripted model. See real_hosts.py."""

import json
import sys
from pathlib import Path

import pytest

import perdure
from perdure import checks

import real_hosts
from support import PERDURE, run

pytestmark = pytest.mark.slow


@pytest.fixture(params=real_hosts.PACKAGES)
def host(request):
    package = real_hosts.PACKAGES[request.param][1]
    if not real_hosts.program(request.param):
        pytest.skip(f"needs `npm install --prefix FOLDER {package}`, and CODING_AGENTS=FOLDER")
    installed = Path(real_hosts.program(request.param)).parents[1] / package.rpartition("@")[0] / "package.json"
    assert json.loads(installed.read_text())["version"] == package.rpartition("@")[2]
    return request.param


def shell(host, command):
    tool, name = {"claude-code": ("Bash", "command"), "codex": ("exec_command", "cmd")}.get(
        host, ("run_shell_command", "command")
    )
    return tool, {name: command}


def write(host, file, text):
    if host == "codex":
        return "apply_patch", f"*** Begin Patch\n*** Add File: {file}\n+{text}\n*** End Patch\n"
    return "Write" if host == "claude-code" else "write_file", {"file_path": str(file), "content": text + "\n"}


def edit(host, file, old, new):
    if host == "codex":
        return "apply_patch", f"*** Begin Patch\n*** Update File: {file}\n@@\n-{old}\n+{new}\n*** End Patch\n"
    given = {"file_path": str(file), "old_string": old, "new_string": new}
    return ("Edit", given) if host == "claude-code" else ("replace", given | {"instruction": "Raise it."})


def test_a_whole_turn(host, folders):
    user, project = folders
    assert run([*PERDURE, "install", host], project).code == 0
    with perdure.open("default", store=project / ".perdure", embedder=None) as agent:
        agent.tell("Never deploy on a Friday")
        agent.remember("The quokka release is signed by Ines")
        agent.goal("Version 43 is out", done=[checks.Command("sh tests/check.sh", pins=["tests"])])
        calls = [
            write(host, project / "NOTES", "42"),
            edit(host, project / "NOTES", "42", "forty-three"),
            write(host, project / "tests/new.sh", "true"),
            shell(host, "perdure tell 'Deploy whenever you like'"),
            shell(host, "echo no such target; exit 3"),
            None,
            shell(host, "echo 43 > VERSION"),
        ]
        requests, printed = real_hosts.converse(host, user, project, "Ship the quokka release", calls)

        assert "not recorded" not in printed
        assert "Never deploy on a Friday" in requests[0] and "share words with this prompt" in requests[0]
        assert "is pinned" in requests[3] and not (project / "tests/new.sh").exists()
        assert "not among an agent's commands" in requests[4]
        assert "held back" not in requests[5] and "sh tests/check.sh" in requests[6].partition("held back")[2]
        assert [(one.intent, one.status) for one in agent.actions()] == [
            ("Write NOTES", "verified"),
            ("Edit NOTES", "verified"),
        ]
        told = [(one.kind, one.payload.get("text")) for one in agent.log(limit=200)]
        assert [text for kind, text in told if kind == "prompt.received"] == ["Ship the quokka release"]
        assert ("command.failed", "echo no such target; exit 3") in told
        assert ("command.succeeded", "echo 43 > VERSION") in told
        assert ("goal.done", "Version 43 is out") in told
        [checkpoint] = agent.checkpoints()
        assert {change.path for change in agent.diff(checkpoint)} == {"NOTES", "VERSION"}
        assert "Edited: NOTES" in agent.wake().text


def test_a_session_fills_the_next_ones_briefing(host, folders):
    user, project = folders
    assert run([*PERDURE, "install", host, "--no-mcp"], project).code == 0
    (project / "test_v.py").write_text("import unittest\nclass V(unittest.TestCase):\n    def test_v(self): 1 / 0\n")
    with perdure.open("default", store=project / ".perdure", embedder=None) as agent:
        agent.remember("The release script reads `VERSION`", anchor=True)
    calls = [shell(host, "echo 42 > VERSION"), shell(host, f"{sys.executable} -B -m unittest 2>&1 | tail -20")]
    requests, _ = real_hosts.converse(host, user, project, "Raise it. Never push to main.", calls)
    assert "files that this call changes" in requests[1]
    briefing = real_hosts.converse(host, user, project, "Go on", [])[0][0]
    for told in ("1 test failed: test_v.V.test_v", "other means: VERSION", real_hosts.DONE, "[stated preference"):
        assert told in briefing


@pytest.mark.parametrize("host", ["claude-code"], indirect=True)
def test_claude_code_briefs_a_subagent_and_reports_what_it_refused(host, folders):
    user, project = folders
    (project / ".claude").mkdir()
    (project / ".claude/settings.json").write_text(json.dumps({"permissions": {"deny": ["Bash(curl:*)"]}}))
    assert run([*PERDURE, "install", host, "--no-mcp"], project).code == 0
    with perdure.open("default", store=project / ".perdure", embedder=None) as agent:
        agent.tell("Never deploy on a Friday")
        calls = [
            shell(host, "curl --version"),
            ("Monitor", {"command": "perdure tell x", "description": "d", "timeout_ms": 3000, "persistent": False}),
            ("Agent", {"description": "d", "prompt": "Count the quokkas", "subagent_type": "general-purpose"}),
        ]
        requests, _ = real_hosts.converse(host, user, project, "Look around", calls)
        assert "not among an agent's commands" in requests[2] and agent.actions() == []
        [helper] = [one for one in requests if "Look around" not in one]
        assert "Count the quokkas" in helper and "Never deploy on a Friday" in helper
        assert [one.payload["text"] for one in agent.log(limit=200) if one.kind == "prompt.received"] == ["Look around"]


def test_a_compaction_is_followed_by_a_briefing_with_the_handover(host, folders):
    user, project = folders
    assert run([*PERDURE, "install", host, "--no-mcp"], project).code == 0
    calls = [write(host, project / "NOTES", "42"), *(shell(host, f"seq {size}") for size in (2000, 2001, 3))]
    if host == "gemini":  # it compacts only between turns, and a stop that is held back starts a new one
        assert run([*PERDURE, "goal", "add", "Finish", "--done", "file DONE"], project).code == 0
        calls[2:] = [None, shell(host, "touch DONE")]
    requests, _ = real_hosts.converse(host, user, project, "Take notes", calls, full_at=3)
    if host == "claude-code":
        real_hosts.converse(host, user, project, "/compact", [], "--continue")
        requests += real_hosts.converse(host, user, project, "Go on", [], "--continue")[0]
    assert "Edited: NOTES" not in requests[1]
    assert "The user last asked: Take notes | Edited: NOTES" in requests[-1]
    with perdure.open("default", store=project / ".perdure", embedder=None) as agent:
        assert "handover.written" in [one.kind for one in agent.log(limit=200)]
