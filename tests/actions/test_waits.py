"""An action that waits for someone else, and the reports that come in while it does."""

import asyncio
from contextlib import closing

import httpx2
import pytest

import perdure
from perdure.service.web import tokens
from perdure.store import location
from perdure.system import clock, stopwatch

from daemons import Daemons
from support import python

ODD_KEYS = ("pay/../7", "a b&key=c#d?e%2F+", "заказ №7", "settle", "-x")


def intend(agent, key="payout", expect=("file paid",), **options):
    return agent.intend("Pay out", expect=[*expect], key=key, **{"deadline": "3d", **options})


@pytest.fixture
def four_days_pass(monkeypatch):
    def step():
        now = clock.now
        monkeypatch.setattr(clock, "now", lambda: now() + 4 * 86_400)
        monkeypatch.setattr(stopwatch, "elapsed", lambda _: 4 * 86_400)

    return step


def test_a_pending_report_leaves_it_running_and_its_key_taken(agent, home):
    started = intend(agent)
    (home / "other").touch()
    for report in ({}, {"result": {"status": "pending"}}, {"error": "the bank is retrying"}):
        seen = agent.settle(key="payout", final=False, **report)
        assert (seen.id, seen.status, seen.deadline, seen.error) == (started.id, "running", started.deadline, None)
    assert intend(agent).replayed
    (home / "paid").touch()
    landed = agent.settle(key="payout", final=False)
    assert (landed.status, landed.reason, landed.changed, landed.attempts) == ("verified", None, True, 1)
    assert agent.settle(key="payout", final=False).replayed and agent.settle(key="payout", error="late").replayed


@pytest.mark.parametrize(
    "expect", [[], ["file there"], ["file there equals=paid"], ["file there at=state equals=paid"]]
)
def test_only_proof_ends_the_wait(agent, home, expect):
    (home / "there").write_text("new")
    intend(agent, expect=expect)
    (home / "there").write_text("pending")
    assert agent.settle(key="payout", final=False).status == "running"


def test_another_actions_effect_does_not_end_the_wait(agent):
    intend(agent)
    assert agent.act("Pay by hand", "touch paid", expect=["file paid"])
    assert agent.settle(key="payout", final=False).status == "running"


def test_a_pending_reports_result_is_kept_for_the_checks(agent, home):
    intend(agent, expect=[{"file": "{result.id}"}])
    assert agent.settle(key="payout", result={"id": "po_1"}, final=False).status == "running"
    (home / "po_1").touch()
    assert agent.settle(key="payout").result == {"id": "po_1"} and agent.action(key="payout")


def test_a_report_after_the_deadline(agent, home, four_days_pass):
    intend(agent)
    intend(agent, "unseen", expect=[])
    four_days_pass()
    assert agent.settle(key="payout", final=False).status == "refuted"
    (home / "paid").touch()
    assert agent.settle(key="payout", final=False).status == "verified"
    assert agent.action(key="unseen").status == "unknown"
    assert agent.settle(key="unseen", final=False).status == "unknown"  # "pending" is not the word that it is done


def test_action_settles_one_whose_owner_died(agent, home):
    code = "import perdure; perdure.open('default').act('Touch', 'touch made', expect=['file made'], key='k')"
    python(code, home, {"PERDURE_CRASH_AT": "attempt.returned"})
    found = agent.action(key="k")
    assert (found.status, found.reason) == ("verified", "recovered")
    assert agent.action(found.id[:9]) == agent.action(found) == asyncio.run(agent.aio.action(key="k")) == found


def test_a_key_is_found_in_its_own_scope(agent):
    ann, bob = agent.scoped("ann"), agent.scoped("bob")
    shared, hers = intend(agent), intend(ann)
    intend(ann, "hers")
    assert [one.action(key="payout").id for one in (agent, ann, bob)] == [shared.id, hers.id, shared.id]
    for call in (lambda: agent.action(key="hers"), lambda: bob.action(hers.id), lambda: bob.settle(key="payout")):
        with pytest.raises(perdure.NotFound):
            call()


def test_bad_input(agent):
    started = intend(agent)
    for call in (agent.action, agent.settle):
        for given in ({}, {"id": started.id, "key": "payout"}, {"key": ""}, {"key": 7}):
            with pytest.raises(perdure.BadInput):
                call(**given)
    with pytest.raises(perdure.BadInput, match="`final` must be"):
        agent.settle(key="payout", final="false")
    with pytest.raises(perdure.NotFound, match="no action outside a scope has the key `payuot`"):
        agent.settle(key="payuot")
    assert agent.action(started).status == "running"


def test_the_commands(agent, home, cli):
    started = intend(agent.scoped("ann"), ODD_KEYS[0])
    named = ("--key", ODD_KEYS[0], "--scope", "ann")
    assert cli("settle", *named, "--not-final").code == cli("action", *named).code == 3
    assert cli("action", *named[:2]).code == cli("settle").code == cli("settle", *named, "--result", "{").code == 2
    (home / "paid").touch()
    assert cli("settle", *named, "--result", '{"id": 7}').code == 0
    assert cli("action", started.id, "--scope", "ann", "--json").json["result"] == {"id": 7}


@pytest.mark.slow(both_stores=True)
def test_a_webhook_that_knows_only_the_key_reaches_the_daemon(agent, home, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home.parent / "state"))
    ann = agent.scoped("ann")
    with closing(location.find(home / ".perdure").open()) as store:
        hers, his = ({"Authorization": f"Bearer {tokens.create(store, one._ctx).secret}"} for one in (ann, agent))
    with closing(Daemons(home)) as daemons:
        url = daemons.serve(http=True, env={"PERDURE_API_RATE": "10000"})["url"] + "/api/agents/default/actions"
        with httpx2.Client(base_url=url, headers=hers, trust_env=False, timeout=60) as api:
            for number, key in enumerate(ODD_KEYS):
                started, named = intend(ann, key, [f"file paid{number}"]), {"key": key}
                assert api.get("/by-key", params=named).json()["id"] == started.id
                assert api.post("/webhook", params=named, data={"Status": "paid"}).json()["status"] == "running"
                assert api.post("/settle", json=named | {"final": False}).json()["status"] == "running"
                assert api.post(f"/{started.id}/settle", json={"final": False}).json()["status"] == "running"
                assert api.post("/webhook", params=named, headers=his).status_code == 404
                (home / f"paid{number}").touch()
                assert api.post("/webhook", params=named, json={"type": "paid"}).json()["status"] == "verified"
            intend(ann)
            assert api.post("/settle", json={"key": "payout", "error": "declined"}).json()["status"] == "refuted"
