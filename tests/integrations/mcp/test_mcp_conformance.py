"""The scenarios of the MCP project's conformance suite that need none of its fixture tools, prompts or resources."""

import json
import shutil
import threading

import pytest
import uvicorn

from perdure.integrations.mcp import server, transports
from perdure.system.listening import listen

from mcp_clients import TOKEN
from support import run

PROGRAM = shutil.which("mcp-conformance")
VERSION = "0.2.0-alpha.12"
OLD, NEW = "2025-11-25", "2026-07-28"
NEED_FIXTURE_TOOLS = {
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
    "sep-2575-http-server-no-independent-requests-on-stream",
    "sep-2575-server-no-log-without-loglevel",
}
NEED_MORE_THAN_TOOLS = {
    f"sep-2549-{what}-list-caching-hints" for what in ("prompts", "resources", "resources-templates")
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PROGRAM, reason="mcp-conformance is not on PATH; .ci/run shows how to install it"),
]


@pytest.fixture
def url(agent):
    """The product's application, with the token put on each request, since the suite cannot send one."""
    app = transports.application(server(agent), TOKEN)

    async def with_token(scope, receive, send):
        if scope["type"] == "http":
            scope["headers"].append((b"authorization", f"Bearer {TOKEN}".encode()))
        await app(scope, receive, send)

    web = uvicorn.Server(uvicorn.Config(with_token, ws="none", log_config=None, timeout_graceful_shutdown=1))
    with listen("127.0.0.1", 0) as listener:
        address = transports.url_of(listener)
        (thread := threading.Thread(target=web.run, args=([listener],), daemon=True)).start()
        yield address
        web.should_exit = True
        thread.join(20)


def test_the_suite_is_the_pinned_one(home):
    assert run([PROGRAM, "--version"], home).out.strip() == VERSION


@pytest.mark.parametrize(
    ("scenario", "revision", "passed", "cannot_apply"),
    [
        ("server-initialize", OLD, 2, set()),
        ("ping", OLD, 2, set()),
        ("tools-list", OLD, 3, set()),
        ("tools-list", NEW, 4, set()),
        ("dns-rebinding-protection", OLD, 2, set()),
        ("dns-rebinding-protection", NEW, 2, set()),
        ("http-header-validation", NEW, 14, set()),
        ("server-stateless", NEW, 21, NEED_FIXTURE_TOOLS),
        ("caching", NEW, 4, NEED_MORE_THAN_TOOLS),
    ],
)
def test_the_scenario(home, url, scenario, revision, passed, cannot_apply):
    ran = run([PROGRAM, "server", "--url", url, "--scenario", scenario, "--spec-version", revision, "-o", "out"], home)
    (results,) = home.glob("out/*/checks.json")
    found = json.loads(results.read_text())
    assert {one["id"] for one in found if one["status"] in ("FAILURE", "WARNING")} == cannot_apply, ran.out
    assert sum(one["status"] == "SUCCESS" for one in found) == passed
