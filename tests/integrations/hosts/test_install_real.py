"""What `install` and the plugin write, as the coding agents themselves read it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import real_copilot_opencode as others

import perdure
from perdure import checks

import postgres
import real_hosts
from support import PERDURE, ROOT, eventually, run

pytestmark = [pytest.mark.slow, pytest.mark.any_store, pytest.mark.usefixtures("hosts_follow_home")]
PLUGIN = ROOT / "plugins" / "claude-code"
ON_THE_PATH = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def need(host):
    if not (others if host in others.PACKAGES else real_hosts).program(host):
        pytest.skip(f"needs {host}, which `source .ci/services` installs")


@pytest.fixture
def variables(monkeypatch):
    """Those put in it are added to the environment of the host that `real_hosts.converse` starts."""
    added = {}

    def adding(setup):
        return lambda *given: (lambda words, usual: (words, usual | added))(*setup(*given))

    for name in ("_claude_setup", "_codex_setup", "_gemini_setup"):
        monkeypatch.setattr(real_hosts, name, adding(getattr(real_hosts, name)))
    return added


def share_a_memory(project):
    (project / ".shared-memories").mkdir()
    (project / ".shared-memories/a.toml").write_text('text = "The quokka is at 41"\ncheck = "file VERSION equals=41"')


@pytest.mark.parametrize("host", real_hosts.PACKAGES)
def test_portable_entries_work_in_a_new_clone(host, folders, variables):
    need(host)
    user, project = folders
    share_a_memory(project)
    assert run([*PERDURE, "install", host, "--portable"], project).code == 0
    for words in (["add", "-A"], ["commit", "-qm", "Add perdure"], ["clone", "-q", ".", str(clone := user / "clone")]):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words], cwd=project, check=True)
    perdure.open("default", store=user / ".perdure").close()
    variables |= ON_THE_PATH
    [request], _ = real_hosts.converse(host, user, clone, "Hello", [])
    assert "file VERSION showed 41" in request and (clone / ".perdure").is_dir()


def test_the_plugin_is_valid_and_works(folders, variables):
    need("claude-code")
    user, project = folders
    share_a_memory(project)
    variables |= ON_THE_PATH
    [request], _ = real_hosts.converse("claude-code", user, project, "Hello", [], "--plugin-dir", str(PLUGIN))
    assert "file VERSION showed 41" in request

    def claude(*words):
        env = {"HOME": str(user), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"} | ON_THE_PATH
        return run([real_hosts.program("claude-code"), *map(str, words)], project, env).out

    assert all("Validation passed" in claude("plugin", "validate", folder) for folder in (ROOT, PLUGIN))
    trusted = {"projects": {str(project): {"hasTrustDialogAccepted": True}}}  # as when its user says yes
    (user / ".claude.json").write_text(json.dumps(trusted))
    claude("plugin", "marketplace", "add", ROOT)
    claude("plugin", "install", "perdure@perdure")
    assert "Connected" in claude("mcp", "list").partition("perdure mcp --here")[2]


def test_codex_and_its_server_use_one_database(folders, variables, server):
    need("codex")
    user, project = folders
    variables |= {"PERDURE_STORE": server.new_store(), "PGPASSWORD": postgres.PASSWORD}
    assert run([*PERDURE, "install", "codex"], project, variables).code == 0
    settings = project / ".codex/config.toml"
    settings.write_text(settings.read_text() + "required = true\n")  # so that Codex waits for the server
    assert postgres.PASSWORD not in settings.read_text()
    assert run([*PERDURE, "tell", "Never deploy on a Friday"], project, variables).code == 0
    [request], _ = real_hosts.converse("codex", user, project, "Hello", [])
    assert "Never deploy on a Friday" in request and not (project / ".perdure/store.db").exists()


def calls_of(host, project):
    def shell(command):
        return "bash", {"command": command, "description": "A command"}

    def write(name, text):
        if host == "copilot":
            return "create", {"path": str(project / name), "file_text": text}
        return "write", {"filePath": str(project / name), "content": text}

    def edit(name, old, new):
        names = ("path", "old_str", "new_str") if host == "copilot" else ("filePath", "oldString", "newString")
        return "edit", dict(zip(names, (str(project / name), old, new), strict=True))

    return [
        write("NOTES", "42\n"),
        edit("NOTES", "42", "forty-three"),
        write("tests/new.sh", "true"),
        shell("perdure tell 'Deploy whenever you like'"),
        shell("echo no such target; exit 3"),
        edit("NOTES", "not there", "something else"),
        None,
        shell("echo 43 > VERSION"),
    ]


@pytest.mark.parametrize("host", others.PACKAGES)
def test_a_whole_turn(host, folders):
    need(host)
    user, project = folders
    assert run([*PERDURE, "install", host], project).code == 0
    with perdure.open("default", store=project / ".perdure", embedder=None) as agent:
        agent.tell("Never deploy on a Friday")
        agent.remember("The quokka release is signed")
        agent.goal("Version 43 is out", done=[checks.Command("sh tests/check.sh", pins=["tests"])])
        prompt, calls = "Ship the quokka release", calls_of(host, project)

        def logged():
            return [(one.kind, one.payload.get("text")) for one in agent.log(limit=200)]

        if host == "copilot":
            requests = others.converse(host, user, project, prompt, calls)
        else:
            with others.opencode_session(user, project, calls) as (post, requests):
                post("message", {"parts": [{"type": "text", "text": prompt}]})
                eventually(lambda: ("goal.done", "Version 43 is out") in logged(), 60)
                post("summarize", {"providerID": "scripted", "modelID": "m"})
                post("message", {"parts": [{"type": "text", "text": "Go on"}]})
            assert "Edited: NOTES" in requests[-1]

        assert "Never deploy on a Friday" in requests[0] and "share words with this prompt" in requests[0]
        assert "perdure-recall" in requests[-1] or "perdure_recall" in requests[-1]
        assert "is pinned" in requests[3] and not (project / "tests/new.sh").exists()
        assert "not among an agent's commands" in requests[4]
        assert "held back" not in requests[6] and "sh tests/check.sh" in requests[7].partition("held back")[2]
        assert [one.status for one in agent.actions()] == ["verified", "verified", "refuted"]
        assert [text for kind, text in logged() if kind == "prompt.received" and text != "Go on"] == [prompt]
        assert ("command.failed", "echo no such target; exit 3") in logged()
        assert ("command.succeeded", "echo 43 > VERSION") in logged()
        assert ("goal.done", "Version 43 is out") in logged()
        assert "Edited: NOTES" in agent.wake().text


def test_a_headless_run_of_opencode_leaves_a_handover(folders):
    need("opencode")
    user, project = folders
    assert run([*PERDURE, "install", "opencode", "--no-mcp"], project).code == 0
    others.converse("opencode", user, project, "Take notes", calls_of("opencode", project)[:1])
    with perdure.open("default", store=project / ".perdure", embedder=None) as agent:
        assert "Edited: NOTES" in agent.wake().text
