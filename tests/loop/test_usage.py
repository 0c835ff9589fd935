"""What a program says that it used, the budgets that rest on that, and usage limits."""

import json
import os
import shlex
from datetime import UTC, datetime

import pytest

import perdure
from perdure import loop
from perdure.loop.meter import Meter, reset_in
from perdure.loop.proposers import program
from perdure.system import clock

from looping import ONE_FILE, items, model_server, night, outcomes, pursue

CLAUDE = {"type": "result", "session_id": "s", "result": "Done.", "total_cost_usd": 0.4}
CLAUDE["usage"] = {
    "input_tokens": 10,
    "cache_read_input_tokens": 80,
    "cache_creation_input_tokens": 10,
    "output_tokens": 20,
}
CODEX = [
    {"type": "item.completed", "item": {"type": "agent_message", "text": "Done."}},
    {"type": "turn.completed", "usage": {"input_tokens": 100, "cached_input_tokens": 80, "output_tokens": 20}},
]
GEMINI = {"response": "Done.", "stats": {"models": {"m": {"tokens": {"prompt": 100, "cached": 80, "total": 120}}}}}
TOKENS = {"input_tokens": 100, "cached_tokens": 80, "output_tokens": 20}


def prints(*events):
    return "printf '%s\\n' " + " ".join(shlex.quote(json.dumps(one)) for one in events)


@pytest.mark.parametrize(
    ("printed", "cost"),
    [
        (json.dumps(CLAUDE), 0.4),
        (json.dumps([{"type": "system", "session_id": "s"}, CLAUDE], indent=2), 0.4),
        ("\r\n".join(map(json.dumps, CODEX)), None),
        (json.dumps(GEMINI, indent=2), None),
    ],
    ids=["claude", "claude-verbose", "codex", "gemini"],
)
@pytest.mark.parametrize("piece", [1, 7, 10_000])
def test_usage_and_words_are_read_however_the_output_is_cut(printed, cost, piece):
    meter, data = Meter(), f"Starting\n{printed}".encode()
    shown = b"".join(meter.feed(data[at : at + piece]) for at in range(0, len(data), piece)) + meter.feed(b"")
    assert shown == b"Starting\nDone.\n" and meter.usage == TOKENS | ({"cost": cost} if cost else {})


@pytest.mark.parametrize(
    "printed",
    [
        b'{"a": 1}\n[1]\n',
        b"{\n  broken\nplain\n",
        b"[INFO] up\n{\n",
        b"\xff{\r",
        b"[" * 99_999,
        b'{"stats": {"ok": 3}}\n',
    ],
)
def test_other_output_passes_as_it_is(printed):
    meter = Meter()
    assert meter.feed(printed) + meter.feed(b"") == printed and not meter.usage


def test_amounts_that_are_no_amounts_count_as_none():
    meter = Meter()
    meter.feed(b'{"total_cost_usd": -5, "usage": {"input_tokens": NaN, "output_tokens": "9"}}\n')
    assert set(meter.usage.values()) == {0}


def test_each_item_has_its_cost_and_the_budget_stops_the_run(home, cli):
    (home / "task.toml").write_text(items(a=[], b=[], c=[]) + "[budget]\ncost = 0.75\n")
    ran = cli("run", ".", "--json", "--", "sh", "-c", f"echo ok > $PERDURE_ITEM; {prints(CLAUDE)}")
    assert (ran.code, ran.json["cost"], ran.json["reason"]) == (1, 0.8, "used $0.80 of $0.75 of the run's budget")
    assert [(one["rounds"], one["cost"]) for one in ran.json["items"]] == [(1, 0.4), (1, 0.4), (0, None)]
    assert cli("report", "--json").json["items"] == ran.json["items"]


def test_a_budget_of_tokens_binds_a_program_and_prices_give_a_cost(home):
    budget = "[budget]\ntokens = 200\nprices = { input = 1000, cached = 100, output = 5000 }"
    report = night(home, ONE_FILE + budget, f"echo $PERDURE_ROUND > log; {prints(*CODEX)}")
    assert (report.reason, report.cost) == ("used 240 of 200 tokens of the run's budget", 2 * 0.128)


@pytest.mark.parametrize(
    ("budget", "script", "mend"),
    [("tokens = 9", "true", "--with"), ("cost = 1", prints(*CODEX), "prices")],
    ids=["tokens", "cost"],
)
def test_a_budget_that_a_round_did_not_measure_stops_the_run_at_once(home, budget, script, mend):
    report = night(home, f"{ONE_FILE}[budget]\n{budget}", script)
    assert report.usage.rounds == 1 and "cannot be measured" in report.reason and mend in report.reason


@pytest.mark.parametrize("options", [{"command": ["claude", "-p"]}, {"host": "codex"}, {"host": "gemini"}])
def test_one_that_a_known_agent_cannot_measure_is_refused_before_any_round(home, tmp_path, monkeypatch, options):
    for name in ("claude", "codex", "gemini"):
        (tmp_path / name).symlink_to("/bin/false")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (home / "task.toml").write_text(ONE_FILE + "[budget]\ncost = 5")
    with pytest.raises(perdure.BadInput, match="cannot be measured"):
        loop.run(home, **options)


def test_a_models_cost_needs_a_price(home):
    with pytest.raises(perdure.BadInput, match="no known price"):
        pursue(home, ONE_FILE + "[budget]\ncost = 5")
    (home / "task.toml").write_text(ONE_FILE + "[budget]\ncost = 0.2\nprices = { input = 1000, output = 1000 }")
    with model_server() as server:
        assert loop.run(home, model=server.url).reason == "used $0.22 of $0.20 of the run's budget"


@pytest.mark.slow(both_stores=True)
def test_a_usage_limit_is_waited_out_and_is_no_setback(home, agent, monkeypatch):
    monkeypatch.setattr(program, "_FIRST_PAUSE_SECONDS", 0)
    limited = """[ $PERDURE_ROUND = 4 ] && until=$(($(date +%s) + 1)) && echo $until > ../until
        [ $PERDURE_ROUND -le 4 ] && echo "Claude AI usage limit reached|$until" && exit 1; echo ok > a"""
    report = night(home, items(a=[]) + "[budget]\npatience = 1\nrounds = 1", limited)
    assert outcomes(report) == {"a": ("done", 1)} and report.usage.rate_limits == 4
    assert agent.actions()[-1].created_at.timestamp() >= int((home.parent / "until").read_text())


def test_a_limit_beyond_the_time_budget_stops_the_run_and_says_until_when(home):
    report = night(
        home,
        ONE_FILE + '[budget]\ntime = "1h"',
        "echo 'Quota will reset after 2h3m4s. Quota exceeded for x' >&2; exit 1",
    )
    assert "a usage limit lasts until" in report.reason and report.usage.rounds == 0


def test_talk_of_limits_by_a_round_that_went_well_is_no_limit(home):
    assert night(home, ONE_FILE, "echo 'Added: you have hit your usage limit'", max_rounds=1).usage.rate_limits == 0


@pytest.mark.parametrize(
    ("message", "end"),
    [
        ("You've hit your limit · resets 3pm (Asia/Tokyo)", "2027-01-01T06:00"),
        ("You've hit your weekly limit · resets Jan 2, 9:30am (UTC)", "2027-01-02T09:30"),
        ("5-hour limit reached ∙ resets 12am (UTC)", "2027-01-01T00:00"),
        ("try again in 1 days 2 hours 5 minutes.", "2027-01-02T00:05"),
        ("Your quota will reset after 2h3m.", "2027-01-01T00:03"),
        ("resets 3pm (No/Where)", "1970-01-01T00:00"),
    ],
)
def test_when_a_limit_ends(monkeypatch, message, end):
    monkeypatch.setattr(clock, "now", datetime(2026, 12, 31, 22, tzinfo=UTC).timestamp)
    assert datetime.fromtimestamp(reset_in(message), UTC).isoformat().startswith(end)


@pytest.mark.parametrize("totals", [(1, 2, 3), (1, 1, 1)], ids=["so-far", "anew"])
def test_a_continued_session_is_counted_once(home, totals):
    results = (CLAUDE | {"total_cost_usd": 0.4 * n, "modelUsage": {"m": {"outputTokens": 20 * n}}} for n in totals)
    cases = "".join(f"{n}) {prints(one)};; " for n, one in enumerate(results, 1))
    report = night(home, items(a=[], b=[], c=[]), f"case $PERDURE_ROUND in {cases} esac; echo ok > $PERDURE_ITEM")
    assert [one.cost for one in report.items] == [0.4] * 3 and report.usage.output_tokens == 60


def test_an_end_that_is_no_date_is_not_waited_for():
    meter, limit = Meter(), {"status": "rejected", "resetsAt": 2e12}
    meter.feed(json.dumps({"type": "rate_limit_event", "session_id": "s", "rate_limit_info": limit}).encode() + b"\n")
    assert meter.conclude("", "", failed=True) == {"limited_until": 0}
