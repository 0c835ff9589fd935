"""Memories that end at a set time."""

from datetime import UTC, datetime, timedelta

import pytest

import perdure
from perdure.review import pending
from perdure.system import clock

from serving import served


@pytest.fixture
def later(monkeypatch):
    """Moves the clock two hours on."""
    now = clock.now
    return lambda: monkeypatch.setattr(clock, "now", lambda: round(now() + 7200, 6))


def test_it_leaves_every_view_with_nothing_written(agent, cli, later):
    code = agent.remember("The door is orange", key="door", expires="1h")
    agent.tell("Paint all orange", expires=timedelta(hours=1))
    agent.remember("Orange is in", source="external", expires=3600)
    assert len(agent.recall("orange")) == agent.info().memories == 2
    later()
    log = agent.log()
    assert agent.recall("orange") == agent.keyed() == [*agent.memories()] == [] and agent.get("door") is None
    assert [*agent.memories(status=["pending", "stated", "unverified"])] == [] and agent.info().memories == 0
    assert "orange" not in (cli("status").out + cli("memories").out).lower()
    assert agent.log() == log
    for _ in ("before a writer has ended it", "and after"):
        assert (agent.memory(code.id).status, agent.memory(code.id).ended_at) == ("expired", code.expires_at)
        assert len([*agent.memories(status="expired")]) == 3 and agent.info().memories == 0
        assert agent.get("door", as_of=code.created_at) and not agent.get("door", as_of=code.expires_at)
        assert "orange" not in agent.wake().text.lower()


@pytest.mark.slow
def test_it_leaves_the_console(agent, home, later):
    agent.remember("The door is orange", expires="1h")
    agent.remember("The wall is orange", source="external", expires="1h")
    later()
    with served(home) as web:
        for path in ("/", "/agents/default/memory", "/agents/default/memory?q=door"):
            page = web.page(path)
            assert page.status_code == 200 and "orange" not in page.text
        assert "orange" in web.page("/agents/default/memory?status=expired").text
        assert web.get("/agents/default/memories")["items"] == []


def test_its_key_is_freed_and_it_can_be_said_again(agent, later):
    told = agent.tell("I am in Oslo", key="city", expires="1h")
    later()
    assert agent.remember("The user is in Lima", key="city").status == "unverified"
    again = agent.tell("I am in Oslo", key="city")
    assert again.id != told.id and again.expires_at is None and agent.get("city") == again


def test_what_rests_on_it_falls(agent, later):
    offer = agent.remember("The offer stands", expires="1h")
    plan = agent.remember("Accept it", because=offer)
    step = agent.remember("Sign on Monday", because=plan)
    later()
    before = [agent.memory(one.id).doubt for one in (plan, step)]
    assert agent.act("Sign", run=lambda: None, expect=(), because=step).status == "blocked"
    assert before == [agent.memory(one.id).doubt for one in (plan, step)] and "expired" in before[0] and before[1]


def test_a_repeat_moves_the_time_but_an_agent_cannot_end_the_operators(agent, home):
    first = agent.remember("The sale is on", expires="1h")
    assert agent.remember("The sale is on", expires="2d").expires_at > first.expires_at + timedelta(days=1)
    assert agent.remember("The sale is on").expires_at and not agent.tell("The sale is on").expires_at
    (home / "port").write_text("1")
    agent.remember("port is 1", key="port", value=1, check="file port equals=1")
    model = agent.restricted()
    assert model.remember("The sale is on", expires="1h").expires_at is None
    (home / "port").write_text("22")
    model.remember("port is 22", key="port", value=22, expires="1h")
    assert (agent.get("port").value, agent.get("port").expires_at) == ("22", None)


def test_a_recheck_does_not_lengthen_it(agent, home):
    (home / "port").write_text("1")
    fact = agent.remember("port is 1", key="port", check="file port equals=1", expires="1h")
    (home / "port").write_text("22")
    agent.recheck()
    assert agent.get("port").id != fact.id and agent.get("port").expires_at == fact.expires_at


def test_times(agent):
    agent.remember("Open", key="shop")
    assert agent.remember("Shut", key="shop", expires="2020-01-01").status == "expired"
    assert agent.get("shop").text == "Open"
    assert agent.remember("Today only", expires=datetime.now(UTC).date()).status == "unverified"
    assert agent.remember("For good", expires="9999-12-31").expires_at.year == 9999
    with pytest.raises(perdure.BadInput, match="`expires` must be a time"):
        agent.remember("Soon", expires="soon")


def test_a_bundle_carries_the_time_and_pruning_deletes_what_nothing_needs(agent, tmp_path, later):
    short, long, premise = (agent.remember(f"note {n}", expires=span) for n, span in enumerate(("1h", "9d", "1h")))
    agent.remember("It follows", because=premise)
    agent.export(tmp_path / "bundle")
    later()
    with perdure.open("default", store=tmp_path / "other", embedder=None) as other:
        other.import_bundle(tmp_path / "bundle")
        assert [one.expires_at for one in other.recall("note")] == [long.expires_at]
    assert "expired" not in agent.prune("1d") and agent.prune("1m")["expired"] == 1
    assert [one.id for one in agent.memories(status="expired")] == [premise.id]
    with pytest.raises(perdure.NotFound):
        agent.memory(short.id)


def test_a_reading_that_has_expired_leaves_the_profile_and_the_ranking(agent, later):
    said = [("user", "I live in Lisbon."), ("user", "I am staying in Rome. I have a cold.")]
    lisbon, _ = (agent.add_messages([one], thread=one[1])[0] for one in said)
    agent.remember("Lives in Lisbon", key="city", quote="I live in Lisbon")
    rome = agent.remember("Is in Rome", key="city", quote="I am staying in Rome", expires="1h")
    agent.remember("Is ill", quote="I have a cold", expires="1h")
    later()
    assert "reading" not in agent.profile().text
    assert [(one.id, rome.id[:9] in one.outdated) for one in agent.recall("Lisbon")] == [(lisbon.id, False)]


def test_a_reading_that_arrives_expired_replaces_nothing(agent):
    agent.add_messages([("user", "I live in Lisbon. I am staying in Rome.")], thread="chat")
    lisbon = agent.remember("Lives in Lisbon", key="city", quote="I live in Lisbon")
    rome = agent.remember("Is in Rome", key="city", quote="I am staying in Rome", expires="2020-01-01")
    assert rome.status == "expired" and agent.get("city") == lisbon


def test_a_doubt_stops_waiting_once_its_memory_has_expired(agent, later):
    premise = agent.remember("The old mirror is the fastest")
    agent.remember("Use it today", because=[premise], expires="1h")
    agent.remember("Use it for ever", because=[premise])
    agent.retract(premise)
    assert pending.counts(agent._ctx.store, None)["doubt"] == 2
    later()
    assert pending.counts(agent._ctx.store, None)["doubt"] == 1
