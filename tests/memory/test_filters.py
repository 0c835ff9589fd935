"""Narrowing and paging `recall` and `memories`, and what each view shows of a result."""

import asyncio
import json
from datetime import UTC, date, datetime

import pytest

import perdure
from perdure.integrations import frameworks
from perdure.integrations.hosts import prompt
from perdure.integrations.hosts.events import Reply
from perdure.integrations.mcp import server
from perdure.memory import reads

from mcp_clients import Model
from serving import served
from support import store_bytes

ODD = 'it\'s "odd" \\u0000 ? %s é😀\n'
METAS = {
    "a": {"team": "ops", "n": 1, "user": {"role": "admin"}, "tags": ["x", 2], "id": 2**60 + 1, "day": "2026-01-05"},
    "b": {"team": "dev", "n": 2.5, "user": {"role": "guest", "age": 3}, "tags": [], "id": 2**60, "day": "2026-02-01"},
    "c": {"team": None, "n": "1", "user.role": "admin", "user": "ops", "tags": "x", ODD: ODD, "day": "1.2.3"},
    "d": None,
}
LONG = " ".join(f"Line {n} is about nothing much." for n in range(200)) + "\nThe vault opens with the brass lever."


def texts(found):
    return [one.text for one in found]


def test_where_tests_meta(agent):
    agent.remember_many([{"text": f"note {name}", "meta": meta} for name, meta in METAS.items()])
    for where, expected in [
        ({}, "abcd"),
        ({"team": "ops"}, "a"),
        ({"team": "ops", "n": 2.5}, ""),
        ({"team": None}, "cd"),
        ({"team": {"$ne": "ops"}}, "bcd"),
        ({"team": {"$in": ["ops", "dev"]}}, "ab"),
        ({"team": {"$nin": ["ops", None]}}, "b"),
        ({"team": {"$in": []}}, ""),
        ({"n": 1.0}, "a"),
        ({"n": "1"}, "c"),
        ({"n": {"$gt": 0, "$lte": 2}}, "ac"),
        ({"id": 2**60}, "b"),
        ({"day": {"$gte": "2026-01-06"}}, "b"),
        ({"day": {"$gt": 0}}, ""),
        ({"user.role": "admin"}, "ac"),
        ({"user": {"role": "guest"}}, "b"),
        ({"user": {"$eq": {"role": "guest"}}}, ""),
        ({"user": {"$eq": {"age": 3, "role": "guest"}}}, "b"),
        ({"tags": ["x", 2]}, "a"),
        ({"tags": []}, "b"),
        ({"day": "2026-01-05"}, "a"),
        ({"n": {"$gte": 2.5}}, "b"),
        ({"n": True}, "a"),
        ({"tags": {"$contains": "x"}}, "a"),
        ({"tags": {"$contains": 2}}, "a"),
        ({ODD: ODD}, "c"),
        ({"": "", "a..b": 1, "[0]": 1}, ""),
    ]:
        for found in (agent.recall("note", where=where), agent.memories(where=where, limit=9)):
            assert "".join(sorted(one.text[-1] for one in found)) == expected, where


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"where": "team=ops"}, "`where` must be a table"),
        ({"where": {"n": {"$gtt": 1}}}, "did you mean `.gt"),
        ({"where": {"$or": []}}, "in place of a field"),
        ({"where": {"n": {"$in": 1}}}, "take a list"),
        ({"where": {"n": {"$gt": None}}}, "a number or text"),
        ({"where": {"n": {"$in": [*range(999)]}}}, "more than 300"),
        ({"where": {"n": object()}}, "JSON data"),
        ({"thread": ""}, "`thread` is empty"),
        ({"since": "yesterday"}, "`since` must be a time"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "later than `until`"),
        ({"min_score": 2}, "`min_score`"),
        ({"min_score": float("nan")}, "`min_score`"),
        ({"rerank": "perhaps"}, "`rerank`"),
    ],
)
def test_a_bad_filter_is_named(agent, given, says):
    with pytest.raises(perdure.BadInput, match=says):
        agent.recall("note", **given)


def test_thread_and_time(agent):
    agent.remember("note one", thread="a", occurred="2020-01-30T23:59:00")
    agent.remember("note two", thread="b", occurred="2020-01-31")
    agent.remember("note now", key="now")
    for given, expected in [
        ({"thread": "a"}, ["note one"]),
        ({"thread": "c"}, []),
        ({"since": "2020-01-30", "until": date(2020, 1, 30)}, ["note one"]),
        ({"until": "2020-01-30T12:00"}, []),
        ({"since": "2020-01-31", "until": "1d"}, ["note two"]),
        ({"since": "1h"}, ["note now"]),
    ]:
        assert texts(agent.recall("note", **given)) == texts(agent.memories(limit=9, **given)) == expected, given
    today = datetime.now(UTC).date()
    for as_of in (today, today.isoformat()):
        assert len(agent.recall("note", as_of=as_of)) == 3 and agent.get("now", as_of=as_of)


def test_a_filter_applies_before_the_cut_and_can_lead_a_search(agent):
    rare = agent.remember("A long and rambling remark on a deploy", thread="t", meta={"n": 1}, occurred="2020-01-01")
    agent.remember_many([{"text": f"deploy {n}", "meta": {"n": 2}} for n in range(130)])
    for given in ({"where": {"n": 1}}, {"thread": "t"}, {"until": "2021-01-01"}, {"where": {"n": {"$ne": 2}}}):
        assert agent.recall("deploy", limit=1, **given) == [rare]
        assert len(reads.filter_of(agent._ctx, **given).few(agent._ctx.store, 5)) == 1
    assert reads.filter_of(agent._ctx, where={"n": 2}).few(agent._ctx.store, 5) is None
    assert all(one.score >= 0.4 for one in agent.recall("deploy", min_score=0.4))


def test_labels_follow_a_change_and_an_erasure(agent):
    first = agent.remember("note", meta={"customer": "Zebulon"})
    agent.remember("note", meta={"customer": "Quillon"})
    assert [len([*agent.memories(where={"customer": one}, limit=9)]) for one in ("Zebulon", "Quillon")] == [0, 1]
    agent.forget(first)
    assert b"Quillon" not in store_bytes(agent.store) and b"Zebulon" not in store_bytes(agent.store)


def test_a_fact_keeps_its_labels_when_its_value_changes(agent, home):
    (home / "port").write_text("1")
    agent.remember("port is 1", key="port", check="file port equals=1", meta={"team": "ops"})
    (home / "port").write_text("22")
    agent.recheck()
    assert [one.text for one in agent.memories(where={"team": "ops"})] == [agent.get("port").text] != ["port is 1"]


@pytest.mark.parametrize("few", [2, 2000])
def test_pages_do_not_shift(agent, monkeypatch, few):
    monkeypatch.setattr("perdure.store.tables.memories._FEW", few)
    kept = agent.remember_many([{"text": f"note {n}"} for n in range(5)])
    first = [*agent.memories(limit=2)]
    agent.retract(first[1])
    assert [*first, *agent.memories(limit=2, after=first[1]), *agent.memories(after=kept[3].id)] == kept
    assert asyncio.run(agent.aio.memories(limit=1, after=kept[3], since="1h")) == kept[4:]


@pytest.mark.slow
def test_the_command_line(cli):
    cli("remember", "note one", "--meta", "n=1", "--thread", "t", "--expires", "7d")
    cli("tell", "note two", "--meta", '{"n": 1, "team": "ops"}')
    assert len(cli("recall", "note", "--where", "n=1", "--since", "1h", "--json").json) == 2
    assert "expires" in cli("recall", "note", "--thread", "t", "--min-score", "0").out
    assert "two" in cli("memories", "--where", '{"team": {"$ne": null}}').out
    after = cli("memories", "-n", "1").err.split()[-1]
    assert [one["text"] for one in cli("memories", "--after", after, "--json").json] == ["note two"]
    assert "Nothing found" in cli("recall", "note", "--until", "2020-01-01").out
    assert "No memories match" in cli("memories", "--thread", "u").out
    assert "NAME=VALUE" in cli("recall", "note", "--where", "ops").err


def test_mcp(agent):
    model = Model(server(agent))
    assert model("remember", text="note one", meta={"n": 1}, expires="7d")["memory"]["expires"]
    model("remember", text="note two")
    (found,) = model("recall", query="note", where={"n": 1}, since="1h", min_score=0)["memories"]
    assert found["text"] == "note one" and found["score"] > 0
    assert model("recall", query="note", thread="t")["note"] == "Nothing found."


@pytest.mark.slow
def test_http_and_the_console(agent, home):
    agent.remember(LONG)
    with served(home) as web:
        for n in range(3):
            web.post("/agents/default/memories", {"text": f"note {n}", "meta": {"n": n}, "expires": "7d"})
        where = {"where": json.dumps({"n": {"$gt": 0}}), "since": "1h"}
        first = web.get("/agents/default/memories", params=where | {"limit": 1})
        second = web.get("/agents/default/memories", params=where | {"cursor": first["next"]})
        assert [one["text"] for one in first["items"] + second["items"]] == ["note 2", "note 1"]
        assert len(web.get("/agents/default/recall", params=where | {"query": "note"})["items"]) == 2
        assert "not valid JSON" in web.ask("GET", "/agents/default/memories?where=n").text
        assert "brass lever" in web.get("/agents/default/recall?query=vault")["items"][0]["passage"]
        page = web.page("/agents/default/memory?q=vault").text
        assert "brass lever" in page and "… Line" in page


@pytest.mark.parametrize("how", ["remember", "checked", "tell"])
def test_every_view_shows_the_passage_that_matched(agent, home, cli, how):
    (home / "vault").touch()
    agent.tell(LONG) if how == "tell" else agent.remember(LONG, check="file vault" if how == "checked" else None)
    reply = Reply()
    prompt.begin_turn(agent._ctx, "s", "How does the vault open?", reply)
    for shown in (
        reply.context[0],
        agent.wake(about="vault").text,
        cli("recall", "vault").out,
        frameworks.recall(agent, "vault"),
        Model(server(agent))("recall", query="vault")["memories"][0]["passage"],
    ):
        assert "brass lever" in " ".join(shown.split()) and ("… Line" in shown or how == "tell")


def test_a_model_is_told_when_nothing_matches(agent):
    agent.remember("The cache is on")
    assert frameworks.recall(agent, "vault") == "Nothing found."
    assert "No memory matches" in agent.wake(about="vault").text
