"""`agent.tools`: what a pairing shows, what proves it, and what a proven one may conclude."""

import asyncio
import inspect
import json
import sqlite3
import time
from dataclasses import dataclass

import pytest
from office import READS, WRITES, Office

import perdure
from perdure import checks

from support import ROOT, python, store_bytes


class Tools:
    def __init__(self, agent, office, **options):
        self.agent = agent
        vars(self).update(zip(READS + WRITES, agent.tools(office.tools, **{"in_flight": 0.1} | options), strict=True))

    @property
    def last(self):
        action = max(self.agent.actions(), key=lambda one: one.updated_at)
        return action.status, action.reason

    def prove(self, name):
        for number in range(3):
            self.call(name, number)
            assert self.last == ("verified", None)

    def call(self, name, number):
        arguments = {
            "cancel_order": (f"o{number}", f"reason {number}"),
            "set_cabin": (f"o{number}", "economy"),
            "ship": (f"o{number}",),
            "top_up": ("ana", 5 + number),
            "create_ticket": (f"Ticket {number}",),
        }
        return getattr(self, name)(*arguments[name])


@pytest.fixture
def office(home):
    return Office(home)


@pytest.fixture
def tools(agent, office):
    return Tools(agent, office)


SEEN = ["cancel_order", "set_cabin", "ship", "top_up", "create_ticket"]


def test_reads_come_back_as_they_are_and_writes_keep_their_signatures(agent, office):
    given = office.tools
    wrapped = agent.tools(given)
    assert [new is old for new, old in zip(wrapped, given, strict=True)] == [True] * 4 + [False] * 7
    assert [(one.__name__, inspect.signature(one), one.__doc__) for one in wrapped] == [
        (one.__name__, inspect.signature(one), one.__doc__) for one in given
    ]
    with pytest.raises(TypeError):
        wrapped[4]("o1")
    assert agent.actions() == []


@pytest.mark.parametrize("name", SEEN)
@pytest.mark.parametrize("clock", [None, "fine"])
def test_a_silent_failure_is_unchecked_until_the_pairing_is_proven_and_then_refuted(tools, office, name, clock):
    office.set(clock=clock, fault="noop")
    tools.call(name, 8)
    assert tools.last == ("unchecked", "unseen")
    tools.prove(name)
    office.fault("noop")
    with pytest.raises(perdure.Refuted, match="nothing changed"):
        tools.call(name, 9)
    tools.call(name, 9)
    assert tools.last == ("verified", None)
    assert office.effects == [name] * 4


@pytest.mark.parametrize("name", SEEN)
def test_a_call_that_was_cut_off_is_made_again_only_if_it_left_nothing(tools, office, name):
    tools.prove(name)
    office.fault("timeout_after")
    tools.call(name, 8)
    assert tools.last == ("verified", "recovered")
    office.fault("timeout_before")
    with pytest.raises(perdure.Refuted):
        tools.call(name, 9)
    tools.call(name, 9)
    assert office.effects == [name] * 5


@pytest.mark.parametrize("name", SEEN)
def test_with_no_proof_a_call_that_was_cut_off_is_never_repeated(tools, office, name):
    office.fault("timeout_before")
    for _ in range(2):
        with pytest.raises(perdure.Unknown):
            tools.call(name, 1)
    assert office.effects == []


@pytest.mark.parametrize("name", ["cancel_order", "set_cabin", "top_up", "create_ticket"])
def test_a_change_that_carries_the_writes_own_values_needs_no_proof(tools, office, name):
    office.fault("timeout_after")
    tools.call(name, 1)
    assert (tools.last, office.effects) == (("verified", "recovered"), [name])


@pytest.mark.parametrize("name", ["cancel_order", "set_cabin", "ship", "create_ticket"])
def test_another_writers_change_is_not_taken_for_the_effect(tools, office, name):
    tools.prove(name)
    office.fault("noop_beside_another")
    with pytest.raises(perdure.Refuted):
        tools.call(name, 9)


@pytest.mark.parametrize("is_proven", [False, True])
def test_an_outside_change_while_a_call_was_cut_off_proves_nothing(agent, office, is_proven):
    def ship(order_id: str):
        if order_id == "o9":
            office.edit("o9", status="lost")
            raise TimeoutError
        return office.ship(order_id)

    _, shipping = agent.tools([office.get_order, ship], in_flight=0)
    for number in range(3 * is_proven):
        shipping(f"o{number}")
    with pytest.raises(perdure.Unknown):
        shipping("o9")


def test_a_pairing_that_cannot_see_its_effect_never_refutes_or_repeats(tools, office):
    office.set(clock="fine")
    for number in range(5):
        assert tools.send_mail("ana", f"Hello {number}") == "sent"
        assert tools.last == ("unchecked", "unseen")
    office.fault("timeout_after")
    for _ in range(2):
        with pytest.raises(perdure.Unknown):
            tools.send_mail("ana", "Goodbye")
    assert office.effects == ["send_mail"] * 6


def test_a_clock_that_counts_in_seconds_is_no_change(agent, office):
    office.set(clock="seconds")

    def ship(order_id: str):
        if order_id == "o9":
            began = int(time.time())
            while int(time.time()) == began:
                time.sleep(0.01)
            return "done"
        return office.ship(order_id)

    _, shipping = agent.tools([office.get_order, ship], in_flight=0)
    for number in range(3):
        shipping(f"o{number}")
    with pytest.raises(perdure.Refuted, match="nothing changed"):
        shipping("o9")
    assert agent.recheck() == []


def test_an_identical_call_after_a_result_is_a_new_action(tools, office):
    assert [tools.top_up("ana", 5) for _ in range(2)] == [105, 110]
    tools.create_ticket("Printer"), tools.create_ticket("Printer")
    assert [action.status for action in tools.agent.actions()] == ["verified"] * 4


def test_what_was_so_already_is_verified_only_for_a_write_that_sets(tools, office):
    tools.prove("set_cabin"), tools.prove("create_ticket")
    tools.set_cabin("o1", "economy")
    assert tools.last == ("verified", "already_held")
    office.fault("noop")
    with pytest.raises(perdure.Refuted):
        tools.create_ticket("Ticket 1")


def test_a_value_other_than_the_one_asked_for_is_named_and_remembered_as_seen(agent, tools, office):
    office.fault("wrong")
    assert tools.set_cabin("o1", "economy") == "done"
    (action,) = agent.actions()
    assert (action.status, action.differs) == ("verified", ["cabin"])
    assert "cabin: asked economy, the record shows business" in action.message
    assert agent.get("office.get_order(order_id=o1)").value["cabin"] == "business"


def test_a_tools_own_error_reaches_its_caller_and_teaches_nothing(tools, office):
    for number in range(3):
        office.fault("refuse")
        with pytest.raises(ValueError, match="cannot be cancelled"):
            tools.call("cancel_order", number)
        assert tools.last == ("unchecked", "error")
        office.fault("refuse_in_words")
        assert tools.call("cancel_order", number) == "Error: the office is closed"
        tools.call("cancel_order", number)
    office.fault("refuse")
    with pytest.raises(ValueError, match="cannot be cancelled"):
        tools.call("cancel_order", 9)
    assert tools.last == ("refuted", "unchanged")


def test_an_error_after_the_effect_gives_the_caller_what_the_read_shows(tools, office):
    office.fault("fail_after")
    assert tools.create_ticket("Printer") == {"id": 1, "title": "Printer", "priority": "high"}


def test_an_effect_that_lands_unseen_costs_the_pairing_its_proof(tools, office):
    tools.prove("top_up")
    office.fault("late")
    with pytest.raises(perdure.Refuted):
        tools.top_up("ana", 50)
    office.land()
    tools.top_up("ana", 50)
    assert (tools.last, len(office.effects)) == (("verified", "late"), 4)
    office.fault("noop")
    tools.top_up("ana", 60)
    assert tools.last == ("unchecked", "unseen")


def test_a_wake_finds_an_effect_that_a_lagging_read_had_refuted(agent, tools, office):
    tools.prove("top_up")
    office.fault("late")
    with pytest.raises(perdure.Refuted):
        tools.top_up("ana", 50)
    office.land()
    assert "refuted" not in agent.wake().text
    assert tools.last == ("verified", "late")


def test_a_retry_gives_a_lagging_read_its_time(agent, office):
    lagging = []

    def get_user(user_id: str):
        if lagging and lagging.pop():
            office.land()
        return office.get_user(user_id)

    _, top_up = agent.tools([get_user, office.top_up], in_flight=30)
    for amount in (1, 2, 3):
        top_up("ana", amount)
    office.fault("late")
    with pytest.raises(perdure.Refuted):
        top_up("ana", 50)
    lagging += [True, False, False]  # the third look from now is the first to show it
    top_up("ana", 50)
    assert (office.load()["users"]["ana"]["balance"], agent.actions()[-1].reason) == (156, "late")


def test_a_field_that_only_shares_an_arguments_name_keeps_no_pairing_from_its_proof(agent, office):
    def print_label(order_id: str, cabin: str):
        return office.ship(order_id)

    _, label = agent.tools([office.get_order, print_label], in_flight=0)
    for number in range(3):
        label(f"o{number}", "cargo")
    office.fault("noop")
    with pytest.raises(perdure.Refuted):
        label("o9", "cargo")


def test_a_listing_that_may_be_one_page_refutes_nothing(agent, office):
    office.set(page=10)
    _, create = agent.tools([office.list_tickets, office.create_ticket], in_flight=0)
    for number in range(12):
        create(f"Ticket {number}")
    assert [action.status for action in agent.actions()] == ["verified"] * 10 + ["unchecked"] * 2


def test_the_record_that_a_result_names_shows_what_a_short_listing_hides(tools, office):
    office.set(page=4)
    for number in range(6):
        tools.call("create_ticket", number)
        assert tools.last == ("verified", None)
    office.fault("timeout_after")
    with pytest.raises(perdure.Unknown):
        tools.call("create_ticket", 7)


def test_a_removal_is_seen_and_its_silent_failure_caught(tools, office):
    for number in range(5):
        tools.call("create_ticket", number)
    for ticket in (1, 2, 3):
        tools.delete_ticket(ticket)
        assert tools.last == ("verified", None)
    office.fault("noop")
    with pytest.raises(perdure.Refuted):
        tools.delete_ticket(4)


def test_a_read_that_is_down_decides_nothing(tools, office):
    tools.prove("ship")
    office.set(down=True, fault="noop")
    tools.ship("o8")
    assert tools.last == ("unchecked", "unseen")
    office.fault("timeout_before")
    with pytest.raises(perdure.Unknown):
        tools.ship("o9")


def test_what_a_write_showed_is_a_fact_that_is_rechecked(agent, tools, office):
    office.set(clock="fine")
    tools.cancel_order("o1", "a mistake")
    assert 'office.get_order(order_id=o1) is {"status": "cancelled"' in agent.wake().text.replace("\\", "")
    assert agent.recheck() == []
    office.edit("o1", status="reopened")
    assert agent.recall("order o1 status", kind="fact", recheck=True)[0].value["status"] == "reopened"


@pytest.mark.parametrize(("fault", "reason"), [("kill_after", "recovered"), ("kill_before", None)])
def test_after_a_kill_the_same_call_has_its_effect_once(home, agent, tools, office, fault, reason):
    tools.prove("create_ticket")
    office.fault(fault)
    code = (
        f"import sys; sys.path.append({str(ROOT / 'tests' / 'helpers')!r}); import office, perdure\n"
        "perdure.open('default').tools(office.Office('.').tools, in_flight=0.1)[8]('Printer')"
    )
    assert python(code, home).code == -9
    assert tools.create_ticket("Printer")["id"] == 4
    assert (tools.last, len(office.effects)) == (("verified", reason), 4)


def test_a_call_that_spells_out_a_default_takes_over_the_one_that_did_not(agent):
    sent = []

    def send_mail(text: str, speed: str = "by air", postage: float = 1.5):
        sent.append(text)
        raise TimeoutError

    (send,) = agent.tools([send_mail], in_flight=0)
    for spelled in ("{}", '{"speed": "by air"}', '{"postage": 1.5}'):
        with pytest.raises(perdure.Unknown):
            send("Hello", **json.loads(spelled))
    assert sent == ["Hello"]
    with pytest.raises(perdure.Unknown):
        send("Hello", speed="by sea")
    assert sent == ["Hello"] * 2


def test_async_tools_run_on_the_callers_loop_and_parallel_calls_are_each_made(agent):
    notes, loops = [], set()

    @dataclass
    class Note:
        id: int
        text: str

    async def list_notes():
        loops.add(asyncio.get_running_loop())
        return notes

    async def add_note(text: str) -> Note:
        notes.append(Note(len(notes), text))
        if text == "cut":
            raise ConnectionResetError
        return notes[-1]

    async def main():
        _, add = agent.tools([list_notes, add_note])
        await asyncio.gather(add("one"), add("two"), add("two"))
        assert await add("cut") == Note(3, "cut")
        assert loops == {asyncio.get_running_loop()}

    asyncio.run(main())
    assert sorted(note.text for note in notes) == ["cut", "one", "two", "two"]


def test_a_connection_and_a_credential_reach_the_read_and_not_the_store(home, agent):
    def get_note(db, api_key: str, note_id: int):
        return db.execute("SELECT text FROM notes WHERE id = ?", (note_id,)).fetchone()

    def save_note(db, api_key: str, note_id: int, text: str):
        db.execute("REPLACE INTO notes VALUES (?, ?)", (note_id, text))

    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY, text)")
    _, save = agent.tools([get_note, save_note])
    save(db, "hunter2-9f8e7d6c", 1, "See https://x.example/?token=9a8b7c6d5e4f3a2b")
    save(db, "hunter2-9f8e7d6c", 2, "long " * 20_000)
    db.close()
    assert [(action.status, action.differs) for action in agent.actions()] == [("verified", [])] * 2
    stored = store_bytes(home / ".perdure")
    assert b"hunter2" not in stored
    assert b"9a8b7c6d5e4f3a2b" not in stored


def test_a_tools_own_checks_win(home, agent, office):
    own = agent.tool(expect=lambda user_id, text: checks.File("outbox"))(office.send_mail)
    assert agent.tools([office.get_user, own])[1] is own


def test_a_plan_can_vouch_for_a_pairing_give_a_key_and_ask_for_approval(agent, office):
    pairing = {"read": "get_order", "args": {"order_id": "{order_id}"}, "proven": True}
    plan = {"ship": {"pairings": [pairing]}, "top_up": {"key": "top-{user_id}"}, "send_mail": {"approve": True}}
    tools = Tools(agent, office, plan={"tools": plan})
    office.fault("noop")
    with pytest.raises(perdure.Refuted):
        tools.ship("o1")
    assert [tools.top_up("ana", 5), tools.top_up("ana", 7)] == [105, 105]
    with pytest.raises(perdure.Blocked) as blocked:
        tools.send_mail("ana", "Hello")
    agent.approve(blocked.value.action)
    tools.send_mail("ana", "Hello")
    assert office.effects == ["top_up", "send_mail"]


@pytest.mark.parametrize(
    ("plan", "error"),
    [
        ({"shipp": {}}, "names the tool `shipp`, and there is none; did you mean `ship`"),
        ({"ship": {"pairings": [{"read": "top_up"}]}}, "`top_up`, which may write"),
        ({"ship": {"pairings": [{"read": "get_order"}]}}, "must give `get_order` its `order_id`"),
        ({"ship": {"key": "{order}"}}, "`ship` has no argument `order`"),
        ({"ship": {"key": "ship-{ order_id }"}}, "has a brace that is not around"),
        ({"ship": {"aprove": True}}, "did you mean `approve`"),
        ({"get_order": {"approve": True}}, "taken for a read"),
    ],
)
def test_a_plan_that_does_not_fit_the_tools_is_refused(agent, office, plan, error):
    with pytest.raises(perdure.BadInput, match=error):
        agent.tools(office.tools, plan={"tools": plan})


@pytest.mark.parametrize("given", [print, [lambda: None], ["get_order"], None])
def test_what_is_no_list_of_named_functions_is_refused(agent, given):
    with pytest.raises(perdure.BadInput):
        agent.tools(given)
