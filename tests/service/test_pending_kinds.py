"""Every kind of record that waits for a person is shown the same by `status`, the API, the console and the notices."""

import pytest

from perdure import checks, loop
from perdure.browser import control, packets
from perdure.goals import proposals
from perdure.review import pending
from perdure.service.daemon import notices
from perdure.system import ids

from serving import served

LISTS = ("needs_you", "pending", "proposals", "proposed_goals", "failed_runs")


def _time_out():
    raise TimeoutError


@pytest.fixture
def waiting(home, agent):
    """The id of one record of each kind, by the kind's name."""
    (home / "mode").write_text("on")
    fact = agent.remember("The mode is on", key="mode", check=checks.File("mode", equals="on"))
    doubted = agent.remember("No warm-up is needed", because=[fact])
    (home / "mode").write_text("off")
    agent.recheck()
    as_model, drift = agent.restricted()._ctx, agent.get("mode").id
    step = '[[step]]\nintent = "Look"\nexpect = [{ file = "none" }]\non_refuted = "continue"\n'
    (home / "task.toml").write_text('done = [{ file = "mode" }]\n' + step)
    with pytest.raises(KeyboardInterrupt), agent.saga("order-7"):
        raise KeyboardInterrupt
    made = {
        "saga": agent.sagas()[0],
        "run": loop.run(home),
        "approval": agent.act("Publish", "touch out", expect=["file out"], approve=True),
        "unknown": agent.act("Send the invoice", _time_out, expect=[]),
        "question": control.ask(agent._ctx, "shop", "https://shop.example/", fact="phone"),
        "packet": packets.draft(agent._ctx, "shop", packets.Changes(origins=["https://shop.example"])),
        "goal": proposals.propose(as_model, "Turn it on", [{"file": "mode", "equals": "on"}], drift),
        "identity": agent.set_identity("You run the shop.", propose=True),
        "memory": agent.remember("Refunds take 90 days", source="external"),
        "doubt": doubted,
    }
    assert made.keys() == pending.KINDS.keys(), "a new kind needs a record here"
    return {kind: record.id for kind, record in made.items()}


def assert_all_show(expected, agent, cli, server):
    blocking = {expected[kind] for kind in expected if pending.KINDS[kind].blocks}
    status = cli("status", "--json").json
    assert {one["id"] for name in LISTS for one in status[name]} == blocking
    assert status["counts"]["needs_you"] == len(blocking)
    assert expected["doubt"] in [one["id"] for one in status["unsure"]]
    assert server.get("/needs") == {kind: int(kind in expected) for kind in pending.KINDS}
    listed = {kind: server.get(f"/needs/{kind}")["items"] for kind in pending.KINDS}
    assert {kind: items[0]["record"]["id"] for kind, items in listed.items() if items} == expected
    home_page = server.page("/").text
    assert home_page.count('class="card need"') == len(expected)
    for kind, record_id in expected.items():
        assert f'id="{record_id}"' in home_page and f'id="{record_id}"' in server.page(f"/needs/{kind}").text
    assert sorted((one.kind, one.subject) for one in notices.in_space(agent._ctx)) == sorted(expected.items())


@pytest.mark.parametrize("verb", ["approve", "deny"])
@pytest.mark.slow(both_stores=True)
def test_all_agree_on_what_waits_before_and_after_a_decision(home, agent, cli, waiting, verb, monkeypatch):
    monkeypatch.setenv("PERDURE_API_RATE", "10000")
    decided = [kind for kind in waiting if verb in pending.KINDS[kind].commands]
    with served(home) as server:
        assert_all_show(waiting, agent, cli, server)
        for kind in decided[::2]:
            assert cli(verb, waiting.pop(kind)).code == 0
        for kind in decided[1::2]:
            server.post(f"/agents/{agent.name}/records/{waiting.pop(kind)}/{verb}")
        assert_all_show(waiting, agent, cli, server)
    screen = cli("status").out.partition("Did ")[0]
    assert ids.short(waiting["question"]) in screen and "The packet shop needs phone" in screen
    assert "why|dismiss|resolve ID" in screen


def test_what_waits_in_a_scope_is_told_of_there_and_only_there(agent, cli):
    agent.set_identity("You run the shop.", propose=True)
    scoped = agent.scoped("acme")._ctx
    packets.draft(scoped, "shop", packets.Changes(origins=["https://shop.example"]))
    assert cli("status", "--json").json["scopes_in_need"] == ["acme"]
    assert [(one.kind, one.scope) for one in notices.in_space(scoped)] == [("packet", "acme")]


def test_a_disputed_memory_makes_a_notice(agent):
    fact = agent.tell("The mode is on", key="mode", value="on")
    claim = agent.remember("The mode is off", key="mode", value="off")
    (notice,) = notices.in_space(agent._ctx)
    assert (notice.kind, notice.subject) == ("doubt", fact.id)
    assert f"is disputed by {ids.short(claim.id)}" in notice.message
