import functools
import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import perdure
from perdure.actions import lifecycle
from perdure.actions.request import Request
from perdure.checks import Command, File, Http
from perdure.review.overview import overview

from support import Appender, fail, store_bytes

SENT = [File("outbox", equals="sent")]


@pytest.fixture
def send(home):
    return Appender(home / "outbox")


def writes(path, text):
    return functools.partial(path.write_text, text)


def verdict(action):
    return action.status, action.reason


def test_a_verified_action_earns_an_event_and_the_value_that_the_check_saw(home, agent):
    def publish():
        (home / "VERSION").write_text("42\n")
        return "published 99"

    action = agent.act("Publish", publish, expect=[File("VERSION", at_least=40, fact="site.version")])
    assert action and action.changed and not action.replayed and action.result == "published 99"
    event, fact = map(agent.memory, action.memories)
    assert (event.kind, event.text) == ("event", "Verified: Publish")
    assert (fact.value, fact.status, fact.source) == ("42", "verified", "check")
    assert fact == agent.get("site.version") == agent.recall("site version")[0]
    assert fact.proof.startswith("file VERSION showed 42 at ")


def test_a_tool_that_wrote_only_one_of_two_files_is_refuted_by_name(home, agent):
    def write_both():
        (home / "a.txt").touch()
        return "wrote a.txt and b.txt"

    action = agent.act("Write", write_both, expect=[File("a.txt", fact="a"), File("b.txt", fact="b")])
    assert not action and verdict(action) == ("refuted", "diverged")
    assert "b.txt" in action.message and "a.txt" not in action.message
    assert agent.get("a") is None


def test_the_verdict_follows_the_world_when_the_tool_raises(agent, send):
    action = agent.act("Send", lambda: (send(), fail()), expect=SENT)
    assert (action.status, action.error) == ("verified", "RuntimeError: boom")


def test_checks_that_held_before_prove_nothing_about_a_failed_tool(agent, send):
    send()
    quiet = agent.act("Send", lambda: None, expect=SENT)
    assert (*verdict(quiet), quiet.changed) == ("verified", "already_held", False)
    assert verdict(agent.act("Send", fail, expect=SENT)) == ("unknown", "cannot_tell")
    assert verdict(agent.act("Send", lambda: None, expect=SENT, must_change=True)) == ("refuted", "unchanged")
    assert agent.act("Rewrite", send, expect=[File("outbox")], must_change=True).changed


def test_an_action_without_checks_is_closed_but_not_true(agent, send):
    first, again = (agent.act("Mail", send, expect=[], key="mail") for _ in range(2))
    assert (first.status, bool(first), again.replayed, send.calls) == ("unchecked", False, True, 1)
    assert [agent.memory(one).status for one in first.memories] == ["unverified"]
    assert agent.act("Mail", fail, expect=[], key="other").status == "unknown"
    assert agent.act("Mail", send, expect=[], key="other").status == "unknown" and send.calls == 1


def test_a_key_replays_and_refuses_other_checks(agent, send):
    first = agent.act("Send", lambda: send() or {"id": (1, 2)}, expect=SENT, key="k")
    again = agent.act("Send", send, expect=["file outbox equals=sent within=1"], key="k")
    assert (again.id, again.replayed, again.result, send.calls) == (first.id, True, {"id": [1, 2]}, 1)
    with pytest.raises(perdure.KeyConflict, match="other checks"):
        agent.act("Send", send, expect=[File("outbox")], key="k")


def test_a_refuted_key_runs_again_only_from_its_baseline(home, agent, send):
    assert verdict(agent.act("Send", lambda: None, expect=SENT, key="k")) == ("refuted", "unchanged")
    send.path.write_text("garbled\n")
    stuck = agent.act("Send", send, expect=SENT, key="k")
    assert (*verdict(stuck), stuck.replayed, send.calls) == ("refuted", "diverged", True, 1)
    send.path.unlink()
    done = agent.act("Send", send, expect=SENT, key="k")
    assert (done.status, done.attempts) == ("verified", 2)
    assert [event.text for event in agent.memories(kind="event")] == ["Verified: Send"]


def test_an_effect_that_lands_late_is_found_not_repeated(agent, send):
    agent.act("Send", lambda: None, expect=SENT, key="k")
    send()
    assert verdict(agent.act("Send", send, expect=SENT, key="k")) == ("verified", "late") and send.calls == 1


def test_repeatable_attempts_again_whatever_the_world_shows(home, agent):
    agent.act("Set", writes(home / "outbox", "garbled"), expect=SENT, key="k")
    assert agent.act("Set", writes(home / "outbox", "sent"), expect=SENT, key="k", repeatable=True)


def test_at_most_once_waits_for_the_operator_even_if_the_flag_is_dropped(agent, send):
    first = agent.act("Pay", lambda: None, expect=SENT, key="k", at_most_once=True)
    assert verdict(first) == ("unknown", "cannot_tell")
    assert agent.act("Pay", send, expect=SENT, key="k", repeatable=True).status == "unknown" and send.calls == 0
    assert verdict(agent.resolve(first.id, False)) == ("refuted", "resolved")
    assert agent.act("Pay", send, expect=SENT, key="k", at_most_once=True) and send.calls == 1


def test_the_operators_word_closes_an_action_but_earns_no_fact(agent, send):
    expect = [File("outbox", fact="outbox")]
    action = agent.resolve(agent.act("Pay", fail, expect=expect, key="k", at_most_once=True).id[:6], True)
    assert verdict(action) == ("verified", "resolved") and agent.get("outbox") is None
    assert agent.memory(action.memories[0]).status == "stated"
    assert agent.act("Pay", send, expect=expect, key="k").replayed and send.calls == 0
    with pytest.raises(perdure.WrongState):
        agent.resolve(action.id, False)


def test_an_unreadable_world_is_unknown_until_it_can_be_read(site, agent):
    def deploy():
        site.pages["/v"] = (503, "")

    expect = [Http(site.url + "/v", equals=2)]
    assert verdict(agent.act("Deploy", deploy, expect=expect, key="k")) == ("unknown", "unreadable")
    assert agent.act("Deploy", fail, expect=expect, key="k").attempts == 1
    site.pages["/v"] = (200, "2")
    assert verdict(agent.act("Deploy", fail, expect=expect, key="k")) == ("verified", "late")


def test_an_unreadable_baseline_never_allows_another_attempt(site, agent):
    site.pages["/v"] = (503, "")
    expect = [Http(site.url + "/v", equals=2)]
    agent.act("Deploy", site.pages.clear, expect=expect, key="k")
    assert agent.act("Deploy", fail, expect=expect, key="k").attempts == 1


def test_not_attempted_frees_the_key(agent, send):
    def decline():
        raise perdure.NotAttempted("no connection")

    assert verdict(agent.act("Mail", decline, expect=[], key="k", at_most_once=True)) == ("refuted", "unchanged")
    assert agent.act("Mail", ["no-such-program"], expect=[], key="k").status == "refuted"
    assert agent.act("Mail", send, expect=[], key="k").status == "unchecked" and send.calls == 1


def test_ensure_skips_the_attempt_and_its_approval(agent, send):
    assert agent.act("Send", send, expect=SENT, ensure=True, approve=True).status == "blocked"
    send()
    action = agent.act("Send", send, expect=SENT, ensure=True, approve=True)
    assert (*verdict(action), send.calls) == ("verified", "already_held", 1)


@pytest.mark.parametrize("key", [None, "k"])
def test_an_approval_is_for_one_attempt_of_one_exact_request(home, agent, key):
    def pay(amount):
        return agent.act("Pay", lambda: Appender(home / "log", str(amount))(), expect=SENT, key=key, approve=True)

    asked = pay(5)
    assert verdict(asked) == verdict(pay(5)) == ("blocked", "approval")
    assert "amount=5" in asked.command
    agent.approve(asked.id)
    assert pay(500).status == "blocked"
    if key:  # the key's one record now asks about 500, which withdrew the approval of 5
        agent.approve(pay(5).id)
    assert pay(5).status == "refuted"
    assert verdict(pay(5)) == ("blocked", "approval")
    assert (home / "log").read_text() == "5\n"


def test_a_late_effect_is_noticed_while_a_retry_waits_for_approval(agent, send):
    def call():
        return agent.act("Send", "true", expect=SENT, key="k", approve=True)

    agent.approve(call().id)
    assert [call().status, call().status] == ["refuted", "blocked"]
    send()
    assert verdict(call()) == ("verified", "late")


def test_a_denial_holds_when_the_flag_is_dropped(agent, send):
    agent.deny(agent.act("Send", send, expect=SENT, key="k", approve=True).id)
    assert verdict(agent.act("Send", send, expect=SENT, key="k")) == ("blocked", "denied") and send.calls == 0


def test_an_expired_approval_is_listed_as_expired_and_not_run(agent, send, monkeypatch):
    agent.approve(agent.act("Send", send, expect=SENT, key="k", approve=True).id, expires_in=timedelta(hours=1))
    a_day_after = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: a_day_after)
    assert [verdict(action) for action in agent.actions()] == [("blocked", "expired")]
    assert verdict(agent.act("Send", send, expect=SENT, key="k", approve=True)) == ("blocked", "expired")
    assert send.calls == 0


def test_undo_expects_the_baseline_and_frees_the_key(home, agent):
    version, expect = home / "VERSION", [File("VERSION", equals=42, fact="version")]
    version.write_text("41")
    action = agent.act("Publish", writes(version, "42"), expect=expect, key="k")
    assert verdict(agent.undo(action.id, lambda: None)) == ("refuted", "unchanged")
    assert agent.act("Publish", fail, expect=expect, key="k").replayed
    undo = agent.undo(action.id, writes(version, "41"))
    assert (undo.status, undo.undoes, agent.get("version").value) == ("verified", action.id, "41")
    assert agent.act("Publish", writes(version, "42"), expect=expect, key="k").attempts == 2


def test_undo_is_skipped_at_the_baseline_and_never_follows_unknown(home, agent):
    undo = Appender(home / "undone")
    assert not agent.act("Send", lambda: None, expect=SENT, undo=undo).undone
    assert (
        agent.act("Send", writes(home / "outbox", "x"), expect=SENT, undo=undo, at_most_once=True).status == "unknown"
    )
    assert undo.calls == 0


@pytest.mark.parametrize("repeatable", [False, True])
def test_a_test_that_was_rewritten_to_pass_is_refuted_each_time(home, agent, repeatable):
    (home / "test.sh").write_text("exit 1")
    expect = [Command("sh test.sh", pins=["test.sh"])]
    for _ in range(2):
        action = agent.act("Fix", writes(home / "test.sh", "exit 0"), expect=expect, key="k", repeatable=repeatable)
        assert verdict(action) == ("refuted", "criterion_changed") and "test.sh" in action.message
    agent.repin(action.id)
    assert agent.act("Fix", "true", expect=expect, key="k", repeatable=repeatable)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("rm tests/unit/test_a.py", "criterion_changed"),
        ("touch tests/conftest.py", "criterion_changed"),
        ("touch tests/unit/test_new.py", "already_held"),
        ("mkdir tests/__pycache__ && touch tests/__pycache__/a.pyc", "already_held"),
        ("touch other.py", "already_held"),
    ],
)
@pytest.mark.parametrize("glob", ["tests", "tests/**", "tests/**/*.py", "./*/**/*.py"])
@pytest.mark.posix
def test_what_breaks_a_pin(home, agent, glob, command, reason):
    (home / "tests" / "unit").mkdir(parents=True)
    (home / "tests" / "unit" / "test_a.py").touch()
    assert agent.act("Work", command, expect=[Command("true", pins=glob, allow_new="**/test_*.py")]).reason == reason


def adds(path, amount):
    def add():
        total = float(path.read_text()) if path.exists() else 0
        time.sleep(0.002)
        path.write_text(repr(total + amount))

    return add


def test_changes_by_actions_on_one_probe_take_turns(home, agent):
    def deposit(_):
        return agent.act("Deposit", adds(home / "total", 0.1), expect=[File("total", changes_by=0.1)])

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(deposit, range(24)))
    assert float((home / "total").read_text()) == pytest.approx(2.4)


def test_a_retry_does_not_take_another_actions_change_for_its_own(home, agent):
    expect = [File("total", changes_by=5)]
    assert not agent.act("First", fail, expect=expect, key="first")
    assert agent.act("Second", adds(home / "total", 5), expect=expect, key="second")
    retried = agent.act("First", adds(home / "total", 5), expect=expect, key="first")
    assert (retried.status, retried.attempts, (home / "total").read_text()) == ("verified", 2, "10.0")


def test_an_open_intent_keeps_its_turn(home, agent):
    expect = [File("total", changes_by=1)]
    intended = agent.intend("Elsewhere", expect=expect)
    assert verdict(agent.act("Here", adds(home / "total", 1), expect=expect, wait=0.05)) == ("blocked", "busy")
    assert not agent.settle(intended.id)


def test_an_intent_stays_running_until_it_is_settled(agent, send):
    action = agent.intend("Send", expect=SENT, key="k")
    agent.wake()
    assert [one.status for one in agent.actions()] == ["running"] and not action.replayed
    assert agent.intend("Send", expect=SENT, key="k").replayed
    assert agent.act("Send", send, expect=SENT, key="k", wait=0.05).status == "running" and send.calls == 0
    send()
    settled = agent.settle(action.id, {"id": 1})
    assert (settled.status, settled.result) == ("verified", {"id": 1})
    assert agent.settle(action.id).replayed


def test_an_intent_past_its_deadline_is_settled_by_its_checks(agent, send):
    action = agent.intend("Send", expect=SENT, deadline=0)
    assert [verdict(one) for one in agent.actions()] == [("refuted", "unchanged")]
    send()
    assert verdict(agent.settle(action.id)) == ("verified", "late")


def test_a_second_caller_waits_for_a_live_owner_and_never_recovers_it(agent, send):
    started, go_on = threading.Event(), threading.Event()

    def slowly():
        started.set()
        go_on.wait(20)
        send()

    with ThreadPoolExecutor() as pool:
        pool.submit(agent.act, "Send", slowly, expect=SENT, key="k")
        started.wait(20)
        assert agent.act("Send", send, expect=SENT, key="k", wait=0.05).status == "running"
        assert [one.status for one in agent.actions()] == ["running"]
        waiter = pool.submit(agent.act, "Send", send, expect=SENT, key="k")
        go_on.set()
        assert waiter.result().replayed and waiter.result() and send.calls == 1


def test_an_interrupt_reaches_the_caller_and_the_action_is_recovered(agent, send):
    def interrupted():
        send()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        agent.act("Send", interrupted, expect=SENT)
    assert [verdict(one) for one in agent.actions()] == [("verified", "recovered")]


def test_a_wrapped_tool_gives_its_own_value_or_raises(home, agent):
    @agent.tool(expect=lambda name, text: [File(name, equals=text)], key=lambda name, text: name)
    def write(name, text):
        """Writes."""
        assert perdure.current_action().key == name
        if name == "broken":
            fail()
        Appender(home / name, text)()
        return "42"

    assert [write("a", "x"), write("a", text="x"), write.__doc__] == ["42", "42", "Writes."]
    assert agent.actions()[0].intent == 'write("a", "x")' and perdure.current_action() is None
    with pytest.raises(perdure.Refuted) as caught:
        write("broken", "x")
    assert caught.value.action.status == "refuted" and isinstance(caught.value.__cause__, RuntimeError)
    with pytest.raises(perdure.Unknown):
        agent.tool(fail)()
    with pytest.raises(perdure.Blocked):
        agent.tool(approve=True)(fail)()


def test_any_result_reaches_the_caller_and_none_costs_the_verdict(agent):
    class Odd:
        def __str__(self):
            raise ValueError("no")

    loop = []
    loop.append(loop)
    for number, result in enumerate([Odd(), loop, float("nan"), "\udc80", 10**5000, {"id": 1, "blob": "x" * 2**21}]):
        first = agent.act("Get", lambda result=result: result, expect=[], key=str(number))
        assert first.status == "unchecked" and first.result is result
    assert agent.act("Get", fail, expect=[], key=str(number)).result["id"] == 1


def test_scopes_have_their_own_keys_and_records(agent, send):
    expect = [File("outbox", contains="sent", fact="outbox")]
    alice, bob = agent.scoped("alice"), agent.scoped("bob")
    hers = alice.act("Send to Alice", send, expect=expect, key="k")
    assert not bob.act("Send to Bob", send, expect=expect, key="k").replayed
    assert agent.actions() == agent.recall("Alice") == bob.recall("Alice") == [] and agent.get("outbox") is None
    assert "Alice" not in bob.wake().text + agent.wake().text + str(bob.log())
    with pytest.raises(perdure.NotFound):
        bob.why(hers.id)
    agent.act("Shared", lambda: None, expect=[])
    assert [(one.intent, one.scope) for one in alice.actions()] == [("Send to Alice", "alice"), ("Shared", None)]


def test_a_fact_stays_with_its_probe_unless_it_is_rebound(home, agent):
    agent.act("Set", writes(home / "a", "1"), expect=[File("a", fact="k")])
    with pytest.raises(perdure.KeyConflict, match="bound to the probe `file a`"):
        agent.act("Set", writes(home / "b", "2"), expect=[File("b", fact="k")])
    assert not (home / "b").exists()
    agent.act("Set", writes(home / "b", "2"), expect=[File("b", fact="k")], rebind=True)
    assert (agent.get("k").value, agent.get("k").changed_from) == ("2", "1")


def test_a_refuted_action_that_moved_a_fact_casts_doubt_and_blocks_what_rests_on_it(home, agent, send):
    agent.act("Set", writes(home / "a", "1"), expect=[File("a", fact="k")])
    fact = agent.get("k")
    agent.act("Set", writes(home / "a", "junk"), expect=[File("a", equals=2, fact="k")])
    assert agent.get("k").doubt
    assert verdict(agent.act("Send", send, expect=SENT, key="s", because=[fact.id])) == ("blocked", "premise")
    (home / "a").write_text("1")
    agent.wake()
    assert agent.act("Send", send, expect=SENT, key="s", because=[fact.id])


@pytest.mark.posix
def test_no_part_of_a_credential_is_stored_and_a_commit_hash_is(home, agent):
    output = "api_key: ab12.cd34.ef56gh78ij90 at 9fceb02d0ae598e95dc970b74767f19372d61af8"
    (home / "said").write_text(output)
    (home / ".env").write_text("API_KEY=ab12.cd34.ef56gh78ij90")
    expect = [File("said", fact="said"), File(".env", at="API_KEY", fact="k")]

    def raises():
        raise ValueError(output)

    for tool in (lambda: output, lambda: {"api_key": "ab12.cd34.ef56gh78ij90"}, raises, f"echo {output}; cat said >&2"):
        action = agent.act(output, tool, expect=expect)
        assert "ef56" + "gh78" not in repr(action)
    stored = store_bytes(agent.store)
    assert b"9fceb02d0ae598e95dc970b74767f19372d61af8" in stored
    assert not any(part in stored for part in (b"ab12.", b".cd34", b"ef56gh78ij90"))


@pytest.mark.parametrize(
    "options",
    [
        {"intent": " "},
        {"intent": "x" * 5000},
        {"run": 5},
        {"run": []},
        {"key": ""},
        {"expect": [File("f")] * 101},
        {"expect": [], "ensure": True},
        {"repeatable": True, "at_most_once": True},
        {"because": ["nothing"]},
        {"wait": -1},
    ],
)
def test_a_bad_request_changes_nothing(agent, send, options):
    with pytest.raises(perdure.BadInput):
        agent.act(**{"intent": "Send", "run": send, "expect": SENT} | options)
    assert agent.actions() == [] and send.calls == 0


def test_an_agents_authority_stops_at_the_operators_calls(agent, send):
    blocked = agent.act("Send", send, expect=SENT, approve=True)
    with perdure.open(agent.name, store=agent.store, role="agent") as limited:
        for call in (
            lambda: limited.approve(blocked.id),
            lambda: limited.resolve(blocked.id, True),
            lambda: limited.act("Send", send, expect=SENT, rebind=True),
            lambda: limited.act("Peek", None, expect=[Command("true", variables={"K": {"env": "HOME"}})]),
        ):
            with pytest.raises(perdure.Forbidden):
                call()
        assert limited.act("Send", send, expect=SENT)


def test_a_wrapped_tools_undo_runs_only_after_a_refutation(home, agent):
    @agent.tool(expect=lambda name, _: [File(name, equals="good")], undo=lambda name, _: (home / name).unlink())
    def create(name, text):
        (home / name).write_text(text)

    create("a", "good")
    with pytest.raises(perdure.Refuted):
        create("b", "bad")
    assert [(home / name).exists() for name in "ab"] == [True, False]


def test_what_cannot_be_a_tool_is_refused_where_it_is_decorated(agent):
    def generator():
        yield

    with pytest.raises(perdure.BadInput, match="generator"):
        agent.tool(generator)
    with pytest.raises(perdure.BadInput, match="did you mean `expect`"):
        agent.tool(expct=[])(fail)


def test_a_skipped_undo_does_not_free_a_key_whose_effect_may_yet_land(agent, send):
    agent.act("Send", lambda: None, expect=SENT, key="k", undo=fail)
    pay = agent.act("Pay", lambda: None, expect=[File("paid")], key="p", at_most_once=True)
    agent.undo(pay.id, fail)
    send()
    assert verdict(agent.act("Send", send, expect=SENT, key="k")) == ("verified", "late") and send.calls == 1
    assert agent.act("Pay", fail, expect=[File("paid")], key="p").attempts == 1


@pytest.mark.posix
def test_undo_runs_for_a_counter_for_raw_bytes_and_for_what_only_the_result_locates(home, agent):
    counted = agent.act("Add", adds(home / "n", 1), expect=[File("n", changes_by=1)])
    assert agent.undo(counted.id, "rm n").attempts == 1
    (home / "f").write_bytes(b"a\r\n")
    converted = agent.act("Convert", "echo a > f", expect=[File("f", sha256=hashlib.sha256(b"a\n").hexdigest())])
    assert agent.undo(converted.id, r"printf 'a\r\n' > f").attempts == 1
    ordered = agent.act("Order", "touch 7; echo 7", expect=[File("f"), File("{result.stdout}")])
    assert agent.undo(ordered.id, "rm 7").attempts == 1


@pytest.mark.posix
def test_a_change_by_a_refuted_action_is_neither_stolen_nor_repeated(home, agent):
    def add(key, run):
        return agent.act("Add", run, expect=[File("n", changes_by=1), File(key)], key=key)

    (home / "idle").touch()
    add("idle", lambda: None)
    first, _ = add("a", adds(home / "n", 1)), add("b", adds(home / "n", 1))
    agent.resolve(first.id, True)
    assert add("b", adds(home / "n", 1)).replayed
    assert add("idle", adds(home / "n", 1)).attempts == 2 and (home / "n").read_text() == "3.0"
    assert agent.act("Remove", "rm n", expect=[File("n", changes_by=-3)]).status == "unknown"


def test_a_tool_gets_its_key_as_given_and_an_approval_sees_inside_objects(agent):
    key = "reset-password:user41"
    assert agent.act("Reset", lambda: perdure.current_action().key == key, expect=[], key=key).result

    class Order:
        def __init__(self, amount):
            self.amount = amount

    pay = agent.tool(approve=True, intent="Pay")(lambda order: order.amount)
    with pytest.raises(perdure.Blocked) as asked:
        pay(Order(5))
    assert '"amount":5' in agent.approve(asked.value.action).command
    with pytest.raises(perdure.Blocked):
        pay(Order(5000))
    assert pay(Order(5)) == 5


def test_a_key_does_not_replay_in_another_workspace(home, agent, send):
    agent.act("Send", send, expect=SENT, key="k")
    (home / "other").mkdir()
    with (
        perdure.open(agent.name, store=agent.store, workspace=home / "other") as other,
        pytest.raises(perdure.KeyConflict),
    ):
        other.act("Send", send, expect=SENT, key="k")


def test_nothing_is_attempted_under_a_pin_that_is_already_broken(home, agent, send):
    (home / "test.sh").write_text("test -e outbox")

    def call():
        return agent.act("Send", send, expect=[Command("sh test.sh", pins="test.sh")], key="k", approve=True)

    agent.approve(call().id)
    (home / "test.sh").write_text("test -s outbox")
    assert verdict(call()) == ("refuted", "criterion_changed") and send.calls == 0
    agent.repin(call().id)
    assert call() and send.calls == 1


def test_a_report_after_the_deadline_is_kept(agent):
    action = agent.intend("Mail", expect=[], deadline=0)
    assert agent.actions()[0].status == "unknown"
    assert (agent.settle(action.id, {"id": 7}).status, agent.actions()[0].result) == ("unchecked", {"id": 7})


def test_a_credential_that_a_check_names_is_masked_in_the_tools_output(agent, monkeypatch):
    monkeypatch.setenv("PAY", "open-sesame")
    agent.act("Pay", "echo $PAY", expect=[Command("true", variables={"K": {"env": "PAY"}})])
    assert b"open-sesame" not in store_bytes(agent.store)


def test_a_lost_result_can_be_brought_later_and_the_checks_still_decide(home, agent, send):
    def refund():
        send()
        (home / "re_1").write_text("paid")
        raise TimeoutError("the reply was lost")

    def call():
        return agent.act("Refund", refund, expect=File("{result.id}", equals="paid"), key="k")

    lost = call()
    assert verdict(lost) == ("unknown", "unreadable")
    with pytest.raises(perdure.Forbidden):
        agent.restricted().settle(lost, {"id": "re_1"})
    with pytest.raises(perdure.WrongState, match="lost result"):
        agent.settle(lost)
    assert agent.settle(lost, {"id": "re_2"}).status == call().status == "refuted"
    assert verdict(agent.settle(lost, {"id": "re_1"})) == ("verified", "late")
    assert (call().result, call().error, send.calls) == ({"id": "re_1"}, None, 1)
    with pytest.raises(perdure.WrongState):
        agent.settle(agent.act("Mail", fail, expect=[]), {"id": "re_1"})


def test_the_operator_finds_what_waits_in_any_scope(home, agent, cli):
    agent.act("Own", fail, expect=[])
    agent.scoped("alice").act("Done", bool, expect=[])
    agent.scoped("bob").intend("Overdue", expect=[], deadline=0)
    agent.scoped("carol").remember("From a page", source="external")
    named = ("--agent", agent.name)

    assert cli("status", *named, "--json").json["scopes_in_need"] == ["carol", "bob"]
    assert "carol, bob" in cli("status", *named).out
    assert cli("status", *named, "--json", env={"PERDURE_ROLE": "agent"}).json["scopes_in_need"] == []
    unknown = agent.actions("unknown", all_scopes=True)
    assert [(one.scope, one.intent) for one in unknown] == [(None, "Own"), ("bob", "Overdue")]
    assert [one["scope"] for one in cli("actions", *named, "--all-scopes", "--json").json] == [None, "alice", "bob"]
    assert "--scope bob" in cli("resolve", unknown[1].id, "--happened").err
    for narrower in (agent.restricted(), agent.scoped("alice")):
        with pytest.raises(perdure.Forbidden):
            narrower.actions(all_scopes=True)


@pytest.mark.parametrize("scope", [None, "alice"])
def test_an_action_that_ends_while_status_is_read_is_not_called_interrupted(agent, monkeypatch, scope):
    started, go_on, store = threading.Event(), threading.Event(), type(agent._ctx.store)
    is_leased = store.is_leased

    def after_its_verdict(self, name):
        go_on.set()
        attempt.result()
        return is_leased(self, name)

    with ThreadPoolExecutor() as pool, perdure.open(agent.name, store=agent.store) as owner:
        acting = owner.scoped(scope) if scope else owner
        attempt = pool.submit(acting.act, "Work", lambda: started.set() or go_on.wait(30), expect=[])
        started.wait(30)
        monkeypatch.setattr(store, "is_leased", after_its_verdict)
        seen = overview(agent._ctx, 0)
    assert go_on.is_set() and seen.interrupted == seen.scopes_in_need == []


def test_no_undo_follows_what_was_never_attempted(home, agent, send):
    def decline():
        raise perdure.NotAttempted

    assert agent.act("Charge", decline, expect=[], undo=send).status == "refuted"
    pinned = {"expect": [Command("true", pins="test")], "key": "k", "undo": send}
    agent.approve(agent.act("Publish", fail, approve=True, **pinned))
    (home / "test").touch()
    assert verdict(agent.act("Publish", fail, **pinned)) == ("refuted", "criterion_changed")
    assert not (home / "outbox").exists()


def test_a_refuted_call_does_not_undo_another_callers_later_attempt(home, agent, send, monkeypatch):
    def overtaken(ctx, request):
        monkeypatch.undo()
        refuted = yield from lifecycle.steps(ctx, request)
        assert agent.act("Send", send, expect=SENT, key="k")
        return refuted

    monkeypatch.setattr(lifecycle, "steps", overtaken)
    assert not agent.act("Send", fail, expect=SENT, key="k", undo=(home / "outbox").unlink).undone
    assert (home / "outbox").exists()


def test_nobody_takes_the_key_of_an_undo(agent, send):
    sent = agent.act("Send", send, expect=SENT)
    with pytest.raises(perdure.BadInput, match="undo"):
        agent.restricted().act("Nothing", lambda: None, expect=[], key=f"undo:{sent.id}:1")


def test_a_broken_pin_runs_no_check_that_waits_for_approval(home, agent, site):
    model = agent.restricted()
    waiting = {"expect": [Command("true", pins="test"), Http(site.url)], "key": "k", "approve": True}
    assert model.act("Publish", fail, **waiting).status == "blocked"
    (home / "test").touch()
    assert verdict(model.act("Publish", fail, **waiting)) == ("refuted", "criterion_changed")
    assert not site.requests


def test_a_key_that_a_policy_first_refused_still_gets_its_pins(home, agent):
    pinned = {"expect": [Command("true", pins="test")], "key": "k"}
    refused = Request(intent="Fix", tool=None, checks=pinned["expect"], key="k", refused="no")
    assert lifecycle.act(agent._ctx, refused).status == "blocked"
    assert verdict(agent.act("Fix", (home / "test").touch, **pinned)) == ("refuted", "criterion_changed")


def test_an_approval_with_no_duration_is_an_error_and_not_a_denial(agent, send):
    waiting = agent.act("Send", send, expect=SENT, approve=True)
    with pytest.raises(perdure.BadInput, match="expires_in"):
        agent.approve(waiting, expires_in=None)
    assert agent.actions()[0].reason == "approval"
