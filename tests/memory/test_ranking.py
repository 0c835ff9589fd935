"""What comes first in a search, and which part of it is shown."""

from datetime import date, datetime, timedelta

import pytest

import perdure
from perdure.memory import claims, dates, passages, ranking, terms
from perdure.store import search

FILLER = "The committee met again and went through the usual agenda without deciding anything. "
ADVICE = "A marathon needs a plan. Build up to the marathon slowly, rest, and choose running shoes with care. " * 12


def texts(memories):
    return [memory.text for memory in memories]


def note(agent, written):
    assert all(isinstance(one, perdure.Memory) for one in agent.remember_many({"text": text} for text in written))


def chat(agent, thread, *said):
    roles = ("user", "assistant") * len(said)
    agent.add_messages(
        [{"role": role, "content": text} for role, text in zip(roles, said, strict=False)], thread=thread
    )


def test_the_users_turn_is_above_long_replies_unless_the_query_asks_for_a_reply(agent):
    for number in range(12):
        chat(agent, f"advice {number}", f"Any tips for week {number}?", f"{number}. {ADVICE}")
    chat(agent, "mine", "I run my first marathon in Porto.", "Good luck!")
    assert agent.recall("Where is my marathon?")[0].text == "I run my first marathon in Porto."
    assert ADVICE.strip() in agent.recall("What did you say about a marathon?")[0].text


@pytest.mark.parametrize("kind", ["fact", "lesson", "event"])
def test_chats_do_not_bury_what_is_no_turn(agent, kind):
    wanted = agent.remember("The staging database is on port 5433", kind=kind)
    for number in range(30):
        chat(agent, f"t{number}", f"I think my staging database {number} is slow", "Which port does the database use?")
    assert agent.recall("staging database port")[0] == wanted
    assert agent.recall("is my database 7 slow")[0].thread == "t7"


def test_a_long_record_is_found_by_a_passage_and_shows_it(agent):
    long = agent.remember(FILLER * 300 + "The spare key is under the blue flowerpot. " + FILLER * 20)
    note(agent, [f"Key result {n}" for n in range(150)] + [f"A spare tyre, number {n}" for n in range(150)])
    (found,) = agent.recall("where is the spare key", limit=1)
    assert found == long and "The spare key is under the blue flowerpot." in found.passage
    assert len(found.passage) < 500 and found.passage in found.text


@pytest.mark.parametrize("text", [FILLER * 100, "x" * 5000, "猫" * 3000, "a\n" * 3000, " " * 1500 + "end", "One."])
def test_passages_leave_no_word_out(text):
    assert "".join("".join(passages.split(text)).split()) == "".join(text.split())
    assert max(map(len, passages.split(text))) <= 1000


def test_a_late_passage_is_found_by_its_meaning(home):
    def embed(batch):
        return [[float("peanuts" in text or "food" in text), float("committee" in text), 0.1] for text in batch]

    with perdure.open("default", store=home / ".perdure", embedder=embed) as agent:
        note(agent, [FILLER + str(n) for n in range(20)])
        long = agent.remember(FILLER * 100 + "Sam cannot have peanuts.")
        (found,) = agent.recall("food", limit=1)
    assert found == long and "peanuts" in found.passage


@pytest.mark.parametrize(
    "query", ["shipping rates", "reloadShippingRates", "reload_shipping_rates", "reloadshippingrates"]
)
def test_a_name_is_found_by_its_words(agent, query):
    agent.remember("Call reloadShippingRates after an import")
    agent.remember("The HTTPServer has no rate limit")
    assert "reloadShippingRates" in agent.recall(query)[0].text
    assert "HTTPServer" in agent.recall("http server")[0].text


def test_names_that_format_1_kept_whole_are_split_at_the_first_search(agent, monkeypatch):
    of_memory = terms.of_memory
    with monkeypatch.context() as patch:
        patch.setattr(terms, "of_memory", lambda row, day: of_memory(row, day).replace(" reload ship rate", ""))
        old = agent.remember("Call reloadShippingRates", occurred="2024-03-05")
    assert agent.recall("shipping") == []
    with (store := agent._ctx.store).transaction():
        search.note_old_terms(store, agent._ctx.space, 2**62)
    assert agent.recall("shipping") == agent.recall("2024-03-05") == [old]
    agent.forget(old.id)
    assert agent.recall("shipping") == []


def test_the_notes_of_a_day_come_before_those_that_only_mention_dates(agent):
    of_the_day = agent.remember_many({"text": f"Did chore {n}", "occurred": "2026-01-30"} for n in range(40))
    note(agent, (f"Due 2026-01-{n % 29 + 1:02}, or 2026-{n % 9 + 2:02}-30, as ticket {n} says" for n in range(200)))
    spelled = agent.remember("The audit is on 2026-01-30")
    found = agent.recall("2026-01-30", limit=41)
    assert {one.id for one in found[:40]} == {one.id for one in of_the_day} and found[40] == spelled


def test_last_week_is_found_by_its_dates(agent):
    for days in (5, 40, 0):
        agent.remember(f"Saw the dentist ({days})", occurred=datetime.now() - timedelta(days=days))
    agent.remember("The last week of term is quiet", occurred="2020-01-01")
    assert agent.recall("dentist last week")[0].text == "Saw the dentist (5)"
    assert texts(agent.recall("what happened last week?")) == ["Saw the dentist (5)", "The last week of term is quiet"]
    undated = agent.remember("Bought milk")
    assert undated in agent.recall("today")


@pytest.mark.parametrize(
    ("query", "first", "last"),
    [
        ("yesterday", "2026-03-10", "2026-03-10"),
        ("last week", "2026-03-02", "2026-03-10"),
        ("last weekend", "2026-03-07", "2026-03-08"),
        ("last Wednesday", "2026-03-04", "2026-03-04"),
        ("this month", "2026-03-01", "2026-03-11"),
        ("two weeks ago", "2026-02-22", "2026-02-28"),
        ("in the past 3 days", "2026-03-08", "2026-03-11"),
        ("Feb 2024", "2024-02-01", "2024-02-29"),
    ],
)
def test_the_days_that_a_query_names(query, first, last):
    (span,) = dates.in_query(query, date(2026, 3, 11))
    assert (str(span.first), str(span.last)) == (first, last)


def test_a_score_falls_with_the_share_of_the_query_that_is_matched(agent):
    note(agent, ["The invoice run starts at noon", "Lunch is at noon", *(f"Note {n}" for n in range(20))])
    best, other = agent.recall("invoice run noon")
    assert 1 >= best.score > 0.9 and 0 < other.score < 0.6
    assert agent.recall("invoice run noon", min_score=0.6) == [best]
    assert agent.recall("noon eclipse over Paraguay") and not agent.recall("noon eclipse over Paraguay", min_score=0.5)


def test_every_signal_has_a_weight(agent, monkeypatch):
    seen, signals_of = set(), ranking.signals_of

    def watch(*arguments):
        found = signals_of(*arguments)
        seen.update(name for some in found for one in some.values() for name in one)
        return found

    monkeypatch.setattr(ranking, "signals_of", watch)
    chat(agent, "one", "I have 2 cats", "Cats are good company")
    agent.remember("I like cats", speaker="Ana")
    agent.recall("How many cats has Ana today?"), agent.recall("What did you say about cats?")
    assert seen | {"meaning"} == {*ranking.WEIGHTS, "spells the day"}


@pytest.mark.slow(both_stores=True)
def test_a_cross_encoder_prefers_the_answer_to_the_echo(agent, monkeypatch):
    pytest.importorskip("safetensors", reason="the semantic extra is not installed")
    from perdure.memory import reranking

    question = "How many people live in Berlin?"
    answer = "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers."
    try:
        logits = reranking.relevance(question, [answer, "Berlin is well known for its museums."])
    except perdure.BadInput as error:
        pytest.skip(f"the cross-encoder cannot be fetched: {error}")
    assert logits == pytest.approx([8.607, -4.320], abs=0.01)  # as its makers publish them
    note(agent, [answer, "Berlin has live music", "People like cake", "We live here"])
    assert agent.recall(question)[0].text != answer == agent.recall(question, rerank=True)[0].text
    monkeypatch.setenv("PERDURE_RERANKER", str(agent._ctx.workspace))
    with pytest.raises(perdure.BadInput, match="cannot use the model"):
        agent.recall(question, rerank=True)


def test_a_note_that_format_1_imported_gains_its_title(agent, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(claims, "titled", lambda row: row)
        old = agent.remember("all is well", source="import", meta={"imported_from": "markdown", "name": "status"})
    with (store := agent._ctx.store).transaction():
        search.note_old_terms(store, agent._ctx.space, 2**62)
    assert agent.recall("status") == [old]


def test_reindex_embeds_by_passage_what_has_one_vector(home, monkeypatch):
    def embed(batch):
        return [[float("peanuts" in text[:1000] or "food" in text), float("committee" in text), 0.1] for text in batch]

    with perdure.open("default", store=home / ".perdure", embedder=embed) as agent:
        with monkeypatch.context() as patch:
            patch.setattr(passages, "split", lambda text: [text])
            long = agent.remember(FILLER * 100 + "Sam cannot have peanuts.")
        assert [agent.reindex()["embedded"] for _ in range(2)] == [1, 0]
        assert agent.recall("food") == [long] and "peanuts" in agent.recall("food")[0].passage


def test_a_query_of_many_years_builds_few_spans(monkeypatch):
    built, calendar = [], dates._calendar
    monkeypatch.setattr(dates, "_calendar", lambda *parts: built.append(parts) or calendar(*parts))
    assert len(dates.in_query("2023 " * 500, date(2026, 1, 1))) == len(built) == 4
