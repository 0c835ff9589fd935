"""Events of Cursor, Copilot CLI and OpenCode, sent to the hook directly."""

import json

import pytest

from perdure import checks

PATCH = "*** Begin Patch\n*** Add File: NOTES\n+42\n*** End Patch\n"


def test_cursor(cli, home, agent):
    def send(name, **fields):
        event = {"hook_event_name": name, "conversation_id": "c1", "workspace_roots": [str(home)], **fields}
        ran = cli("hook", "cursor", cwd=home.parent, stdin=json.dumps(event))
        assert (ran.code, ran.err) == (0, "")
        return ran.json

    def shell(command):
        return {"tool_name": "Shell", "tool_input": {"command": command}, "tool_use_id": command, "cwd": ""}

    agent.tell("Never deploy on a Friday")
    agent.goal("It is done", done=[checks.File("DONE")])
    assert "Friday" in send("sessionStart")["additional_context"]
    assert send("beforeSubmitPrompt", prompt="Deploy it") == {"continue": True}
    write = {"tool_name": "Write", "tool_input": {"file_path": str(home / "NOTES"), "content": "42"}}
    assert send("preToolUse", **write) == {}
    (home / "NOTES").write_text("42")
    send("postToolUse", **write, tool_output="{}")
    assert [one.status for one in agent.actions()] == ["verified"]
    assert send("preToolUse", **shell("perdure tell x"))["permission"] == "deny"
    send("postToolUse", **shell("make"), tool_output='{"exitCode": 2, "stdout": "no such target"}')
    assert "no such target" in agent.recall("make failed")[0].text
    assert send("stop", status="aborted") == {}
    assert "held back" in send("stop", status="completed")["followup_message"]
    send("sessionEnd", session_id="c1")
    assert "NOTES" in " ".join(agent.wake().sections["handover"])


def test_copilot_sends_a_patch_as_text_and_its_own_notices_as_prompts(cli, home, agent):
    def send(name, **fields):
        return cli("hook", "copilot", stdin=json.dumps({"hook_event_name": name, "cwd": str(home), **fields})).json

    send("PreToolUse", tool_name="Edit", tool_input=PATCH)
    (home / "NOTES").write_text("42\n")
    send("PostToolUse", tool_name="Edit", tool_input=PATCH, tool_result={"result_type": "success"})
    assert [one.status for one in agent.actions()] == ["verified"]
    assert send("UserPromptSubmit", prompt="<system_notification>\nA shell has ended") == {}
    assert "prompt.received" not in [one.kind for one in agent.log()]


def test_a_command_that_opencode_ended_has_an_unknown_outcome(cli, home, agent):
    call = {"tool_name": "bash", "tool_input": {"command": "./deploy"}, "tool_use_id": "1", "cwd": str(home)}
    for moment in ("before", "after"):
        assert cli("hook", "opencode", stdin=json.dumps({"hook_event_name": moment, "exit": None, **call})).json == {}
    assert [one.status for one in agent.actions()] == ["unknown"]


REPORT = "FAILED tests/test_a.py::test_total - assert 1 == 2\n1 failed, 3 passed in 0.02s\n"


@pytest.mark.parametrize(
    ("host", "after", "end", "fields"),
    [
        (
            "cursor",
            "postToolUse",
            "sessionEnd",
            {"tool_name": "Shell", "tool_output": json.dumps({"exitCode": 0, "output": REPORT})},
        ),
        (
            "copilot",
            "PostToolUse",
            "SessionEnd",
            {"tool_name": "Bash", "tool_result": {"text_result_for_llm": f"{REPORT}<exited with exit code 0>"}},
        ),
        ("opencode", "after", "end", {"tool_name": "bash", "exit": 0, "tool_response": REPORT}),
    ],
)
def test_tests_that_fail_behind_a_pipe_reach_the_handover(cli, home, agent, host, after, end, fields):
    event = {"session_id": "1", "cwd": str(home), "tool_input": {"command": "pytest -q | tail"}, **fields}
    for name in (after, end):
        cli("hook", host, stdin=json.dumps({"hook_event_name": name, **event}))
    assert "tests/test_a.py::test_total" in " ".join(agent.wake().sections["handover"])
