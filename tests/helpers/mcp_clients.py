"""The official SDK's client, for tests that are not async."""

import asyncio
import contextlib
import json
import os
import select
import subprocess

import mcp

import forks
from support import PERDURE

TOKEN = "a-token-for-the-tests"
TOOLS = [
    "wake",
    "recall",
    "profile",
    "remember",
    "intend",
    "settle",
    "why",
    "goals",
    "propose_item",
    "sleep",
    "checkpoint",
]


class Model:
    """Calls a server as a model's host would. Each call is a new connection."""

    def __init__(self, server):
        self._server = server

    def _ask(self, question):
        async def ask():
            async with mcp.Client(self._server, mode="legacy") as client:  # legacy, for real JSON-RPC
                return await question(client)

        return asyncio.run(ask())

    def tools(self):
        return self._ask(lambda client: client.list_tools()).tools

    def __call__(self, tool, /, **arguments):
        answer = self._ask(lambda client: client.call_tool(tool, arguments))
        assert not answer.is_error, answer.content[0].text
        return answer.structured_content

    def refused(self, tool, /, **arguments):
        answer = self._ask(lambda client: client.call_tool(tool, arguments))
        assert answer.is_error, answer.structured_content
        return answer.content[0].text


@contextlib.contextmanager
def started(home, *words, env=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*PERDURE, "mcp", *words]
    with forks.start(command, libraries=["mcp"], cwd=home, env=os.environ | (env or {}), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def line_from(process):
    assert select.select([process.stdout], [], [], 60)[0], "the server said nothing"
    return process.stdout.readline()


def send(process, method, params, number=None):
    message = {"jsonrpc": "2.0", "method": method, "params": params} | ({} if number is None else {"id": number})
    process.stdin.write(json.dumps(message) + "\n")
    process.stdin.flush()


def shake_hands(process):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    send(process, "initialize", hello, 1)
    assert json.loads(line_from(process))["result"]["serverInfo"]["name"] == "perdure"
    send(process, "notifications/initialized", {})
