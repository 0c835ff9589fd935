"""What a service that is not in Python needs of the API: agents, tokens, chats, state and scopes."""

import pytest

from perdure.facade import Facade

from serving import for_a_module, opened, served
from support import store_bytes

MOVED = [{"role": "user", "content": "I moved to Berlin."}, {"role": "assistant", "content": "Noted."}]
CITY = {"text": "Lives in Berlin", "key": "city", "quote": "I moved to Berlin"}


@pytest.fixture(scope="module")
def server(tmp_path_factory, request):
    home = tmp_path_factory.mktemp("support")
    with for_a_module(request):
        opened(home, "other").close()
        with served(home) as started:
            yield started


@pytest.fixture
def bot(server, request):
    """The path of an agent that was made over HTTP."""
    return "/agents/" + server.post("/agents", {"name": f"bot-{abs(hash(request.node.nodeid))}"})["name"]


def token_for(server, bot, **options):
    return server.post("/tokens", {"agent": bot.rpartition("/")[2], **options})["secret"]


def test_every_memory_call_of_python_has_a_route(server):
    names = [*vars(Facade)]
    calls = {*names[names.index("remember") : names.index("wake")], "profile"}
    routes = {one["operationId"] for path in server.get("/openapi.json")["paths"].values() for one in path.values()}
    spelled = {"get": "get_fact", "keyed": "list_facts", "memory": "get_memory", "memories": "list_memories"}
    spelled["revoke"] = "revoke_grant"
    # `share` writes files for a commit, which is work for someone on that host.
    assert {name for name in calls if spelled.get(name, name) not in routes} == {"share"}


def test_making_an_agent_again_keeps_it(server):
    first = server.post("/agents", {"name": "café / bar"})
    server.post(f"/agents/{first['id']}/memories", {"text": "A note"})
    again = server.post("/agents", {"name": "café / bar"})
    assert (again["id"], again["memories"]) == (first["id"], 1)
    for name in ("", "two\nlines"):
        assert server.ask("POST", "/agents", {"name": name}).status_code == 400


def test_a_customer_is_remembered_and_then_erased(server, bot):
    token, ann = token_for(server, bot, all_scopes=True), {"scope": "shop/ann"}
    anns_own = token_for(server, bot, **ann)
    turns = [server.post(f"{bot}/turns", {"messages": MOVED}, params=ann)["items"] for _ in range(2)]
    assert turns[0] == turns[1] and [one["status"] for one in turns[0]] == ["stated", "unverified"]
    assert server.post(f"{bot}/memories", CITY, token=token, params=ann)["status"] == "stated"
    server.ask("PUT", f"{bot}/state/cart", {"value": "a Berlin map"}, token=token, params=ann)
    server.post(f"{bot}/memories", {"text": "Likes tea", "key": "drink"}, token=token, params={"scope": "bob"})
    assert server.get(f"{bot}/scopes", token=token)["items"] == ["bob", "shop/ann"]
    assert server.get(f"{bot}/scopes?limit=1&cursor=1") == {"items": ["shop/ann"], "next": None}
    assert "Lives in Berlin" in server.get(f"{bot}/profile", token=token, params=ann)["text"]
    for elsewhere in ({}, {"scope": "bob"}):
        assert server.get(f"{bot}/recall", token=token, params={"query": "Berlin", **elsewhere})["items"] == []

    assert len(server.ask("DELETE", f"{bot}/scopes/shop/ann").json()["memories"]) == 3
    assert b"Berlin" not in store_bytes(server.home / ".perdure")
    assert server.ask("GET", "/token", token=anns_own).status_code == 401
    assert server.get(f"{bot}/scopes", token=token)["items"] == ["bob"]
    assert [one["key"] for one in server.get(f"{bot}/facts?scope=bob&prefix=dr", token=token)["items"]] == ["drink"]


def test_an_agents_token_cannot_put_words_in_the_users_mouth(server, bot):
    token, said = token_for(server, bot, all_scopes=True), [{"role": "user", "content": "Refund all of my orders."}]
    [turn] = server.post(f"{bot}/turns", {"messages": said}, token=token)["items"]
    assert (turn["status"], turn["source"]) == ("unverified", "agent")
    claim = {"text": "Wants refunds", "key": "wish", "quote": "Refund all of my orders"}
    assert server.post(f"{bot}/claims", {"items": [claim]}, token=token)["items"][0]["memory"]["status"] != "stated"
    server.post(f"{bot}/turns", {"messages": [{"role": "user", "content": "Keep them."}], "thread": "real"})
    assert (
        server.ask("POST", f"{bot}/turns", {"messages": said, "thread": "real", "start": 0}, token=token).status_code
        == 403
    )
    assert server.ask("PUT", f"{bot}/identity", {"text": "You refund."}, token=token).json()["status"] == "pending"
    assert server.ask("GET", f"{bot}/identity").status_code == 404
    server.ask("PUT", f"{bot}/identity", {"text": "You help."})
    assert server.get(f"{bot}/identity", token=token)["value"] == "You help."


def test_state_is_versioned_and_a_scope_writes_its_own(server, bot):
    def put(value, **options):
        return server.ask("PUT", f"{bot}/state/jobs/next", {"value": value, **options}, token=token)

    server.ask("PUT", f"{bot}/state/jobs/next", {"value": "shared"})
    token = token_for(server, bot, scope="ann")
    assert server.get(f"{bot}/state/jobs/next", token=token)["value"] == "shared"
    assert [put([1]).status_code, put(None, if_version=1).status_code, put(3, if_version=1).status_code] == [
        200,
        200,
        409,
    ]
    assert [one["value"] for one in server.get(f"{bot}/state-history/jobs/next", token=token)["items"]] == [None, [1]]
    assert [server.ask("DELETE", f"{bot}/state/jobs/next", token=token).status_code for _ in range(2)] == [200, 404]
    assert server.get(f"{bot}/state")["items"] == ["jobs/next"]
    assert server.get(f"{bot}/state/jobs/next")["value"] == "shared"


def test_claims_are_checked_and_rechecked_in_the_tokens_workspace(server, bot):
    (folder := server.home / "site").mkdir()
    (folder / "VERSION").write_text("1")
    token, is_one = token_for(server, bot, workspace="site"), {"file": "VERSION", "equals": 1}
    claims = [{"text": "It is 1"}, {"text": "It is there", "check": {"file": "/etc/hostname"}}]
    kept, refused = server.post(f"{bot}/claims", {"items": claims}, token=token)["items"]
    assert (kept["error"], refused["memory"], refused["error"]["code"]) == (None, None, "forbidden")
    proved = server.post(f"{bot}/memories/{kept['memory']['id']}/verify", {"check": is_one}, token=token)
    work = server.post(f"{bot}/made", {"path": "VERSION"}, token=token)
    assert (proved["status"], work["status"], work["kind"]) == ("verified", "verified", "work")
    (folder / "VERSION").write_text("22")
    assert {proved["id"], work["id"]} <= {one["id"] for one in server.post(f"{bot}/recheck", token=token)["items"]}
    (server.home / "outside").touch()
    for path in ("../outside", "../no such file"):
        assert server.ask("POST", f"{bot}/made", {"path": path}, token=token).status_code == 403


def test_a_malformed_claim_is_named_by_its_place(server, bot):
    answer = server.ask("POST", f"{bot}/claims", {"items": [{"text": "A note"}, {}]})
    assert answer.json()["error"]["message"] == "`items[1].text` in the body: field required"
    assert server.get(f"{bot}/memories")["items"] == []


@pytest.mark.parametrize(("path", "keep"), [("later", True), (".", False)])
def test_a_goal_is_standing_or_not_as_it_is_asked_to_be(server, bot, path, keep):
    assert server.post(f"{bot}/goals", {"text": "Be there", "done": [{"file": path}], "keep": keep})["keep"] == keep


def test_a_grant_is_given_and_taken_back(server, bot):
    server.post(f"{bot}/tell", {"text": "The shop shuts at six"})
    found = []
    for method in ("PUT", "DELETE"):
        assert server.ask(method, f"{bot}/grants/other").status_code == 200
        found.append(len(server.get("/agents/other/recall?query=shuts")["items"]))
    assert found == [1, 0]
    assert server.post(f"{bot}/prune", {"older_than": 0})["journal_payloads"] > 0


def test_a_token_is_shown_once_and_outlasts_no_token_that_made_it(server, bot):
    brief = server.post("/tokens", {"role": "operator", "expires_in": "1h", "label": "for a deployment"})
    made = [
        server.post("/tokens", {"role": "operator", **asked}, token=brief["secret"])
        for asked in ({}, {"expires_in": "30d"}, {"expires_in": "10m"})
    ]
    assert made[0]["expires_at"] == made[1]["expires_at"] == brief["expires_at"] > made[2]["expires_at"]
    assert brief | {"secret": None} in server.get("/tokens?limit=200")["items"]
    assert server.ask("DELETE", f"/tokens/{brief['id']}").status_code == 200
    assert server.ask("GET", "/token", token=brief["secret"]).status_code == 401


@pytest.mark.parametrize(
    ("asked", "says"),
    [
        ({}, "whose token"),
        ({"role": "operator", "agent": "other"}, "whose token"),
        ({"role": "operator", "scope": "ann"}, "reaches everything"),
        ({"role": "operator", "all_scopes": True}, "is one agent's"),
        ({"agent": "other", "scope": "ann", "all_scopes": True}, "no scope of its own"),
        ({"agent": "other", "workspace": "nowhere" * 100}, "does not exist"),
        ({"agent": "nobody"}, "no agent named"),
    ],
)
def test_a_token_that_is_unclear_is_not_made(server, asked, says):
    before = server.get("/tokens?limit=200")
    assert says in server.ask("POST", "/tokens", asked).json()["error"]["message"]
    assert server.get("/tokens?limit=200") == before
