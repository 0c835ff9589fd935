"""`perdure mcp` as a real process, on standard input and over HTTP."""

import asyncio
import json
import os
import signal
import socket
import sys
from pathlib import Path

import httpx2
import mcp
import pytest
from mcp.client.oauth import BearerAuth

from perdure.system import sandbox

import forks
from mcp_clients import TOKEN, TOOLS, line_from, send, shake_hands, started
from support import eventually, is_running

slow = pytest.mark.slow
ENV = {"PERDURE_MCP_TOKEN": TOKEN}


async def use_every_tool(client, home, name):
    async def call(tool, **arguments):
        answer = await client.call_tool(tool, arguments)
        assert not answer.is_error and answer.content[0].text, answer
        return answer.structured_content

    assert [tool.name for tool in (await client.list_tools()).tools] == TOOLS
    begun = await call("intend", intent=f"Write {name}", expect=[{"file": name, "equals": "é"}])
    (home / name).write_text("é")
    assert (await call("settle", id=begun["id"]))["status"] == "verified"
    assert "held" in (await call("why", id=begun["id"]))["text"]
    await asyncio.gather(*(call("remember", text=f"登录 {name} {number}") for number in range(8)))
    assert len((await call("recall", query="登录", limit=8))["memories"]) == 8
    assert (await call("goals"))["goals"] == [] and (await call("checkpoint"))["files"] >= 1
    await call("sleep", note=f"Wrote {name}", next=["Rest"])
    assert f"Wrote {name}" in (await call("wake"))["text"]
    with pytest.raises(mcp.MCPError, match="Unknown tool: tell"):
        await client.call_tool("tell", {"text": "x"})


@pytest.mark.parametrize("mode", ["legacy", pytest.param("auto", marks=slow)])
def test_the_sdks_client_uses_every_tool_of_a_subprocess(home, tmp_path, cli, mode):
    where = ["--store", str(tmp_path / "store"), "--agent", "bot"]
    command = mcp.StdioServerParameters(
        command=sys.executable if mode == "auto" else forks.python("mcp"),
        args=["-m", "perdure", "mcp", *where, "--workspace", str(home)],
        env={"PERDURE_EMBEDDER": "none"},
    )

    async def session():
        async with mcp.Client(command, mode=mode) as client:
            await use_every_tool(client, home, "out")

    asyncio.run(session())
    assert [action["status"] for action in cli("actions", "--json", *where).json] == ["verified"]


def descendants(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    try:
        children = [int(child) for task in tasks for child in task.read_text().split()]
    except OSError:  # it has just ended
        return []
    return [*children, *(below for child in children for below in descendants(child))]


@pytest.mark.skipif(bool(sandbox.why_unavailable()), reason=f"{sandbox.why_unavailable()}")
@pytest.mark.parametrize("ending", [None, pytest.param(signal.SIGTERM, marks=slow)])
def test_it_exits_in_the_middle_of_a_check_and_leaves_no_child(home, agent, ending):
    (home / ".perdure" / "settings.toml").write_text('[policy]\nallow = ["write"]')
    with started(home) as process:
        shake_hands(process)
        check = {"command": "sleep 250 & touch begun; sleep 250"}
        send(process, "tools/call", {"name": "remember", "arguments": {"text": "Slow", "check": check}}, 2)
        eventually((home / "begun").exists)
        tree = descendants(process.pid)
        process.send_signal(ending) if ending else process.stdin.close()
        assert process.wait(20) == (128 + ending if ending else 0)
        eventually(lambda: not any(map(is_running, tree)))
        assert len(tree) >= 3 and process.stderr.read() == ""
    assert [*agent.memories()] == []


@slow
def test_after_a_kill_an_intended_action_is_settled_and_not_repeated(home):
    def call(process, tool, **arguments):
        send(process, "tools/call", {"name": tool, "arguments": arguments}, 2)
        return json.loads(line_from(process))["result"]["structuredContent"]

    mail = {"intent": "Send the mail", "key": "mail", "expect": [{"file": "outbox", "equals": "sent"}]}
    with started(home) as process:
        shake_hands(process)
        assert call(process, "intend", **mail)["attempt"]
        (home / "outbox").write_text("sent")
    with started(home) as process:
        process.stdin.write("this is not JSON\n")
        shake_hands(process)
        assert "Send the mail" in call(process, "wake")["text"]
        assert not (again := call(process, "intend", **mail))["attempt"]
        assert call(process, "settle", id=again["id"])["status"] == "verified"


@pytest.mark.slow(both_stores=True)
def test_over_http_only_the_token_a_known_host_and_a_bounded_body_get_in(home):
    (home / "token").write_text(TOKEN + "\r\n", encoding="utf-8-sig")
    with started(home, "--http", "--port", "0", "--token-file", "token", "--allow-host", "memory.test") as process:
        url = line_from(process).split()[-1]
        assert url.startswith("http://127.0.0.1:")

        def status(body=b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}', **headers):
            usual = {"Authorization": f"Bearer {TOKEN}", "Accept": "application/json, text/event-stream"}
            given = {name: value for name, value in (usual | headers).items() if value}
            return web.post(url, content=body, headers=given | {"Content-Type": "application/json"}).status_code

        with httpx2.Client(trust_env=False, timeout=60) as web:
            wrong = [None, "Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é".encode()]
            assert {status(Authorization=one) for one in wrong} == {401}
            assert (status(), status(Host="memory.test"), status(Origin="http://localhost:3000")) == (200, 200, 200)
            assert (status(Host="other.test"), status(Origin="https://other.test")) == (421, 403)
            assert (status(b" " * (4 * 2**20 + 1)), status(b"{")) == (413, 400)

        async def session(mode):
            async with mcp.Client(url, auth=BearerAuth(TOKEN), mode=mode) as client:
                await use_every_tool(client, home, mode)

        for mode in ("legacy", "auto"):
            asyncio.run(session(mode))
        process.terminate()
        assert process.wait(20) == 128 + signal.SIGTERM
        assert TOKEN not in (errors := process.stderr.read()) and "Traceback" not in errors


@slow
def test_a_command_does_not_inherit_the_token_even_with_no_sandbox(home, agent):
    (home / ".perdure" / "settings.toml").write_text("[policy]\nsandbox = false")

    async def session(url):
        check = {"command": "echo ${PERDURE_MCP_TOKEN-unset}", "equals": "unset"}
        async with mcp.Client(url, auth=BearerAuth(TOKEN)) as client:
            return await client.call_tool("remember", {"text": "x", "check": check})

    with started(home, "--http", "--port", "0", env=ENV) as process:
        answer = asyncio.run(session(line_from(process).split()[-1]))
    assert answer.structured_content["memory"]["status"] == "verified"


@slow
@pytest.mark.parametrize(
    ("words", "env", "told"),
    [
        (["--http"], {}, "needs a token"),
        (["--http"], {"PERDURE_MCP_TOKEN": "short"}, "16 to 512"),
        (["--http", "--token-file", "none"], {}, "cannot read none"),
        (["--http", "--port", "TAKEN"], ENV, "is in use"),
        (["--http", "--port", "70000"], ENV, "--port"),
        (["--http", "--allow-host", "https://memory.test"], ENV, "is not a host"),
        (["--port", "1"], {}, "need --http"),
        (["--workspace", "nowhere"], {}, "does not exist"),
    ],
)
def test_a_bad_start_gets_one_line_and_creates_nothing(home, cli, words, env, told):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = cli("mcp", *(word.replace("TAKEN", str(taken.getsockname()[1])) for word in words), env=env, stdin="")
    assert (ran.code, ran.out, ran.err.count("\n"), os.listdir(home)) == (2, "", 1, []) and told in ran.err
