"""`perdure lab recall`, on small files in the shape of each data set."""

import json

import pytest

import perdure
from perdure.lab import sealing
from perdure.lab.recall import datasets, retrieval, scoring

pytestmark = pytest.mark.any_store  # an experiment makes its own

LOCOMO = {
    "conversation": {
        "speaker_a": "Ana",
        "session_1_date_time": "1:56 pm on 8 May, 2023",
        "session_1": [{"speaker": "Ana", "dia_id": "D1:1", "text": "Look!", "blip_caption": "a red kayak"}],
        "session_2_date_time": "some day",
        "session_2": [{"speaker": "Bo", "dia_id": "D2:1", "text": "I bake rye bread"}],
    },
    "qa": [
        {"question": "Who has a kayak?", "evidence": ["D1:1"], "category": 1},
        {"question": "Who bakes bread?", "evidence": ["D2:1", "D1:1"], "category": 2},
        {"question": "Who flies?", "evidence": ["D2:1"], "category": 5},
        {"question": "Why?", "evidence": [], "category": 3},
    ],
}
LONGMEMEVAL = {
    "question_id": "q1",
    "question_type": "multi-session",
    "question": "Where is my violin?",
    "haystack_session_ids": ["s1", "s2"],
    "haystack_dates": ["2023/04/10 (Mon) 17:50", "2023/04/11 (Tue) 09:00"],
    "haystack_sessions": [
        [{"role": "user", "content": "My violin is in the attic", "has_answer": True}],
        [{"role": "user", "content": "Tea?", "has_answer": False}, {"role": "assistant", "content": "a " * 20_000}],
    ],
    "answer_session_ids": ["s1", "s2"],
}


@pytest.mark.slow
def test_locomo_is_scored_sealed_and_audited_without_its_text_or_path(cli, home):
    (home / "données.json").write_text(json.dumps([LOCOMO, LOCOMO], indent=1), "utf-16")
    ran = cli("lab", "recall", "données.json", "--limit", "1", "--out", "out", "--json")
    scores = [(row["kind"], row["questions"], row["recall@1"], row["complete"]) for row in ran.json["tables"]["recall"]]
    assert scores == [("all", 4, 0.75, 0.5), ("category 1", 2, 1, 1), ("category 2", 2, 0.5, 0)]
    assert "Left out: 4 questions" in ran.json["summary"][1]
    (home / "données.json").unlink()
    assert sealing.audit(home / "out").passed
    kept = (home / "out/events.jsonl").read_text() + (home / "out/seal.json").read_text()
    assert "kayak" not in kept and "es.json" not in kept


def test_longmemeval_is_scored_by_turn_and_by_session(home):
    path = home / "long.jsonl"
    path.write_text("\n".join(map(json.dumps, [LONGMEMEVAL, LONGMEMEVAL | {"question_id": "q2_abs"}])))
    config, haystacks = retrieval.configure(path, 1, "none"), list(datasets.haystacks(path))
    assert haystacks[0].turns[0]["occurred"].isoformat() == "2023-04-10T17:50:00"
    rows = [
        {"store": place} | row
        for place, haystack in enumerate(haystacks)
        for row in retrieval.answers(haystack, home / str(place), None, 1)
    ]
    findings = scoring.evaluate(config, rows)
    overall = findings.tables[0].records()[0]
    assert (overall["questions"], overall["recall@1"], overall["session recall"]) == (1, 1, 0.5)
    assert "1 question" in findings.summary[1] and "1 turn" in findings.summary[2]


@pytest.mark.parametrize(
    "content, complaint",
    [
        ("[]", "no question"),
        ('[{"text": "hello"}]', "neither LoCoMo's"),
        (json.dumps([LOCOMO])[:-40], "not valid JSON"),
        (json.dumps([{"qa": []}]), "record 1: it lacks 'conversation'"),
        (json.dumps([LOCOMO | {"qa": 3}]), "wrong shape"),
        (json.dumps([LONGMEMEVAL | {"haystack_dates": ["x"]}]), "differ in number"),
        (json.dumps([LOCOMO, LONGMEMEVAL]), "mixes"),
    ],
    ids=range(7),
)
def test_a_wrong_file_is_refused_before_any_work(home, content, complaint):
    (home / "data.json").write_text(content)
    with pytest.raises(perdure.BadInput, match=complaint):
        retrieval.configure(home / "data.json", 10, None)


@pytest.mark.slow
def test_an_embedder_that_cannot_load_is_an_error_and_not_a_keyword_score(cli, home):
    (home / "data.json").write_text(json.dumps([LOCOMO]))
    ran = cli("lab", "recall", "data.json", "--embedder", home, env={"PERDURE_DEBUG": ""})
    assert ran.code == 2 and "cannot load the embedder" in ran.err and not ran.out
