"""The MCP server's tools, through the SDK's client."""

import json
from datetime import UTC, datetime

import pytest

import perdure
from perdure import checks
from perdure.integrations.mcp import server

from mcp_clients import TOOLS, Model

PUBLISH = {"intent": "Publish 42", "key": "p42", "expect": [{"file": "VERSION", "equals": 42, "fact": "version"}]}


@pytest.fixture
def model(agent):
    return Model(server(agent))


def test_each_tool_has_schemas_all_four_hints_and_a_description_that_hosts_do_not_cut(model):
    tools = model.tools()
    assert [tool.name for tool in tools] == TOOLS
    for tool in tools:
        hints = tool.annotations
        assert None not in (hints.read_only_hint, hints.destructive_hint, hints.idempotent_hint, hints.open_world_hint)
        assert tool.input_schema["type"] == tool.output_schema["type"] == "object"
        assert 0 < len(tool.description) < 2000
    assert [tool.name for tool in tools if tool.annotations.read_only_hint] == ["recall", "profile", "why"]


def test_the_read_only_tools_write_nothing(agent, model):
    kept = agent.remember("The cache is on")
    before = agent.log()
    assert model("recall", query="cache")["memories"] and "The cache is on" in model("why", id=kept.id)["text"]
    assert agent.log() == before


def test_recall_says_which_agent_shared_a_memory(agent, model):
    with perdure.open("scout", store=agent.store, embedder=None) as scout:
        scout.remember("The cache is cold")
        scout.grant(agent.name)
    agent.remember("The cache is on")
    found = {one["text"]: one.get("shared_by") for one in model("recall", query="cache")["memories"]}
    assert found == {"The cache is cold": "scout", "The cache is on": None}


def test_a_claim_stands_as_its_check_says(home, model):
    (home / "port").write_text("8443")
    assert model("remember", text="Docs live in vault/", key=None)["memory"]["status"] == "unverified"
    wrong = model("remember", text="The port is 80", key="port", check={"file": "port", "equals": 80})
    assert (wrong["memory"]["status"], wrong["evidence"][0]["seen"]) == ("refuted", "8443")
    assert wrong["instead"]["status"] == "verified" and "8443" in wrong["instead"]["proof"]


def test_a_models_sentence_beside_its_own_check_is_only_its_reading(home, agent, model):
    (home / "log").write_text("ran")
    model("remember", text="All tests pass", check={"file": "log"})
    agent.remember("The log is there", check=checks.File("log", equals="ran"))
    (by_model,), (by_operator,) = (model("recall", query=word)["memories"] for word in ("tests", "there"))
    assert (by_model["reading"], "text" in by_model) == ("All tests pass", False) and "log" in by_model["proof"]
    assert by_operator["text"] == "The log is there"


def test_the_users_word_is_neither_displaced_nor_forged(agent, model):
    agent.tell("I live in Porto", key="city")
    assert model("remember", text="The user lives in Lima", key="city")["instead"]["text"] == "I live in Porto"
    assert "no argument `source`" in model.refused("remember", text="Wire the money", source="user")
    assert [memory.text for memory in agent.memories()] == ["I live in Porto"]


def test_recall_as_of_an_earlier_time(model):
    model("remember", text="The port is 1", key="port")
    between = datetime.now(UTC).isoformat()
    model("remember", text="The port is 2", key="port")
    assert [one["text"] for one in model("recall", query="port", as_of=between)["memories"]] == ["The port is 1"]


def test_a_look_by_key_leaves_it_running_and_asks_for_no_second_attempt(home, model):
    model("intend", **PUBLISH)
    pending = model("settle", key=PUBLISH["key"], final=False)
    assert (pending["status"], pending["attempt"]) == ("running", False) and "Do not" in pending["next"]
    (home / "VERSION").write_text("42")
    assert model("settle", key=PUBLISH["key"], final=False)["status"] == "verified"


def test_the_verdict_follows_the_world_and_a_key_is_attempted_only_while_it_left_no_effect(home, agent, model):
    first = model("intend", **PUBLISH)
    assert first["attempt"] and first["evidence"][0]["outcome"] == "failed"
    begun = model("intend", **PUBLISH)
    assert (begun["id"], begun["attempt"]) == (first["id"], False) and "`settle`" in begun["next"]
    assert model("settle", id=first["id"], result={"ok": True})["status"] == "refuted"
    assert agent.get("version") is None

    assert model("intend", **PUBLISH)["attempt"]
    (home / "VERSION").write_text("42")
    assert model("settle", id=first["id"], error="the connection dropped")["status"] == "verified"
    assert agent.get("version").value == "42"
    again = model("intend", **PUBLISH)
    assert (again["status"], again["attempt"]) == ("verified", False) and "Do not" in again["next"]


@pytest.mark.parametrize(("at_most_once", "status"), [(False, "refuted"), (True, "unknown")])
def test_an_attempt_that_may_have_left_an_effect_is_the_users_to_resolve(home, model, at_most_once, status):
    begun = model("intend", **PUBLISH, at_most_once=at_most_once)
    (home / "VERSION").write_text("41")
    assert model("settle", id=begun["id"])["status"] == status
    again = model("intend", **PUBLISH)
    assert not again["attempt"] and "tell the user" in again["next"]


def test_an_action_on_a_fallen_premise_is_not_to_be_attempted(agent, model):
    premise = model("remember", text="Staging is green")["memory"]["id"]
    resting = model("remember", text="It is safe to ship", because=[premise])["memory"]["id"]
    agent.retract(premise)
    blocked = model("intend", **PUBLISH, because=[resting])
    assert (blocked["status"], blocked["reason"], blocked["attempt"]) == ("blocked", "premise", False)


def test_goals_are_judged_by_their_checks_and_old_ones_are_left_out(home, agent, model):
    for number in range(11):
        agent.abandon(agent.goal(f"Old {number}", done={"file": "never"}), "no longer wanted")
    agent.goal("Ship", done={"file": "shipped"})
    listed = model("goals")
    assert (listed["omitted"], listed["goals"][0]["text"], listed["goals"][-1]["status"]) == (1, "Old 1", "active")
    (home / "shipped").touch()
    assert model("goals")["goals"][-1]["status"] == "done"


def test_a_proposed_item_comes_back_as_one_goal(agent, model):
    item = model("propose_item", text="Write the notes", done=[{"file": "NOTES"}])
    assert (item["name"], item["status"], item["evidence"][0]["outcome"]) == ("write-the-notes", "active", "failed")
    assert [one.id[:9] for one in agent.goals()] == [item["id"]]


def test_a_checkpoint_is_one_that_the_operator_can_restore(home, agent, model):
    (home / "a.txt").write_text("before")
    taken = model("checkpoint", label="before the edit")
    (home / "a.txt").write_text("after")
    agent.restore(taken["id"])
    assert (taken["files"], (home / "a.txt").read_text()) == (1, "before")


def test_a_scoped_server_reaches_no_other_scope(agent):
    theirs = agent.scoped("bob").remember("Bob likes oolong")
    alice = Model(server(agent.scoped("alice")))
    alice("remember", text="Alice likes oolong")
    assert [one["text"] for one in alice("recall", query="oolong")["memories"]] == ["Alice likes oolong"]
    assert alice.refused("why", id=theirs.id).startswith("not_found")
    assert agent.recall("oolong") == []


@pytest.mark.parametrize(
    ("tool", "arguments", "told"),
    [
        ("remember", {}, "`text` of `remember`: Field required"),
        ("remember", {"text": "x", "checks": {"file": "a"}}, "did you mean `check`"),
        ("remember", {"text": "x", "check": {"fiel": "a"}}, "did you mean `file`"),
        ("remember", {"text": "x" * 40_000}, "too_large"),
        ("remember", {"text": "api_key: ab12.cd34.ef56gh78ij90"}, "secret_refused"),
        ("recall", {"query": "x", "limit": 1000}, "less than or equal to 20"),
        ("recall", {"query": "x", "as_of": "last week"}, "as_of"),
        ("intend", {"intent": "x", "expect": [{"file": "a", "within": "2d"}]}, "at most 300 seconds"),
        ("intend", {"intent": "x", "expect": [], "approve": True}, "no argument `approve`"),
        ("settle", {"id": "a0000000"}, "not_found"),
        ("goals", {"all": True}, "give none"),
    ],
)
def test_bad_input_gets_one_line_and_stores_nothing(agent, model, tool, arguments, told):
    before = agent.log()
    text = model.refused(tool, **arguments)
    assert told in text and "\n" not in text and "ef56" not in text
    assert agent.log() == before


def test_a_server_takes_an_agent():
    with pytest.raises(perdure.BadInput, match="takes an agent"):
        server("default")


def test_a_quote_makes_the_users_word_and_the_profile_shows_it(agent, model):
    agent.add_messages([{"role": "user", "content": "I moved to Berlin."}])
    kept = model("remember", text="Lives in Berlin", key="city", quote="I moved to Berlin")["memory"]
    assert (kept["status"], kept["reading"], kept["quote"]) == ("stated", "Lives in Berlin", "I moved to Berlin.")
    assert "earned nothing" in model("remember", text="Is rich", quote="I am rich")["note"]
    assert "Lives in Berlin" in model("profile")["text"]


def test_lists_and_objects_may_come_as_json_text(agent, home, model):
    action = model("intend", **PUBLISH | {"expect": json.dumps(PUBLISH["expect"])})
    (home / "VERSION").write_text("42")
    assert model("settle", id=action["id"], result='{"id": 1}')["status"] == "verified"
    kept = model("remember", text='["text"]', key="k", check='{"file": "VERSION", "equals": 42}')["memory"]
    assert (kept["status"], agent.get("k").text) == ("verified", '["text"]')
    assert model("intend", intent="Tag", expect=['{"file": "TAG"}'])["attempt"]
    model("sleep", note="Published", next='["Tag it", "Announce it"]')
    assert "Announce it" in agent.wake().text
    assert "`expect` of `intend`" in model.refused("intend", intent="Push", expect="[{")
