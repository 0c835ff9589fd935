"""The client of a model, against a real server with scripted replies."""

import json
import time

import pytest

import perdure
from perdure import loop
from perdure.loop import base, runner
from perdure.loop import task as tasks
from perdure.loop.reports import Progress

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
@pytest.mark.slow(both_stores=True)
def test_a_troubled_reply_is_counted_and_nothing_is_done_on_it(home, trouble, reply):
    report, _ = served(home, reply, WRITES)
    assert report.status == "done" and getattr(report.usage, trouble) == 1
    assert not (home / "half").exists() and all("could write" not in tick.said for tick in report.latest)


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (says(None, write("half", "x"), finish="content_filter"), ""),
        (says("", finish="content_filter"), ""),
        (says(None, refusal="I cannot help with that."), ": I cannot help with that"),
    ],
)
def test_a_refusal_is_named_and_stops_the_run_with_nothing_done(home, reply, why):
    (home / "task.toml").write_text(ONE_FILE)
    with model_server(calls(write("b", "x")), reply, WRITES) as server:
        report = loop.run(home, model=server.url)
        assert (report.status, report.reason) == ("not_met", f"the model scripted refused{why}")
        assert (report.usage.refused, len(server.requests), (home / "half").exists()) == (1, 2, False)
        assert loop.run(home, model=server.url).status == "done"
    assert [one["role"] for one in server.requests[2]["messages"]] == ["system", "user"]  # not the refused context


@pytest.fixture
def pauses(monkeypatch):
    """What the run would have waited."""
    asked = []
    monkeypatch.setattr(base.Run, "wait", lambda _run, seconds, _what: not asked.append(seconds))
    return asked


def test_a_busy_provider_is_waited_for_as_long_as_it_asks(home, pauses):
    busy = [refuses(529, "Overloaded")] * 8 + [refuses(429, "Slow down", {"Retry-After": "120"})]
    report, _ = served(home, *busy, refuses(529, "Overloaded", AT_ONCE), refuses(500, "Oops"), WRITES)
    assert report.status == "done" and pauses == [1, 2, 4, 8, 16, 32, 60, 60, 120, 60, 1]


def test_the_time_budget_says_how_long_a_pause_may_be(home, pauses):
    slow_down = refuses(429, "Slow down", {"Retry-After": "7200"})
    with pytest.raises(perdure.ModelError, match="asks for a pause of 2h"):
        served(home, slow_down, more='[budget]\ntime = "30m"')
    report, _ = served(home, slow_down, WRITES, more='[budget]\ntime = "3h"')
    assert report.status == "done" and pauses == [7200]


def test_a_run_that_waits_for_its_model_says_so_and_can_be_stopped(home, agent):
    told = []

    class Listening(Progress):
        def working(self, text):
            told.append(text)

    with model_server(refuses(529, "Overloaded", {"Retry-After": "600"}), WRITES) as server:
        (home / "task.toml").write_text(f'{ONE_FILE}model = "{server.url}"')
        report = runner.carry_out(
            agent._ctx, tasks.load(home), runner.Choices(), Listening(), lambda: "waits" in "".join(told)
        )
        assert (report.status, report.ticks, report.usage.server_errors) == ("running", 0, 1)
        assert told[-1] == "scripted is overloaded or unavailable, so the next try waits 10m"
        assert loop.run(home).status == "done"


@pytest.mark.parametrize(
    ("size", "more", "limits"),
    [
        (None, "", [2048, 2730]),
        (4096, "", [1024, 1365]),
        (4096, "context = 100_000", [1024, 1365]),
        (262_144, "", [8192, 32_000]),
        (262_144, "max_tokens = 100_000", [100_000, 100_000]),
    ],
)
def test_the_limit_on_a_reply_fits_the_servers_context_and_leaves_room_to_think(home, size, more, limits):
    (home / "task.toml").write_text(f"{ONE_FILE}[model]\n{more}")
    thinks = says(None, write("a.txt", "1"), reasoning_content="One file.")
    with model_server(thinks, card={"max_model_len": size}) as server:
        assert loop.run(home, model=server.url).status == "done"
    assert [request["max_completion_tokens"] for request in server.requests] == limits


@pytest.mark.slow(both_stores=True)
def test_a_timeout_is_counted_and_retried(home):
    report, _ = served(home, lambda _: time.sleep(30), WRITES, more="[model]\ntimeout = 1")
    assert report.status == "done" and report.usage.timeouts >= 1


@pytest.mark.parametrize("refusal", ["scripted does not support tools", "Invalid 'tools': array too long."])
def test_a_server_that_refuses_tools_gets_actions_as_json_with_a_schema(home, refusal):
    action = json.dumps({"tool": "write", "arguments": {"path": "a.txt", "content": "1"}})
    invented = f'Sure:\n```json\n{action}\n```\nVerified!\n{{"tool": "delete", "arguments": {{"path": "a.txt"}}}}'
    report, server = served(home, refuses(400, refusal), says('{"tool": '), says(invented), says(json.dumps(DONE)))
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
        ([refuses(500, "Oops", AT_ONCE)] * 5, r"failed \(5 tries\)"),
        ([refuses(429, "Slow down", {"Retry-After": "7200"})], "is rate-limited and asks for a pause of 2h"),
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


@pytest.mark.slow
def test_a_model_that_thinks_gets_room_for_it_and_anthropics_refusal_makes_no_call(home, monkeypatch):
    call = {"type": "tool_use", "id": "toolu_1", "name": "write", "input": {"path": "a.txt", "content": "1"}}
    start = {"id": "1", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    events = {  # so long a reply is streamed
        "message_start": {"message": start | {"usage": {"input_tokens": 10, "output_tokens": 0}}},
        "content_block_start": {"index": 0, "content_block": call},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": "refusal"}, "usage": {"output_tokens": 5}},
        "message_stop": {},
    }
    stream = "".join(f"event: {name}\ndata: {json.dumps(one | {'type': name})}\n\n" for name, one in events.items())
    refusal = 200, stream.encode(), {"Content-Type": "text/event-stream"}
    (home / "task.toml").write_text(ONE_FILE)
    with model_server(refuses(529, "Overloaded", AT_ONCE, type="overloaded_error"), refusal) as server:
        monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
        report = loop.run(home, model="anthropic:claude-sonnet-5-5")
    assert report.reason == "the model claude-sonnet-5-5 refused" and not (home / "a.txt").exists()
    assert [request["max_tokens"] for request in server.requests] == [32_000] * 2


@pytest.mark.parametrize("said", ["password=request.form", "sk-abcdefghij0123456789ABCD"])
def test_a_thinking_block_is_sent_back_whole_and_no_credential_is_stored(home, said):
    thought = f"The code has {said} in it."
    report, server = served(home, says(None, {"tool": "read", "path": "."}, reasoning_content=thought), WRITES)
    assert report.status == "done" and len(server.requests) == 3
    assert all(thought in json.dumps(request["messages"]) for request in server.requests[1:])
    assert b"abcdefghij0123456789" not in store_bytes(home / ".perdure")
