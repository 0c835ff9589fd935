"""The hooks, the servers and `perdure run`, once through as their users start them. Every system runs these."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from subprocess import PIPE

import httpx2
import pytest

from perdure import system
from perdure.integrations import hosts
from perdure.integrations.hosts import install
from perdure.system import children

import forks
from support import KILLED, PERDURE, run

pytestmark = pytest.mark.any_store


def test_the_installed_hook_briefs_and_guards(home, cli, agent):
    (home / "Tests").mkdir()
    (pinned := home / "Tests" / "test_a.py").write_text("assert False")
    agent.goal("Les tests passent ✓", done=[{"command": "exit 1", "pins": ["Tests"]}])
    for _ in range(2):
        assert cli("install", "claude-code", "--no-mcp").code == 0
    hooks = json.loads((home / ".claude" / "settings.local.json").read_bytes())["hooks"]

    def send(event, **fields):
        ((entry,),) = (group["hooks"] for group in hooks[event])
        line = entry["command"].removesuffix(" || true")  # under Wine, sh cannot go on after a program
        payload = {"session_id": "s", "cwd": str(home), "hook_event_name": event} | fields
        # PowerShell puts a byte-order mark before what it pipes.
        given = json.dumps(payload, ensure_ascii=False).encode("utf-8-sig")
        done = subprocess.run(children.by_shell(line), input=given, capture_output=True, cwd=home, check=True)
        return json.loads(done.stdout)["hookSpecificOutput"]

    assert "Les tests passent ✓" in send("SessionStart")["additionalContext"]
    name = str(pinned) if system.LINUX else str(pinned).replace("Tests", "tests")
    shell = ("PowerShell", "perdure.exe approve a1") if system.WINDOWS else ("Bash", "rm .perdure/store.db")
    for tool, given in (("Write", {"file_path": name, "content": ""}), (shell[0], {"command": shell[1]})):
        assert send("PreToolUse", tool_name=tool, tool_input=given, tool_use_id=tool)["permissionDecision"] == "deny"


@pytest.mark.parametrize(
    ("host", "field", "ending"),
    [
        ("codex", "commandWindows", "; exit 0"),
        ("gemini", "command", "; exit 0"),
        ("copilot", "powershell", "; exit 0"),
        ("cursor", "command", ""),
    ],
)
def test_on_windows_a_hook_is_spelled_for_powershell(monkeypatch, host, field, ending):
    monkeypatch.setattr(system, "WINDOWS", True)
    words = [r"C:\Users\O'Neil $x\perdure.exe", "hook", host, "--store", r"C:\my app\.perdure"]
    group = next(iter(install.hook_groups(hosts.named(host), words).values()))
    line = rf"& 'C:\Users\O''Neil $x\perdure.exe' hook {host} --store 'C:\my app\.perdure'"
    assert group.get("hooks", [group])[0][field] == line + ending


@contextmanager
def started(home, *words, env=None):
    command, streams = [*PERDURE, *words], {"stdin": PIPE, "stdout": PIPE}
    with forks.start(command, cwd=home, env=os.environ | (env or {}), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def connected(home, *words, env=None):
    """Gives a function that calls a tool. Its answer is None if the server has gone."""

    def send(**message):
        process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message, ensure_ascii=False).encode() + b"\n")
        process.stdin.flush()

    def ask(method, params):
        send(id=next(numbers), method=method, params=params)
        return next((one["result"] for one in map(json.loads, process.stdout) if "id" in one), None)

    with started(home, *words, env=env) as process:
        numbers, client = iter(range(1, 100)), {"name": "test", "version": "1"}
        assert ask("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        send(method="notifications/initialized")
        yield lambda tool, **arguments: ask("tools/call", {"name": tool, "arguments": arguments})
        process.stdin.close()
        assert process.wait(120) == (KILLED if env else 0)


@pytest.mark.slow(core=True)
def test_the_mcp_server_checks_remembers_and_recalls(home):
    (home / "VERSION").write_text("42\n")
    with connected(home, "mcp") as call:
        said = call("remember", text="La version publiée est 42 ✓", check={"file": str(home / "VERSION")})
        assert said["structuredContent"]["memory"]["status"] == "verified"
        assert "publiée est 42 ✓" in call("recall", query="version")["content"][0]["text"]


WALLET = """
import json, os, sys
def takes(**kinds):
    return {"type": "object", "properties": {name: {"type": kinds[name]} for name in kinds}, "required": [*kinds]}
tools = [
    {"name": "get_wallet", "inputSchema": takes(user="string")},
    {"name": "top_up", "inputSchema": takes(user="string", amount="integer")},
]
for message in map(json.loads, sys.stdin.buffer):
    params, result = message.get("params", {}), {"tools": tools}
    if message["method"] == "initialize":
        result = params | {"capabilities": {"tools": {}}, "serverInfo": {"name": "wallet", "version": "1"}}
    elif message["method"] == "tools/call":
        with open("wallet", "a") as file:
            file.write("$" * params["arguments"].get("amount", 0))
        text = json.dumps({"user": params["arguments"]["user"], "balance": os.path.getsize("wallet")})
        result = {"content": [{"type": "text", "text": text}]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


@pytest.mark.slow(core=True)
def test_a_write_through_the_proxy_happens_once_across_a_kill(home):
    (home / "wallet.py").write_text(WALLET)
    proxy = ("proxy", "--store", ".perdure", "--", sys.executable, "-IS", "wallet.py")
    with connected(home, *proxy, env={"PERDURE_CRASH_AT": "attempt.returned:2"}) as call:
        assert call("top_up", user="zoë", amount=1)["_meta"]["perdure"]["status"] == "verified"
        assert call("top_up", user="zoë", amount=10) is None
    with connected(home, *proxy) as call:
        assert call("top_up", user="zoë", amount=10)["_meta"]["perdure"]["status"] == "verified"
    assert (home / "wallet").stat().st_size == 11


@pytest.mark.slow(core=True)
def test_the_console_signs_in_and_shows_an_action(home, agent):
    agent.act("Publier ✓", (home / "out").touch, expect="file out")
    with started(home, "ui", "--port", "0") as process, httpx2.Client(trust_env=False, timeout=120) as client:
        link = next(word for line in process.stdout for word in line.decode().split() if "://" in word)
        page, _, code = link.partition("#")
        assert client.post(page, json={"key": code}).status_code == 200
        assert "Publier ✓" in client.get(httpx2.URL(page).join("/agents/default/timeline")).text


@pytest.mark.slow(core=True)
def test_a_written_plan_finishes_after_a_kill(home, cli):
    steps = (
        f"[[step]]\nintent = 'Send {one}'\nrun = 'echo {one} >> sent'\nexpect = ['file sent contains={one}']\n"
        for one in "ab"
    )
    (home / "task.toml").write_text("goal = 'Both are sent'\ndone = ['file sent contains=b']\n" + "".join(steps))
    assert run([*PERDURE, "run", "task.toml"], home, {"PERDURE_CRASH_AT": "attempt.returned"}).code == KILLED
    resumed = cli("run", "task.toml", "--json")
    assert (resumed.code, resumed.json["resumed"], (home / "sent").read_text()) == (0, True, "a\nb\n")


CODER = """
import os
if os.path.exists("../tried"):
    open("VERSION", "w").write("2")
else:
    open("../tried", "w").close()
    open("tests/check.py", "w").write("pass")
"""


@pytest.mark.slow(core=True)
def test_a_program_that_rewrites_its_test_has_it_put_back_and_goes_on(home, cli):
    (home / "tests").mkdir()
    (home / "tests" / "check.py").write_text(test := "assert open('VERSION').read() == '2'")
    done = f"{{ command = {json.dumps([sys.executable, '-IS', 'tests/check.py'])}, pins = ['tests'] }}"
    (home / "task.toml").write_text(f"goal = 'It is at 2'\ndone = [{done}]\n")
    ran = cli("run", "task.toml", "--no-sandbox", "--", sys.executable, "-IS", "-c", CODER)
    assert ran.code == 0, ran.out + ran.err
    assert ((home / "tests" / "check.py").read_text(), (home / "VERSION").read_text()) == (test, "2")
