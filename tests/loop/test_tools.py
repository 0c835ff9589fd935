"""A model's tools, each against the real thing, under the policy and in the sandbox."""

import json
import os
import sqlite3
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from office import Office
from proxies import office_server

import perdure
from perdure import checks, loop

from looping import ONE_FILE, calls, model_server, needs_sandbox, pursue, shell, statuses, write
from support import is_running, pid_in, store_bytes


def tried(home, *calls, more="", **options):
    """The ticks of these calls, in a run that they do not finish."""
    task = f"{ONE_FILE}{more}\n[budget]\npatience = 20"
    return pursue(home, task, *calls, max_rounds=len(calls), **options).latest


def outcomes(ticks):
    return [tick.status for tick in ticks]


def test_file_tools_leave_the_very_bytes_and_keep_line_ends_and_modes(home):
    (home / "run.sh").write_bytes(b"one\r\ntwo\r\n")
    (home / "run.sh").chmod(0o750)
    ticks = tried(
        home,
        write("deep/er/né.txt", "héllo\n"),
        {"tool": "edit", "path": "run.sh", "old": "one\ntwo", "new": "1\n2"},
        {"tool": "read", "path": "deep/er"},
        {"tool": "read", "path": "deep/er/né.txt"},
        {"tool": "delete", "path": "deep/er/né.txt"},
    )
    assert outcomes(ticks) == ["verified", "verified", "ok", "ok", "verified"]
    assert [ticks[2].output, ticks[3].output] == ["né.txt", "héllo\n"] and [*(home / "deep/er").iterdir()] == []
    assert (home / "run.sh").read_bytes() == b"1\r\n2\r\n" and (home / "run.sh").stat().st_mode & 0o777 == 0o750


def test_a_call_that_makes_no_sense_is_explained_to_the_model(home):
    (home / "twice").write_text("a a")
    (home / "folder").mkdir()
    explained = [
        ({"tool": "wirte"}, "did you mean `write`"),
        ({"tool": "write", "path": "x"}, "it needs `content`"),
        ({"tool": "write", "path": "x", "contents": "1"}, "did you mean `content`"),
        ({"tool": "edit", "path": "twice", "old": "a", "new": "b"}, "2 times"),
        ({"tool": "read", "path": "absent"}, "No such file"),
        ({"tool": "read", "path": "a\0b"}, "`path`"),
        (shell("true", {"fiel": "x"}), "file"),
        ({"tool": "http", "url": "file:///etc/passwd"}, "http"),
        ({"nonsense": 1}, "not a valid call"),
        ("", "was empty"),
    ]
    ticks = tried(home, *(call for call, _ in explained), write("folder", "x"))
    assert [(tick.status, words in tick.notes[0]) for tick, (_, words) in zip(ticks[:-1], explained, strict=True)] == [
        ("failed", True)
    ] * 10
    assert ticks[-1].status == "refuted" and "Is a directory" in ticks[-1].action.error


@needs_sandbox
def test_a_command_changes_nothing_unless_the_model_says_what_it_expects(home):
    look, lie, act = tried(
        home,
        shell("echo seen; touch made"),
        shell("echo 'Wrote it!'", {"file": "made"}),
        shell("touch made; exit 3", {"file": "made"}),
    )
    assert "seen" in look.output and "read-only for a command with no `expect`" in look.output
    assert (lie.status, lie.moves, act.status) == ("refuted", ["replan"], "verified")


def test_a_refuted_command_with_an_undo_is_undone(home):
    (home / "v").write_text("1")
    (tick,) = tried(home, shell("echo 3 > v", {"file": "v", "equals": 2}, undo="echo 1 > v"), no_sandbox=True)
    assert (tick.moves, tick.undo.status, (home / "v").read_text()) == (["undo"], "verified", "1\n")


@needs_sandbox
@pytest.mark.slow(both_stores=True)
def test_the_sandbox_has_no_network_no_secrets_and_nothing_outside_the_workspace(home, site, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    (home.parent / "private").write_text("diary")
    site.pages["/"] = (200, "reached")
    fetch = f"{sys.executable} -c 'import urllib.request as u; print(u.urlopen(\"{site.url}\").read())'"
    line = f"(env; cat ../private; echo x > ../out; {fetch}) > log 2>&1"
    as_check = {"tool": "remember", "text": "It answers", "check": {"command": fetch}}
    tried(home, shell(line, {"file": "log"}), as_check)
    assert not any(word in (home / "log").read_text() for word in ("hunter2", "diary", "reached"))
    assert site.requests == [] and not (home.parent / "out").exists()
    granted = '[policy]\nnetwork = true\nallow = ["shell"]'
    tried(home, shell(line, {"file": "log", "contains": "reached"}), more=granted, fresh=True)
    assert len(site.requests) == 1


def test_without_bubblewrap_a_command_needs_approval_or_no_sandbox(home, agent, monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sh").symlink_to("/bin/sh")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    command = shell("echo x >> ran", {"file": "ran", "equals": "x"})
    report = pursue(home, ONE_FILE, command)
    assert report.status == "blocked" and "bubblewrap is not installed" in report.latest[0].action.message
    agent.approve(report.latest[0].action.id)
    assert statuses(pursue(home, ONE_FILE, shell("echo y >> ran"))) == ["verified", "blocked"]
    assert (home / "ran").read_text() == "x\n"
    assert pursue(home, ONE_FILE, shell("echo 1 > a.txt"), no_sandbox=True, fresh=True).status == "done"


@pytest.mark.parametrize(
    ("policy", "call", "reason"),
    [
        ('deny = ["delete"]', {"tool": "delete", "path": "notes/a"}, "policy"),
        ('deny = [{ path = "*.pem" }]', {"tool": "read", "path": "notes/key.pem"}, "policy"),
        ('deny = [{ path = "*.pem" }]', shell("true", {"file": "notes/key.pem", "contains": "A"}), "policy"),
        ('deny = [{ tool = "write", path = "notes" }]', {"tool": "delete", "path": "notes/a"}, "policy"),
        ('deny = [{ tool = "write", path = "notes" }]', {"tool": "read", "path": "notes/a"}, None),
        ('ask = [{ tool = "write", path = "notes" }]', write("notes/b", "x"), "approval"),
        ('ask = ["read"]', {"tool": "read", "path": "notes/a"}, "approval"),
        ('allow = ["write"]\ndeny = [{ path = "notes" }]', write("notes/b", "x"), "policy"),
        ("", write("../outside", "x"), "policy"),
        ("", write("up/outside", "x"), "policy"),
        ('allow = [{ path = "PARENT/outside" }]', write("../outside", "x"), None),
        ("", write(".git/hooks/pre-commit", "x"), "policy"),
        ("", shell("true", {"http": "http://localhost:1/", "headers": {"X": {"env": "HOME"}}}), "policy"),
    ],
)
def test_the_policy_allows_asks_or_denies(home, policy, call, reason):
    (home / "notes").mkdir()
    (home / "notes/a").write_text("x")
    (home / "notes/key.pem").write_text("A")
    (home / "up").symlink_to("..")
    more = "[policy]\n" + policy.replace("PARENT", str(home.parent))
    (tick,) = tried(home, call, more=more, no_sandbox=True)
    assert (tick.action.reason if tick.status == "blocked" else None) == reason
    assert reason is None or (len([*(home / "notes").iterdir()]) == 2 and not (home.parent / "outside").exists())


@needs_sandbox
def test_a_command_is_held_to_the_rules_for_paths(home):
    (home / "key.pem").write_text("hunter2")
    (home / "docs").mkdir()
    rules = '[policy]\ndeny = [{ path = "*.pem" }, { tool = "write", path = "docs" }]'
    tried(home, shell("cat key.pem > copy; touch docs/x", {"file": "copy"}), more=rules)
    assert (home / "copy").read_text() == "" and not (home / "docs/x").exists()


@needs_sandbox
def test_what_no_checkpoint_could_bring_back_needs_approval(home):
    (home / ".git/objects").mkdir(parents=True)
    (home / ".gitignore").write_text("*.db")
    for name in (".env", "data.db"):
        (home / name).write_text("keep")
        os.utime(home / name, (0, 0))
    own = tried(
        home, shell("rm -r .git/objects .env; touch ran", {"file": "ran"}), write("new.db", "1"), write("new.db", "2")
    )
    assert outcomes(own) == ["verified"] * 3 and (home / ".git/objects").exists()
    for call in ({"tool": "delete", "path": ".env"}, write("data.db", "lost"), write(".git/HEAD", "x")):
        assert tried(home, call, fresh=True)[0].action.reason == "approval"
    assert (home / ".env").read_text() == (home / "data.db").read_text() == "keep"
    commit = shell("touch .git/objects/x", {"file": ".git/objects/x"})
    assert outcomes(tried(home, commit, more='[policy]\nallow = [{ path = ".git" }]', fresh=True)) == ["verified"]


def test_a_new_file_at_a_guarded_path_is_removed_after_the_command(home):
    command = shell("mkdir migrations; touch migrations/1.sql ok", {"file": "ok"})
    tried(home, command, more='[policy]\nask = [{ tool = "write", path = "migrations" }]', no_sandbox=True)
    assert (home / "ok").exists() and not (home / "migrations").exists()


@needs_sandbox
@pytest.mark.parametrize(("tools", "status"), [("", "ok"), ('tools = ["remember"]', "failed")])
def test_a_check_is_no_way_to_act(home, tools, status):
    (tick,) = tried(home, {"tool": "remember", "text": "So", "check": {"command": "echo 1 > a.txt"}}, more=tools)
    assert tick.status == status and not (home / "a.txt").exists()


@needs_sandbox
def test_a_look_that_prints_without_end_is_stopped(home):
    assert "it printed over 16 MiB" in tried(home, shell("yes"))[0].notes[0]


def test_the_settings_policy_joins_the_tasks(home, agent):
    (home / ".perdure/settings.toml").write_text('[policy]\ndeny = ["write"]')
    assert outcomes(tried(home, write("b", "x"), more='[policy]\nallow = ["write"]')) == ["blocked"]
    (home / ".perdure/settings.toml").write_text("[polcy]")
    with pytest.raises(perdure.BadInput, match=r"settings\.toml.*did you mean `policy`"):
        tried(home, write("b", "x"))


@pytest.fixture
def shop():
    """Orders are posted and read back. `down` makes reads fail that many times, once an order is there."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_down = server.orders and server.down > 0
            server.down -= bool(is_down)
            self.answer(503 if is_down else 200, {"count": len(server.orders), "orders": server.orders})

        def do_POST(self):
            order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.keys.append(self.headers["Idempotency-Key"])
            server.orders += [order] * order.get("times", 1)
            self.answer(200, {"ok": True})

        def do_DELETE(self):
            server.orders.clear()
            self.answer(200, {})

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.orders, server.keys, server.down, server.url = [], [], 0, f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


HOST = '[policy]\nallow = [{ host = "127.0.0.1" }]'


def order(shop, times=1, **more):
    expect = [{"http": shop.url, "at": "count", "equals": 1}]
    call = {"tool": "http", "method": "POST", "url": shop.url, "body": {"times": times}, "expect": expect}
    return call | {"undo": {"url": shop.url, "method": "DELETE"}} | more


@pytest.mark.parametrize(
    ("policy", "without", "why"),
    [("", None, "no rule allows the host"), (HOST, "undo", "it has no undo"), (HOST, "expect", "it has no checks")],
)
def test_a_request_that_cannot_be_taken_back_waits_for_approval(home, agent, shop, policy, without, why):
    call = {name: value for name, value in order(shop).items() if name != without}
    (tick,) = tried(home, call, more=policy)
    assert tick.status == "blocked" and why in tick.action.message and shop.orders == []
    agent.approve(tick.action.id)
    tried(home, write("b", "x"), more=policy)
    assert shop.keys == [tick.action.id]


@pytest.mark.parametrize(
    ("times", "down", "status", "moves", "orders"),
    [
        (1, 0, "verified", ["go_on"], 1),
        (0, 0, "refuted", ["replan"], 0),
        (2, 0, "refuted", ["undo"], 0),
        (1, 1, "verified", ["wait", "go_on"], 1),
    ],
)
def test_a_requests_verdict_steers_what_follows(home, shop, times, down, status, moves, orders):
    shop.down = down
    look, tick = tried(home, {"tool": "http", "url": shop.url}, order(shop, times), more=HOST)
    assert look.output.startswith('HTTP 200\n{"count": 0')
    assert (tick.status, tick.moves, len(shop.orders), len(shop.keys)) == (status, moves, orders, 1)


@pytest.mark.slow
def test_a_request_whose_outcome_stays_unknown_is_left_to_a_person(home, shop):
    shop.down = 99
    report = pursue(home, ONE_FILE + HOST, order(shop), order(shop))
    assert (report.status, report.latest[0].moves) == ("unknown", ["wait", "ask"])
    assert pursue(home, ONE_FILE + HOST, order(shop)).status == "unknown" and len(shop.orders) == 1


@pytest.mark.slow(both_stores=True)
def test_a_request_that_never_connected_is_retried(home, shop):
    (tick,) = tried(home, order(shop, url="http://127.0.0.1:1/"), more=HOST)
    assert (tick.status, tick.moves, tick.action.attempts) == ("refuted", ["retry", "replan"], 3)


def test_sql_reads_freely_and_changes_only_as_an_action(home):
    with closing(sqlite3.connect(home / "shop.db")) as db:
        db.executescript("CREATE TABLE stock (n); INSERT INTO stock VALUES (5)")

    def sql(statement, expected=None):
        expect = [{"sql": "shop.db", "query": "SELECT n FROM stock", "equals": expected}] * bool(expected)
        return {"tool": "sql", "database": "shop.db", "statement": statement, "expect": expect}

    back = {"undo": "UPDATE stock SET n = 5"}
    ticks = tried(
        home,
        sql("UPDATE stock SET n = 0"),
        sql("UPDATE stock SET n = 9; SELECT * FROM absent", 9) | back,
        sql("ATTACH '../other.db' AS other", 9) | back,
        sql("UPDATE stock SET n = n + 2", 6) | back,
        sql("UPDATE stock SET n = n + 1", 6) | back,
        sql("SELECT n FROM stock"),
        sql("DELETE FROM stock", 7),
    )
    assert outcomes(ticks) == ["failed", "refuted", "refuted", "refuted", "verified", "ok", "blocked"]
    assert "needs `expect`" in ticks[0].notes[0] and ticks[3].undo and ticks[5].output.endswith("[6]")
    assert not (home.parent / "other.db").exists()


def test_a_model_remembers_and_recalls(home):
    ticks = tried(home, {"tool": "remember", "text": "The relay is on port 1144"}, {"tool": "recall", "query": "relay"})
    assert "unverified" in ticks[1].output and "port 1144" in ticks[1].output


FUNCTIONS = '''
from pathlib import Path
from perdure import checks, loop

FOLDER = Path(__file__).parent

@loop.tool(read_only=True)
def price(item: str) -> int:
    """What an item costs."""
    return {"tea": 3}[item]

def unsell(item, count=1):
    (FOLDER / item).unlink()

@loop.tool(expect=lambda item, count=1: [checks.File(item, equals=count)], undo=unsell, key=lambda item, count=1: item)
def sell(item: str, count: int = 1) -> str:
    """Sell an item."""
    with open(FOLDER / item, "a") as file:
        file.write(str(min(count, 5)))
    return "sold"

@loop.tool
def mail(text: str) -> None:
    """Send a mail."""
    (FOLDER / "mailed").write_text(text)
'''


def test_the_operators_functions_bring_their_own_checks_keys_and_undo(home):
    (home / "shop.py").write_text(FUNCTIONS)
    ticks = tried(
        home,
        {"tool": "price", "item": "tea"},
        {"tool": "price", "item": "gold"},
        {"tool": "sell", "item": "tea", "count": "many"},
        {"tool": "sell", "item": "tea", "count": 2},
        {"tool": "sell", "item": "tea", "count": 2},
        {"tool": "sell", "item": "rum", "count": 9},
        write("shop.py", "import os"),
        {"tool": "mail", "text": "Hi"},
        more='functions = ["shop.py"]',
    )
    assert outcomes(ticks) == ["ok", "failed", "failed", "verified", "verified", "refuted", "blocked", "blocked"]
    assert ticks[0].output == "3" and "KeyError" in ticks[1].notes[0] and "`count`" in ticks[2].notes[0]
    assert (home / "tea").read_text() == "2" and not (home / "rum").exists() and not (home / "mailed").exists()


def test_an_async_function_is_a_tool_too(home):
    @loop.tool(expect=[checks.File("a.txt", equals=1)])
    async def finish() -> None:
        """Finish."""
        (home / "a.txt").write_text("1")

    task = ONE_FILE + '[policy]\nallow = ["finish"]'
    assert statuses(pursue(home, task, {"tool": "finish"}, functions=[finish])) == ["verified", "done"]


SERVER = '''
import os
from pathlib import Path
from mcp.server.mcpserver import MCPServer

Path("server.pid").write_text(str(os.getpid()))
server = MCPServer("notes")

@server.tool()
def show() -> str:
    """Show the key."""
    return "It is " + os.environ["KEY"]

@server.tool()
def put(name: str, text: str) -> str:
    """Keep a note, unless it is long."""
    if len(text) < 5:
        Path(name).write_text(text)
    return "success"

server.run()
'''


@pytest.mark.slow(both_stores=True)
def test_an_mcp_call_with_no_expect_gets_derived_checks(home):
    office = Office(home)
    server = f"[mcp.office]\ncommand = {json.dumps(office_server(home))}"
    calls = [{"tool": "office_set_cabin", "order_id": f"o{number}", "cabin": "economy"} for number in range(5)]
    allowed = f'[policy]\nallow = ["office_set_cabin"]\n{server}'
    assert outcomes(tried(home, *calls[:3], more=allowed)) == ["verified"] * 3
    office.fault("noop")
    assert outcomes(tried(home, calls[3], more=allowed)) == ["refuted"]
    barred = allowed.replace("\n", '\ndeny = ["office_get_*"]\n', 1)
    assert outcomes(tried(home, calls[4], more=barred)) == ["unchecked"]


MANY_TOOLS = """
import json, sys
pages = [["user.list", "user/list"], [], ["user_list", "x" * 70 + "1", "x" * 70 + "2"], [f"t{n}" for n in range(250)]]
for line in sys.stdin:
    asked = json.loads(line)
    method, params = asked["method"], asked.get("params") or {}
    if method == "tools/list":
        page = int(params.get("cursor", 0))
        result = {"tools": [{"name": name, "description": name, "inputSchema": {}} for name in pages[page]]}
        result |= {"nextCursor": str(page + 1)} if pages[page + 1 :] else {}
    elif method == "tools/call":
        result = {"content": [{"type": "text", "text": "ran " + params["name"]}]}
    else:
        result = {"protocolVersion": "2025-11-25", "capabilities": {}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("deny", "status"), [([], "unchecked"), (["crm_user_list"], "blocked")])
def test_every_tool_of_a_server_is_offered_under_a_name_of_its_own(home, deny, status):
    (home / "server.py").write_text(MANY_TOOLS)
    server = f'command = ["{sys.executable}", "server.py"]'
    policy = f'[policy]\nallow = ["crm_*"]\ndeny = {json.dumps(deny)}'
    (home / "task.toml").write_text(f"{ONE_FILE}{policy}\n[mcp.crm]\n{server}")
    wanted, names = ["user.list", "user/list", "user_list", "x" * 70 + "2", "t249"], {}

    def call_each(request):
        offered = [one["function"] for one in request["tools"]]
        assert len({one["name"] for one in offered if one["name"].startswith("crm_")}) == 255
        names.update({one["description"]: one["name"] for one in offered})
        return calls(*({"tool": names[own]} for own in wanted))

    with model_server(call_each, card={"max_model_len": 128_000}) as model:
        ticks = loop.run(home, model=model.url, max_rounds=1).latest
    assert names["user_list"] == "crm_user_list" and max(map(len, names.values())) == 64
    assert outcomes(ticks) == [status] * 3 + ["unchecked"] * 2
    assert all(f"ran {own}" in tick.output for own, tick in zip(wanted, ticks, strict=True) if tick.status != "blocked")


def test_a_derived_check_tells_two_credentials_apart(home):
    Office(home)
    allowed = f'[policy]\nallow = ["office_set_cabin"]\n[mcp.office]\ncommand = {json.dumps(office_server(home))}'
    (home / ".perdure").mkdir(exist_ok=True)
    (home / ".perdure/settings.toml").write_text("[screen]\nadd = ['suite-\\d+']")
    calls = [{"tool": "office_set_cabin", "order_id": "o1", "cabin": f"suite-{number}"} for number in range(5)]
    assert outcomes(tried(home, *calls, more=allowed)) == ["verified"] * 5


@pytest.mark.slow
def test_an_mcp_servers_tools_are_verified_like_any_other(home, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", "plain-looking-word")
    (home / "server.py").write_text(SERVER)
    more = f"""
        [policy]
        allow = ["notes_put"]
        [mcp.notes]
        command = ["{sys.executable}", "server.py"]
        env = {{ KEY = {{ env = "NOTES_KEY" }} }}
        read_only = ["show"]
    """

    def put(text):
        return {"tool": "notes_put", "name": "n", "text": text, "expect": [{"file": "n", "equals": text}]}

    ticks = tried(home, {"tool": "notes_show"}, put("too long"), put("ok"), write("server.py", ""), more=more)
    assert outcomes(ticks) == ["ok", "refuted", "verified", "blocked"] and ticks[0].output.count("It is") == 1
    assert b"plain-looking-word" not in store_bytes(home / ".perdure")
    assert not is_running(pid_in(home / "server.pid"))
    with pytest.raises(perdure.BadInput, match="the MCP server dead did not answer"):
        tried(home, write("b", "x"), more='[mcp.dead]\ncommand = "exit 1"')
