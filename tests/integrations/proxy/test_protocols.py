"""The official SDK on either side of the proxy: both protocols, over standard input and over HTTP."""

import asyncio
import contextlib
import os
import subprocess
import sys

import httpx2
import mcp
import pytest
from mcp.client.oauth import BearerAuth
from office import Office
from proxies import HELLO, office_server, proxy
from sdk_server import TOKEN as SERVERS_TOKEN

import forks
from mcp_clients import TOKEN
from support import PERDURE, ROOT, pid_in

pytestmark = pytest.mark.slow

PETS = [sys.executable, str(ROOT / "tests" / "helpers" / "sdk_server.py")]
STATELESS = "2026-07-28"


def through_stdio(home, *words, env=None):
    program, *arguments = [*PERDURE, "proxy", "--in-flight", "0.1", *words]
    return mcp.StdioServerParameters(command=program, args=arguments, cwd=str(home), env=os.environ | (env or {}))


@contextlib.contextmanager
def remote_pets(home):
    with forks.start([*PETS, "port"], libraries=["mcp"], cwd=home) as server:
        try:
            yield f"http://127.0.0.1:{pid_in(home / 'port')}/mcp"
        finally:
            server.kill()


@contextlib.contextmanager
def served(home, server):
    with proxy(home, server, "--http", "--port", "0", env={"PERDURE_MCP_TOKEN": TOKEN}, greet=False) as started:
        yield started.process.stdout.readline().split()[-1]
        started.process.terminate()


async def use_the_pets(target, mode, **options):
    progress = []

    async def note(done, total, _message):
        progress.append((done, total))

    async with mcp.Client(target, mode=mode, **options) as client:
        assert (client.protocol_version == STATELESS) == (mode != "legacy")
        assert [tool.name for tool in (await client.list_tools()).tools] == ["list_pets", "add_pet", "adopt_pet"]
        added = await client.call_tool("add_pet", {"name": f"Rex {mode}"}, progress_callback=note)
        assert (added.structured_content["name"], progress) == (f"Rex {mode}", [(1, 2)])
        assert added.meta["perdure"]["status"] == "verified"
        late = await client.call_tool("add_pet", {"name": "Late"})
        assert (late.is_error, late.structured_content["name"]) == (False, "Late")
        assert "found done after an interruption" in late.structured_content["perdure"]
        refused = await client.call_tool("adopt_pet", {"pet_id": 1})
        assert refused.is_error
        assert "nobody is at home" in refused.content[0].text
        assert (await client.read_resource("pets://count")).contents[0].text == "2"
        assert (await client.get_prompt("greet", {"name": "Rex"})).messages[0].content.text == "Say hello to Rex"
        with pytest.raises(mcp.MCPError):
            await client.read_resource("pets://none")


@pytest.mark.parametrize("mode", ["legacy", "auto", STATELESS])
def test_over_standard_input(home, mode):
    asyncio.run(use_the_pets(through_stdio(home, "--", *PETS), mode))


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_to_a_remote_server_with_its_token(home, mode):
    with remote_pets(home) as url:
        asyncio.run(use_the_pets(through_stdio(home, "--url", url, env={"PERDURE_URL_TOKEN": SERVERS_TOKEN}), mode))


def test_a_remote_server_that_refuses_or_is_not_there_is_named(home):
    def error_of(url):
        with proxy(home, None, "--url", url, greet=False) as client:
            return client.ask("initialize", HELLO)["error"]["message"]

    with remote_pets(home) as url:
        assert "it answered HTTP 401; check the token" in error_of(url)
    assert "ConnectError" in error_of(url)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_served_over_http_to_whoever_has_the_token(home, mode):
    with served(home, PETS) as url:
        assert httpx2.post(url, json={}).status_code == 401
        elsewhere = {"Authorization": f"Bearer {TOKEN}", "Origin": "http://elsewhere.example"}
        assert httpx2.post(url, json={}, headers=elsewhere).status_code == 403
        asyncio.run(use_the_pets(url, mode, auth=BearerAuth(TOKEN)))


def test_a_stateless_client_reaches_a_server_that_has_only_the_handshake(home):
    async def ship():
        async with mcp.Client(through_stdio(home, "--", *office_server(home)), mode=STATELESS) as client:
            assert (await client.list_tools()).tools
            return await client.call_tool("ship", {"order_id": "o1"})

    office = Office(home)
    assert (asyncio.run(ship()).meta["perdure"]["status"], office.effects) == ("verified", ["ship"])


def test_without_the_extra_it_says_which(home):
    code = "import sys; sys.modules['mcp'] = None; from perdure.cli import main; main()"
    ran = subprocess.run([sys.executable, "-c", code, "proxy", "--", "true"], cwd=home, capture_output=True, text=True)
    assert (ran.returncode, "`mcp` extra" in ran.stderr) == (2, True)
