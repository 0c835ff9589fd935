"""The client of a model, against a real server with scripted replies."""

import json
import time

import pytest

import perdure
from perdure import loop

from looping import DONE, ONE_FILE, calls, model_server, refuses, says, statuses, write
from support import store_bytes

WRITES = calls(write("a.txt", "1"))
AT_ONCE = {"Retry-After": "0"}


def served(home, *replies, more="", **options):
    (home / "task.toml").write_text(ONE_FILE + more)
    with model_server(*replies) as server:
        return loop.run(home, model=server.url, **options), server


def test_tool_calls_are_answered_in_order_behind_a_stable_prefix(home):
    both = says("Two files.", write("b", "x"), write("c", "x"), cached=0)
    report, server = served(home, both, WRITES | {"cached": 64})
    assert statuses(report) == ["verified", "verified", "verified", "done"] and not report.simulated
    assert (report.usage.rounds, report.usage.input_tokens, report.usage.cached_tokens) == (3, 300, 64)
    first, second, third = server.requests
    assert first["tools"] == third["tools"] and second["messages"] == third["messages"][: len(second["messages"])]
    assert [(one["role"], one.get("tool_call_id")) for one in second["messages"][-2:]] == [
        ("tool", "call_0"),
        ("tool", "call_1"),
    ]


@pytest.mark.parametrize(
    ("trouble", "reply"),
    [
        ("empty", says("")),
        ("empty", says(None)),
        ("malformed", calls({"tool": "write", "raw": '{"path": "half'})),
        ("malformed", (200, {"unexpected": True}, {})),
        ("cut_off", says(None, write("half", "x"), finish="length")),
        ("thinking", says("<think>I could write half.</think>", {"tool": "read", "path": "."})),
        ("thinking", says(None, {"tool": "read", "path": "."}, reasoning_content="I could write half.")),
        ("rate_limits", refuses(429, "Slow down", AT_ONCE)),
        ("server_errors", refuses(503, "Overloaded", AT_ONCE)),
    ],
)
def test_a_troubled_reply_is_counted_and_nothing_is_done_on_it(home, trouble, reply):
    report, _ = served(home, reply, WRITES)
    assert report.status == "done" and getattr(report.usage, trouble) == 1
    assert not (home / "half").exists() and all("could write" not in tick.said for tick in report.latest)


def test_a_timeout_is_counted_and_retried(home):
    report, _ = served(home, lambda _: time.sleep(30), WRITES, more="[model]\ntimeout = 1")
    assert report.status == "done" and report.usage.timeouts >= 1


def test_a_server_that_refuses_tools_gets_actions_as_json_with_a_schema(home):
    action = json.dumps({"tool": "write", "arguments": {"path": "a.txt", "content": "1"}})
    invented = f'Sure:\n```json\n{action}\n```\nVerified!\n{{"tool": "delete", "arguments": {{"path": "a.txt"}}}}'
    refusal = refuses(400, "scripted does not support tools")
    report, server = served(home, refusal, says('{"tool": '), says(invented), says(json.dumps(DONE)))
    assert statuses(report) == ["failed", "verified", "done"] and report.usage.malformed == 1
    last = server.requests[-1]
    assert "tools" not in last and "Verified!" not in json.dumps(last["messages"])
    before, after = (
        {one["properties"]["tool"]["const"] for one in request["response_format"]["json_schema"]["schema"]["anyOf"]}
        for request in server.requests[-2:]
    )
    assert {"write", "shell"} <= before and after - before == {"done"}  # once something has changed


def test_when_the_server_says_that_the_context_is_full_the_agent_sleeps(home):
    full = refuses(400, "This model's maximum context length is 8192 tokens", code="context_length_exceeded")
    report, server = served(home, WRITES, full)
    assert report.status == "done" and report.usage.sleeps == 1
    assert [one["role"] for one in server.requests[-1]["messages"]] == ["system", "user"]
    assert "Write a.txt" in server.requests[-1]["messages"][1]["content"]


def test_the_budget_of_tokens_stops_the_run(home):
    report, server = served(home, *(calls(write(f"f{n}", "x")) for n in range(9)), more="[budget]\ntokens = 300")
    assert report.reason == "used 330 of 300 tokens of the run's budget" and len(server.requests) == 3


@pytest.mark.parametrize(
    ("failures", "message"),
    [
        ([refuses(401, "Bad key")], "refused the key"),
        ([refuses(404, "No such model", code="model_not_found")], "unknown to its provider"),
        ([refuses(429, "Slow down", AT_ONCE)] * 5, "rate-limited 5 times"),
    ],
)
def test_a_failure_is_one_line_and_the_run_resumes(home, failures, message):
    (home / "task.toml").write_text(ONE_FILE)
    with model_server(calls(write("b", "x")), *failures, WRITES) as server:
        with pytest.raises(perdure.ModelError, match=message) as raised:
            loop.run(home, model=server.url)
        report = loop.run(home, model=server.url)
    assert "\n" not in str(raised.value) and (report.status, report.resumed, report.ticks) == ("done", True, 3)
    assert server.requests[-2]["messages"] == server.requests[1]["messages"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        pytest.param("anthropic:claude-scripted", "ANTHROPIC_API_KEY", marks=pytest.mark.slow),  # a long import
        ("openai:gpt-5", "OPENAI_API_KEY"),
        ("nobody:model", "nobody"),
        ("llama", "write PROVIDER:MODEL"),
        ("http://127.0.0.1:1/v1", "no answer from the model server"),
        ("SERVER#scirpted", "did you mean `scripted`"),
        ("http://127.0.0.1:99999/v1", "cannot use the model server"),
        ("scripted:absent.json", "cannot read the script"),
    ],
)
def test_a_model_that_cannot_be_used_is_named_in_one_line(home, monkeypatch, model, message):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")
    (home / "task.toml").write_text(ONE_FILE)
    with model_server() as server, pytest.raises(perdure.ModelError, match=message) as raised:
        loop.run(home, model=model.replace("SERVER", server.url))
    assert "\n" not in str(raised.value)


@pytest.mark.slow
def test_the_command_gives_a_dead_server_one_line_and_exit_2(home, cli):
    (home / "task.toml").write_text(ONE_FILE)
    ran = cli("run", ".", "--model", "http://127.0.0.1:1/v1")
    assert (ran.code, ran.err.count("\n")) == (2, 1) and "no answer from the model server" in ran.err


def test_a_key_goes_only_to_the_model_that_it_was_set_for(home, monkeypatch):
    monkeypatch.setenv("MY_KEY", "plain-looking-word")
    monkeypatch.setenv("OPENAI_API_KEY", "another-word")
    with model_server(WRITES) as named, model_server(WRITES) as other:
        (home / "task.toml").write_text(ONE_FILE + f'[model]\nname = "{named.url}"\nkey = {{ env = "MY_KEY" }}')
        loop.run(home)
        (home / "a.txt").unlink()
        loop.run(home, model=other.url)
    assert {*named.keys} == {"Bearer plain-looking-word"} and other.keys and "word" not in str(other.keys)
    assert b"plain-looking-word" not in store_bytes(home / ".perdure")


@pytest.mark.slow
def test_anthropic_is_asked_to_cache_and_its_cached_tokens_are_reported(home, monkeypatch):
    def message(name, arguments):
        usage = {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 900}
        content = [{"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": arguments}]
        whole = {"id": "1", "type": "message", "role": "assistant", "model": "scripted", "stop_reason": "tool_use"}
        return 200, whole | {"content": content, "usage": usage}, {}

    (home / "task.toml").write_text(ONE_FILE)
    with model_server(message("write", {"path": "a.txt", "content": "1"}), message("done", {})) as server:
        monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
        report = loop.run(home, model="anthropic:claude-scripted")
    assert (report.status, report.usage.cached_tokens) == ("done", 1800)
    assert "cache_control" in json.dumps(server.requests[1])


@pytest.mark.parametrize("said", ["password=request.form", "sk-abcdefghij0123456789ABCD"])
def test_a_thinking_block_is_sent_back_whole_and_no_credential_is_stored(home, said):
    thought = f"The code has {said} in it."
    report, server = served(home, says(None, {"tool": "read", "path": "."}, reasoning_content=thought), WRITES)
    assert report.status == "done" and len(server.requests) == 3
    assert all(thought in json.dumps(request["messages"]) for request in server.requests[1:])
    assert b"abcdefghij0123456789" not in store_bytes(home / ".perdure")
