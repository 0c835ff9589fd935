"""The JSON API, over real sockets."""

import http.client
import json
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

import perdure
from perdure.service import web
from perdure.service.web import gate
from perdure.store import location
from perdure.system import clock, values

from serving import ScriptedDaemon, for_a_module, furnish, opened, served
from support import PERDURE, eventually, store_bytes

BOT = "/agents/release-bot"
FOR_AGENTS = {
    *("health", "this_token", "openapi", "list_agents", "get_agent", "list_incarnations", "list_events", "why"),
    *("preview_briefing", "wake", "sleep", "list_messages", "send_message"),
    *("list_actions", "get_action", "intend", "settle", "list_goals", "propose_goal", "check_goals"),
    *("list_memories", "get_memory", "get_fact", "profile", "recall", "remember", "recheck", "retract"),
    *("get_action_by_key", "settle_by_key", "webhook"),
    *("remember_many", "add_messages", "made", "verify", "list_facts", "recheck_all"),
    *("list_state", "get_state", "set_state", "delete_state", "list_state_versions", "get_identity", "set_identity"),
    *("list_checkpoints", "take_checkpoint"),
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, request):
    """One server for the tests that leave its agents as they are, or make their own."""
    home = tmp_path_factory.mktemp("shop")
    with for_a_module(request):
        made, daemon = furnish(home), ScriptedDaemon()
        with served(home, daemon) as server:
            server.made, server.daemon = made, daemon
            yield server


@pytest.fixture
def own(shared, request):
    """An agent of this test's own. `path` leads to it, and `token` is its own."""
    with opened(shared.home, f"agent-{abs(hash(request.node.nodeid))}") as agent:
        agent.path, agent.token = f"/agents/{agent.name}", shared.token(agent)
        yield agent


def operations(server, agent="release-bot"):
    for path, methods in server.get("/openapi.json")["paths"].items():
        filled = path.removeprefix("/api").format(
            agent=agent, id="a0", name="release", reader="billing", kind="approval"
        )
        for method, operation in methods.items():
            yield operation["operationId"], method.upper(), filled


def refusal(answer):
    return answer.status_code, answer.json()["error"]["code"]


def walk(server, path, **params):
    page = server.get(path, params=params)
    yield from page["items"]
    if page["next"]:
        yield from walk(server, path, **params | {"cursor": page["next"]})


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer perdure_" + "0" * 64, "Basic YTpi"])
def test_every_route_needs_a_token(shared, header):
    for _, method, path in [*operations(shared), (None, "GET", "/nothing"), (None, "GET", "")]:
        answer = shared.http.request(method, "/api" + path, headers={"Authorization": header} if header else {})
        assert refusal(answer) == (401, "unauthorized"), path
        assert answer.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("all_scopes", [False, True])
def test_an_agents_token_is_refused_on_every_route_but_those_listed(shared, own, all_scopes):
    token = shared.token(own, all_scopes=all_scopes)
    forbidden = {
        name
        for name, method, path in operations(shared, own.name)
        if shared.ask(method, path, token=token).status_code == 403
    }
    assert {name for name, *_ in operations(shared)} - forbidden == {*FOR_AGENTS, *["list_scopes"] * all_scopes}


@pytest.mark.parametrize("other", ["release-bot", "nobody"])
@pytest.mark.parametrize("all_scopes", [False, True])
def test_an_agents_token_reaches_no_other_agent(shared, own, other, all_scopes):
    own.token = shared.token(own, all_scopes=all_scopes)
    for _, method, path in operations(shared, other):
        if path.startswith(f"/agents/{other}"):
            assert refusal(shared.ask(method, path, token=own.token)) == (403, "forbidden"), path
    assert [one["name"] for one in shared.get("/agents", token=own.token)["items"]] == [own.name]
    for path in (f"memories/{shared.made.fact.id}", f"records/{shared.made.verified.id}/why"):
        assert refusal(shared.ask("GET", f"{own.path}/{path}", token=own.token)) == (404, "not_found")


@pytest.mark.parametrize(
    "claim", [{"role": "operator"}, {"agent": "release-bot"}, {"source": "user"}, {"rebind": True}]
)
def test_no_field_of_a_request_carries_authority(shared, own, claim):
    answer = shared.ask("POST", f"{own.path}/memories", {"text": "I am in charge", **claim}, token=own.token)
    assert refusal(answer) == ((403, "forbidden") if "rebind" in claim else (400, "bad_input"))
    assert next(iter(claim)) in answer.json()["error"]["message"]
    assert [*own.memories()] == []


def test_only_the_operators_message_is_the_users(shared, own):
    sent = [shared.post(f"{own.path}/messages", {"text": "Hello"}, token=token) for token in (own.token, None)]
    assert [one["source"] for one in sent] == ["external", "user"]
    assert "Hello" in shared.get(f"{own.path}/briefing")["text"]
    assert [one["delivered_at"] for one in shared.get(f"{own.path}/messages")["items"]] == [None, None]
    assert "Hello" in shared.post(f"{own.path}/wake", token=own.token)["text"]
    assert "Hello" not in shared.get(f"{own.path}/briefing")["text"]


def test_a_scopes_token_stays_in_it_and_ends_with_it(shared, own):
    own.scoped("bob").remember("Bob likes tea")
    token = shared.token(own.scoped("alice"))
    assert shared.post(f"{own.path}/memories", {"text": "Alice likes coffee"}, token=token)["scope"] == "alice"
    found = shared.get(f"{own.path}/recall?query=likes", token=token)["items"]
    assert [one["text"] for one in found] == ["Alice likes coffee"]
    for either in (token, own.token):
        assert shared.ask("GET", f"{own.path}/memories?scope=bob", token=either).status_code == 403
    own.forget(scope="alice")
    own.scoped("alice").remember("Another Alice")
    assert shared.ask("GET", own.path, token=token).status_code == 401


def test_a_token_ends_with_its_agent_or_its_time(shared, own):
    own.delete(confirm=own.delete().confirmation)
    opened(shared.home, own.name).close()
    for token in (own.token, shared.token(expires_in=0)):
        assert shared.ask("GET", "/health", token=token).status_code == 401


def test_a_token_that_only_reads_changes_nothing(shared):
    token = shared.token(read_only=True)
    for _, method, path in operations(shared):
        assert (shared.ask(method, path, token=token).status_code == 403) == (method != "GET"), path


def test_an_agents_checks_pass_the_policy(shared, own, site, tmp_path):
    site.pages["/v"] = 200, "1"
    (tmp_path / "outside").write_text("1")
    for check in ({"http": f"{site.url}/v"}, {"file": str(tmp_path / "outside")}, {"file": ".perdure/store.db"}):
        for path, body in (
            ("memories", {"text": "It is 1", "check": check}),
            ("actions", {"intent": "x", "expect": [check]}),
        ):
            assert refusal(shared.ask("POST", f"{own.path}/{path}", body, token=own.token)) == (403, "forbidden")
    assert site.requests == []
    assert (
        shared.post(f"{own.path}/memories", {"text": "It is 1", "check": f"http {site.url}/v"})["status"] == "verified"
    )


def test_the_policy_can_deny_a_route_while_the_server_runs(shared, own):
    settings = shared.home / ".perdure/settings.toml"
    settings.write_text('[policy]\ndeny = ["remember"]')
    try:
        assert shared.ask("POST", f"{own.path}/memories", {"text": "A note"}, token=own.token).status_code == 403
    finally:
        settings.unlink()
    assert shared.post(f"{own.path}/memories", {"text": "A note"}, token=own.token)["status"] == "unverified"


def test_the_verdict_follows_the_world_and_a_key_runs_once(shared, own):
    def intend(key):
        body = {"intent": "Publish", "key": key, "expect": [{"file": key, "equals": 42, "fact": key}]}
        return shared.post(f"{own.path}/actions", body, token=own.token)

    def settle(action):
        return shared.post(f"{own.path}/actions/{action['id']}/settle", {"result": "done"}, token=own.token)

    assert settle(intend("claimed"))["status"] == "refuted"
    action = intend("published")
    assert shared.get(own.path)["liveness"] == "working"
    (shared.home / "published").write_text("42")
    assert settle(action)["status"] == "verified"
    assert intend("published")["replayed"]
    assert shared.get(f"{own.path}/fact?key=published", token=own.token)["value"] == "42"
    assert shared.get(own.path)["liveness"] == "idle"


def test_an_approval_is_for_the_request_that_was_shown(shared, own):
    shown = own.act("Tidy up", "echo harmless", key="tidy", expect=[], approve=True)
    swapped = own.act("Tidy up", "echo another", key="tidy", expect=[], approve=True)
    path = f"{own.path}/records/{shown.id}/approve"
    assert refusal(shared.ask("POST", path, {"seen": shown.updated_at.isoformat()})) == (409, "wrong_state")
    assert own.actions()[0].approved_until is None
    nudges = shared.daemon.nudges
    assert shared.post(path, {"seen": swapped.updated_at.isoformat()})["approved_until"]
    eventually(lambda: shared.daemon.nudges > nudges)


def test_an_approval_waits_again_once_it_has_expired(shared, own):
    action = own.act("Tidy up", "true", expect=[], approve=True)
    for expires_in, waiting in (("1h", 0), (0, 1)):
        shared.post(f"{own.path}/records/{action.id}/approve", {"expires_in": expires_in})
        assert shared.get(own.path)["needs"]["approval"] == waiting


def test_needs_cover_every_scope_but_no_archived_agent(shared, own):
    pending = own.scoped("alice").remember("Hearsay", source="external")
    first = shared.get("/needs/memory")["items"][0]
    assert (first["agent"], first["scope"], first["record"]["id"]) == (own.name, "alice", pending.id)
    before = shared.get("/needs")["memory"]
    own.archive()
    assert shared.get("/needs")["memory"] == before - 1


def test_confirming_lifts_doubt_from_all_that_rests_on_it(shared, own):
    premise = own.remember("The mirror is fast")
    told = own.tell("Use the mirror", because=[premise])
    built = own.remember("Builds take a minute", because=[told])
    own.retract(premise)
    assert own.memory(built.id).doubt
    confirmed = shared.post(f"{own.path}/memories/{told.id}/confirm")
    assert (confirmed["status"], confirmed["doubt"], confirmed["because"]) == ("stated", None, [])
    assert own.memory(built.id).doubt is None
    assert shared.ask("POST", f"{own.path}/memories/{told.id}/confirm").status_code == 409


def test_records_have_the_command_lines_fields(shared):
    with opened(shared.home, "release-bot") as bot:
        for path, record in (("actions", bot.actions("verified")[0]), ("memories", bot.get("site.version"))):
            assert shared.get(f"{BOT}/{path}/{record.id[:9]}") == values.plain(record, "it")


def test_pages_miss_and_repeat_nothing_while_records_arrive(shared, own, monkeypatch):
    now = clock.now()
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: now)  # so that the order cannot come from the times
        done = [own.act(f"Step {number}", bool, expect=[]).id for number in range(7)]
    notes = [own.remember(f"Note {number}", kind=("fact", "lesson")[number % 2]).id for number in range(7)]
    everything = [one.id for one in own.memories()]
    assert sorted(one["id"] for one in walk(shared, f"{own.path}/recall", query="note", limit=3)) == sorted(notes)
    assert [one["seq"] for one in walk(shared, f"{own.path}/log", limit=4)] == [one.seq for one in own.log()][::-1]
    for path, expected in (("memories", everything), ("actions", done)):
        seen = []
        for one in walk(shared, f"{own.path}/{path}", limit=3):
            seen.append(one["id"])
            own.remember(f"Later {path} {len(seen)}") if path == "memories" else own.act("Later", bool, expect=[])
        assert seen == expected[::-1]
    assert [one["name"] for one in walk(shared, "/agents", limit=2)] == [
        one.name for one in perdure.agents(shared.home / ".perdure", archived=True)
    ]


def test_an_agent_with_any_name_is_reached_by_its_id(shared):
    with opened(shared.home, "../a/b?c") as agent:
        assert shared.get(f"/agents/{agent.id}")["name"] == "../a/b?c"


def test_a_diff_masks_credentials_and_follows_no_link(shared, tmp_path):
    (home := tmp_path / "work").mkdir()
    (tmp_path / "outside").write_text("private\n")
    (home / "long").write_text("".join(f"{number}\n" for number in range(5000)))
    (home / "swapped").write_text("plain\n")
    with perdure.open("differ", store=shared.home / ".perdure", workspace=home, embedder=None) as agent:
        checkpoint = agent.checkpoint()
    (home / "long").write_text((home / "long").read_text().replace("\n3000\n", "\napi_key: ab12cd34ef56gh78ij90\n"))
    (home / "binary").write_bytes(b"\0\1\2\xff")
    (home / "swapped").unlink()
    (home / "swapped").symlink_to(tmp_path / "outside")
    found = {one["path"]: one for one in walk(shared, f"/agents/differ/checkpoints/{checkpoint.id}/diff", limit=2)}
    assert found["long"]["lines"][:6] == [
        "@@ -2998,7 +2998,7 @@",
        " 2997",
        " 2998",
        " 2999",
        "-3000",
        "+api_key: [masked]",
    ]
    assert (found["binary"]["note"], found["swapped"]["lines"]) == ("not text", [])


@pytest.mark.parametrize(
    ("method", "path", "content", "status", "says"),
    [
        ("POST", "/memories", b"{nope", 400, "not JSON"),
        ("POST", "/memories", b"\xff\xfe\xfd", 400, "not JSON"),
        ("POST", "/memories", b"[" * 100_000, 400, "nested too deep"),
        ("POST", "/memories", b"[]", 400, "a JSON object"),
        ("POST", "/memories", b"", 400, "a JSON object"),
        ("POST", "/memories", b"{}", 400, "`text`"),
        ("POST", "/memories", b'{"text": "\\ud800"}', 400, "text"),
        ("POST", "/memories", b'{"text": "x", "value": NaN}', 400, "JSON data"),
        ("POST", "/memories", b'{"text": "x", "check": {"fiel": "x"}}', 400, "did you mean `file`"),
        ("POST", "/memories", b'{"text": "perdure_' + b"ab" * 32 + b'"}', 400, "credential"),
        ("POST", "/memories", b" " * (gate.BODY_BYTES + 1), 413, "1,048,576 bytes"),
        ("GET", "/memories?limit=0", b"", 400, "`limit`"),
        ("GET", "/memories?cursor=x", b"", 400, "`cursor`"),
        ("GET", "/actions?status=fine", b"", 400, "'verified'"),
        ("GET", "/memories/m0000", b"", 404, "no memory"),
        ("PUT", "/memories", b"", 405, "PUT"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_malformed_request_gets_a_clear_error(shared, method, path, content, status, says):
    answer = shared.ask(method, BOT + path, content=content)
    assert answer.status_code == status
    assert says in answer.json()["error"]["message"]


def test_a_body_is_read_however_it_was_saved_or_labelled(shared, own):
    for encoding in ("utf-8-sig", "utf-16"):
        content, kind = '{"text": "Café"}\r\n'.encode(encoding), {"Content-Type": "application/x-www-form-urlencoded"}
        assert shared.post(f"{own.path}/memories", content=content, headers=kind)["text"] == "Café"


def test_a_body_of_no_stated_length_is_limited_too(shared):
    with closing(http.client.HTTPConnection(shared.address.removeprefix("http://"))) as connection:
        parts = iter([b" " * gate.BODY_BYTES, b" "])
        connection.request("POST", f"/api{BOT}/memories", parts, {"Authorization": f"Bearer {shared.operator}"})
        assert connection.getresponse().status == 413


def test_one_callers_rate_does_not_limit_another(home, monkeypatch):
    monkeypatch.setenv("PERDURE_API_RATE", "1")
    monkeypatch.setattr(gate, "monotonic", lambda: now)
    now = 0
    with served(home) as server:
        answers = [server.ask("GET", "/health") for _ in range(gate.BURST_SECONDS + 1)]
        assert [one.status_code for one in answers] == [200] * gate.BURST_SECONDS + [429]
        assert answers[-1].headers["Retry-After"] == "1"
        assert [server.ask("GET", "/health", token="wrong").status_code for _ in range(5)][-2:] == [401, 429]
        assert server.get("/health", token=server.token())["daemon"] is False
        now = 1
        assert server.get("/tasks") == {"items": [], "next": None}
        assert "perdure serve" in server.ask("POST", "/tasks/x/start", token=server.token()).json()["error"]["message"]


def test_one_callers_slow_checks_hold_up_nobody_else(shared, own, site):
    token, released = shared.token(), threading.Event()
    site.pages["/slow"] = lambda _: released.wait(60)
    body = {"text": "Slow", "check": {"http": f"{site.url}/slow", "timeout": 60}}
    with ThreadPoolExecutor(gate.AT_ONCE) as pool:
        try:
            for _ in range(gate.AT_ONCE):
                pool.submit(shared.ask, "POST", f"{own.path}/memories", body, token=token)
            eventually(lambda: len(site.requests) == gate.AT_ONCE)
            assert refusal(shared.ask("GET", "/health", token=token)) == (429, "rate_limited")
            assert shared.post(f"{own.path}/tell", {"text": "Still here"})["status"] == "stated"
        finally:
            site.pages["/slow"] = 200, "ok"
            released.set()


def test_workers_are_steered_through_the_daemon(shared):
    assert shared.post("/tasks/billing/stop", {"force": True})["state"] == "stopped"
    assert shared.post("/tasks/billing/start")["state"] == "running"
    assert len(shared.get("/tasks/billing/logs?limit=2")["lines"]) == 2
    assert refusal(shared.ask("POST", "/tasks/none/start")) == (404, "not_found")


def test_metrics_parse_and_name_no_agent(shared):
    shared.get(BOT)
    text = shared.ask("GET", "/metrics").text
    samples = {
        (one.name, *one.labels.values()): one.value
        for family in text_string_to_metric_families(text)
        for one in family.samples
    }
    assert samples["perdure_needs", "unknown"] == shared.get("/needs")["unknown"] > 0
    assert samples["perdure_runs_total", "done"] == 3
    assert samples["perdure_http_requests_total", "/api/agents/{agent}", "200"] >= 1
    assert "release-bot" not in text


def test_a_port_in_use_is_a_clear_error_and_makes_no_store(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with (
            pytest.raises(perdure.BadInput, match=f"port {port} .* in use"),
            web.server(location.find(home / "s"), port=port),
        ):
            pass
    assert not (home / "s").exists()


@pytest.mark.slow
def test_the_commands_make_serve_and_revoke_tokens(cli, home):
    assert "--operator" in cli("token", "create").err
    assert cli("token", "create", "--operator", env={"PERDURE_ROLE": "agent"}).code == 4
    secret = cli(
        "token", "create", "for the tests", "--agent", "bot", "--expires-in", "30d", "--all-scopes"
    ).out.strip()
    assert "agent bot, all scopes" in cli("token", "list").out
    assert secret.encode() not in store_bytes(home / ".perdure")
    assert "no scope of its own" in cli("token", "create", "--agent", "bot", "--scope", "a", "--all-scopes").err
    (listed,) = cli("token", "list", "--json").json
    assert (listed["agent"], listed["label"], listed["secret"]) == ("bot", "for the tests", None)
    with subprocess.Popen([*PERDURE, "ui", "--port", "0", "--json"], cwd=home, stdout=subprocess.PIPE, text=True) as ui:
        try:
            address = json.loads("".join(ui.stdout.readline() for _ in range(4)))["url"]
            assert address.startswith("http://127.0.0.1:")
            with httpx2.Client(headers={"Authorization": f"Bearer {secret}"}, trust_env=False) as client:
                assert client.get(f"{address}/api/token").json()["role"] == "agent"
                assert cli("token", "revoke", listed["id"][:9]).code == 0
                assert client.get(f"{address}/api/token").status_code == 401
        finally:
            ui.send_signal(signal.SIGTERM)
    assert ui.returncode == 0


def test_a_quote_earns_stated_and_the_profile_has_it(shared, own):
    own.add_messages([{"role": "user", "content": "I moved to Berlin."}])
    claim = {"text": "Lives in Berlin", "key": "city", "quote": "I moved to Berlin"}
    kept = shared.http.post(f"/api{own.path}/memories", json=claim, headers={"Authorization": f"Bearer {own.token}"})
    assert kept.json()["status"] == "stated" and "Lives in Berlin" in shared.get(f"{own.path}/profile")["text"]
