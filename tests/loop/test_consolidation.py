"""Drawing facts from stored chats, and from a chat that is handed over."""

import json
from contextlib import closing

import pytest

import perdure
from perdure import loop

from daemons import Daemons
from looping import pursue
from support import eventually, store_bytes

FACTS = [
    {"quote": "I live in Lisbon", "key": "home_city", "text": "Lives in Lisbon"},
    {"quote": "I moved to Berlin", "key": "Home City", "text": "Lives in Berlin"},
    {"quote": "The first one", "key": "seat", "text": "Prefers window seats"},
]
CHAT = [
    {"role": "user", "content": "I live in Lisbon.", "occurred": "2026-01-10"},
    {"role": "assistant", "content": "Window or aisle?", "occurred": "2026-01-10"},
    {"role": "user", "content": "The first one, always.", "occurred": "2026-01-10"},
    {"role": "user", "content": "I moved to Berlin.", "occurred": "2026-06-05"},
]


def reader(asked=None, facts=FACTS):
    """A model that gives the facts whose quotes are in the new message."""

    def reply(messages):
        (asked if asked is not None else []).append(question := messages[-1]["content"])
        return {"facts": [one for one in facts if one["quote"] in question.partition("New message:")[2]]}

    return loop.Scripted(reply)


def present(agent):
    return {one.key: one.text for one in agent.keyed("")}


def script(home):
    (home / "script.json").write_text(json.dumps([{"facts": FACTS}] * 3).replace("Home City", "home_city"))
    return f"scripted:{home / 'script.json'}"


NOW = {"home_city": "Lives in Berlin", "seat": "Prefers window seats"}


def test_turns_are_read_once_as_they_were_said_with_the_known_keys(agent):
    turns = [*agent.add_messages(CHAT[3:], thread="june"), *agent.add_messages(CHAT[:3], thread="january")]
    done = loop.consolidate(agent, model=reader(asked := []))
    assert present(agent) == NOW and [one.status for one in done.memories] == ["superseded", "stated", "stated"]
    assert (done.turns, done.remaining) == (3, 0) and done.memories[0].meta["simulated"]
    assert "Window or aisle?" in asked[1] and "home_city: Lives in Lisbon" in asked[2]
    assert [agent.memory(one.id).status for one in turns] == [one.status for one in turns]
    assert loop.consolidate(agent, model=reader(asked)).turns == 0 and len(asked) == 3


def test_a_budget_stops_it_and_the_next_call_goes_on(agent):
    agent.scoped("alice").add_messages(CHAT)
    assert loop.consolidate(agent, model=reader()).turns == 0
    first = loop.consolidate(agent, model=reader(), budget=800, all_scopes=True)
    assert (first.turns, first.remaining) == (1, 2) and first.tokens <= 800
    assert loop.consolidate(agent.scoped("alice"), model=reader()).turns == 2
    assert present(agent.scoped("alice")) == NOW and present(agent) == {}


def test_duplicates_merge_and_nothing_gains_standing(agent):
    agent.add_messages([*CHAT[:2], {"role": "user", "content": "As I said, Lisbon is home."}])
    claim = agent.remember("Lives in Lisbon")
    agent.remember("Is in Lisbon", key="home_city", quote="I live in Lisbon")
    facts = [
        FACTS[0],
        {"quote": "Lisbon is home", "key": "residence", "text": "Is in Lisbon"},
        {"quote": "Window or aisle", "key": "seat", "text": "Wants a seat"},
    ]
    done = loop.consolidate(agent, model=loop.Scripted(lambda _: {"facts": facts}))
    assert present(agent) == {"home_city": "Is in Lisbon"} and done.merged and done.dropped
    assert agent.memory(claim.id).status == "unverified" and not any(one.outdated for one in agent.memories())


def test_what_was_forgotten_is_not_drawn_again_even_in_the_midst(agent):
    turns = agent.add_messages(CHAT)
    agent.forget(agent.remember("Prefers window seats", key="seat", quote="The first one"))

    def reply(messages):
        if "Berlin" in messages[-1]["content"]:
            agent.forget(turns[3])
        return {"facts": FACTS}

    loop.consolidate(agent, model=loop.Scripted(reply))
    assert present(agent) == {"home_city": "Lives in Lisbon"} and b"Berlin" not in store_bytes(agent.store)


def test_a_turn_that_the_model_fails_on_waits_and_holds_up_no_other(agent):
    agent.add_messages(CHAT)
    done = loop.consolidate(
        agent, model=loop.Scripted(["Sure!", {"facts": [7, {"quote": "The first one"}]}, {"facts": FACTS[1:2]}])
    )
    assert (done.failed, done.remaining, done.dropped) == (1, 1, 2)
    assert [one.status for one in loop.consolidate(agent, model=reader()).memories] == ["superseded"]
    agent.add_messages(CHAT, thread="again")
    with pytest.raises(perdure.ModelError, match="3 turns in a row"):
        loop.consolidate(agent, model=loop.Scripted([]))
    with pytest.raises(perdure.Forbidden):
        loop.consolidate(agent.restricted(), model=reader())


def test_all_of_a_long_turn_is_read(agent):
    agent.add_messages([{"role": "user", "content": "Hm. " * 600 + "I moved to Berlin."}])
    model = reader()
    model.context = 1024
    assert [one.quote for one in loop.consolidate(agent, model=model).memories] == ["I moved to Berlin."]


@pytest.mark.slow(both_stores=True)
def test_a_kill_in_the_midst_loses_and_doubles_nothing(agent, home, cli):
    agent.add_messages(CHAT)
    words = "consolidate", "--model", script(home)
    assert cli(*words, env={"PERDURE_CRASH_AT": "consolidation.kept:2"}).code == -9
    done = cli(*words, "--json").json
    assert (done["turns"], done["merged"], done["remaining"]) == (2, 1, 0)
    assert present(agent) == NOW and len([*agent.memories(kind="fact", status=["stated", "superseded"])]) == 3
    assert "Lives in Berlin" in cli("profile").out


@pytest.mark.slow(both_stores=True)
def test_the_daemon_consolidates_when_it_is_given_a_model(agent, home, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home.parent / "state"))
    with closing(Daemons(home)) as daemon:
        daemon.serve("--consolidate", script(home), "--consolidate-every", "1s")
        agent.scoped("alice").add_messages(CHAT)
        eventually(lambda: present(agent.scoped("alice")) == NOW and "Read 3 turns" in daemon.log(), 60)
        daemon.stop()


@pytest.mark.parametrize("is_stored", [False, True])
def test_extracted_facts_are_readings_too(agent, is_stored):
    if is_stored:
        agent.add_messages(CHAT)
    lisbon, seat, berlin = loop.extract_facts(agent, CHAT, model=reader())
    assert (lisbon.status, berlin.text, seat.meta["reading"]) == ("superseded", CHAT[3]["content"], FACTS[2]["text"])
    sections = agent.wake().sections
    assert not sections["instructions"]
    assert any("Prefers window seats" in line and "The first one, always." in line for line in sections["profile"])
    assert seat in agent.recall("seats") and agent.recall("Where do I live?")[0] == berlin
    assert loop.extract_facts(agent, CHAT, model=reader()) == [lisbon, seat, berlin]
    assert len([*agent.memories(kind="observation")]) == 3 + is_stored
    agent.forget(seat)
    assert (b"first one" in store_bytes(agent.store)) == is_stored and b"window seats" not in store_bytes(agent.store)


def test_the_loops_model_keeps_memory_current(agent, home):
    agent.add_messages(CHAT)
    calls = [{"tool": "remember", **FACTS[0]}, {"tool": "remember", "text": "Is rich", "quote": "I am rich"}]
    task = 'goal = "Greet"\ndone = [{ file = "a" }]\n'
    kept, invented, known = pursue(home, task, *calls, {"tool": "recall", "query": ""}, max_rounds=3).latest[:3]
    assert kept.output.startswith("[stated") and "earned nothing" in invented.output and "home_city" in known.output
