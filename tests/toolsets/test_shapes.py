"""`agent.tools` on toolsets of other shapes than the office: no false verdict, whatever the names and the replies."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from worlds import STYLES, WORLDS, Sweep

import perdure

from support import store_bytes


def last(agent):
    action = max(agent.actions(), key=lambda one: one.updated_at)
    return action.status, action.reason


def tried(agent, write, *args):
    with suppress(perdure.ActionFailed):
        write(*args)
    return last(agent)


@pytest.mark.parametrize(
    ("world", "style"), [*zip(WORLDS, [*STYLES] * 3, strict=False)], ids=lambda one: getattr(one, "__name__", one)
)
@pytest.mark.slow(both_stores=True)
def test_a_seeded_sweep_has_no_false_verdict_and_settles_most_faults(agent, world, style):
    sweep = Sweep(agent, world, style, seed=1).run(20 * len(world.writes.split()))
    assert sweep.wrong == []
    faults = {key: times for key, times in sweep.tally.items() if key[1]}
    assert sum(times for key, times in faults.items() if key[2] in ("verified", "refuted")) >= 0.8 * sum(
        faults.values()
    )


def test_a_list_is_not_held_by_a_text_that_has_its_items_and_more(agent):
    trips = {number: ["TP100"] for number in range(3)} | {3: ["TP100", "TP200"]}

    def get_trip(trip_id: int):
        return "\n".join(f"flight: {one}" for one in trips[trip_id])

    def set_trip(trip_id: int, legs: list):
        if trip_id < 3:
            trips[trip_id] = [one["flight"] for one in legs]

    _, write = agent.tools([get_trip, set_trip], in_flight=0)
    assert [tried(agent, write, number, [{"flight": "TP200"}])[0] for number in range(4)][2:] == [
        "verified",
        "unchecked",
    ]


class Shop:
    """Once it is `broken`, a write does nothing but call that."""

    def __init__(self):
        self.orders = {number: {"stage": "new", "tags": ["ui", "rush"], "paid": 500} for number in range(9)}
        self.notes, self.broken, self.instead = [], None, []

    def get_order(self, order_id: int):
        return self.instead[0] if self.instead else self.orders[order_id]

    def list_notes(self, status: str = "open"):
        return self.instead[0] if self.instead else [one for one in self.notes if one["status"] == status]

    def advance_order(self, order_id: int):
        order = self.orders[order_id]
        return self.broken() if self.broken else order.update(stage={"new": "packed", "packed": "sent"}[order["stage"]])

    def delete_order(self, order_id: int, reason: str):
        return self.broken() if self.broken else bool(self.orders.pop(order_id))

    def remove_tag(self, order_id: int, name: str):
        return self.broken() if self.broken else self.orders[order_id]["tags"].remove(name)

    def update_order(self, order_id: int, fields: dict):
        return self.broken() if self.broken else self.orders[order_id].update(fields)

    def pay_order(self, order_id: int, amount: int):
        order = self.orders[order_id]
        return self.broken() if self.broken else order.update(paid=order["paid"] + amount)

    def add_note(self, title: str, status: str = "open"):
        return self.broken() if self.broken else self.notes.append({"title": title, "status": status})


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def proven(agent, shop):
    def prove(write, *args, in_flight=0):
        wrapped = agent.tools([shop.get_order, shop.list_notes, write], in_flight=in_flight)[-1]
        for number in range(3):
            wrapped(f"Note {number}" if write == shop.add_note else number, *args)
            assert last(agent) == ("verified", None)
        return wrapped

    return prove


def cut_off(*steps):
    def broken():
        for step in steps:
            step()
        raise TimeoutError

    return broken


@pytest.mark.parametrize("then", [str, cut_off()], ids=["returns", "cut off"])
@pytest.mark.parametrize("ends", [(), ("ann",), ("bob",)], ids=str)
def test_half_a_transfer_is_neither_verified_nor_made_again(agent, ends, then):
    balances, faults = {"ann": 100, "bob": 200}, []

    def get_account(account_id: str):
        return {"balance": balances[account_id]}

    def transfer(from_account: str, to_account: str, amount: int):
        for name, change in ((from_account, -amount), (to_account, amount)):
            balances[name] += change * (not faults or name in ends)
        return faults.pop()() if faults else "ok"

    _, write = agent.tools([get_account, transfer], in_flight=0)
    assert [tried(agent, write, "ann", "bob", 5) for _ in range(4)] == [("verified", None)] * 4
    faults.append(then)
    assert tried(agent, write, "ann", "bob", 5)[0] == ("unknown" if ends else "refuted")
    assert tried(agent, write, "ann", "bob", 5)[0] == ("unknown" if ends else "verified")
    made = ends or ("ann", "bob")
    assert balances == {"ann": 80 - 5 * ("ann" in made), "bob": 220 + 5 * ("bob" in made)}


@pytest.mark.parametrize("bob", [None, 777], ids=["unreadable", "changed by another"])
def test_a_transfer_that_was_cut_off_must_show_at_both_ends(agent, bob):
    balances, faults = {"ann": 100, "bob": 200}, []

    def get_account(account_id: str):
        return {"balance": balances[account_id] + 0}

    def transfer(from_account: str, to_account: str, amount: int):
        balances[from_account] -= amount
        balances[to_account] = bob if faults else balances[to_account] + amount
        return faults.pop()() if faults else "ok"

    _, write = agent.tools([get_account, transfer], in_flight=0)
    assert [tried(agent, write, "ann", "bob", 5) for _ in range(3)] == [("verified", None)] * 3
    faults.append(cut_off())
    assert [tried(agent, write, "ann", "bob", 5)[0] for _ in range(2)] == ["unknown"] * 2 and balances["ann"] == 80


@pytest.mark.parametrize("name", ["list_accounts", "get_balances"])
@pytest.mark.parametrize("shape", ["rows", "wide", "table", "lines"])
def test_one_read_of_both_ends_does_not_verify_half_a_transfer(agent, name, shape):
    balances, faults = {"ann": 100, "bob": 200, "cy": 7}, []

    def read():
        rows = [{"id": who, "balance": balance} for who, balance in balances.items()]
        lines = "\n".join(f"{who}: {balance}" for who, balance in balances.items())
        wide = [row | {"available": row["balance"] - 1, "spent": 1000 - row["balance"]} for row in rows]
        return {"rows": rows, "wide": wide, "table": dict(balances), "lines": lines}[shape]

    def transfer(from_account: str, to_account: str, amount: int):
        balances[from_account] -= amount
        if faults:
            faults.pop()()
        balances[to_account] += amount
        return "ok"

    read.__name__ = name
    _, write = agent.tools([read, transfer], in_flight=0)
    assert [tried(agent, write, "ann", "bob", 5)[0] for _ in range(4)] == ["verified"] * 4
    faults.append(cut_off())
    assert [tried(agent, write, "ann", "bob", 5)[0] for _ in range(2)] == ["unknown"] * 2 and balances["ann"] == 75


def test_a_removal_that_did_nothing_is_refuted_though_its_reason_is_not_in_the_record(agent, shop, proven):
    delete = proven(shop.delete_order, "a duplicate")
    shop.broken = str
    assert tried(agent, delete, 5, "a duplicate") == ("refuted", "unchanged")


def test_a_short_value_that_was_to_be_removed_is_seen_to_stay(agent, shop, proven):
    remove = proven(shop.remove_tag, "rush")
    assert tried(agent, remove, 4, "ui") == ("verified", None)
    shop.broken = str
    assert tried(agent, remove, 5, "ui") == ("refuted", "unchanged")
    assert tried(agent, remove, 0, "rush") == ("verified", "already_held")


def test_a_record_that_stands_where_a_write_has_always_left_it_does_not_verify_the_next(agent, shop, proven):
    advance = proven(shop.advance_order)
    shop.broken = str
    assert tried(agent, advance, 0) == ("unchecked", "unseen")


@pytest.mark.parametrize("cleared", [{"paid": None}, {"tags": []}])
def test_a_write_that_also_clears_a_field_is_not_held_by_its_other_values(agent, shop, proven, cleared):
    update = proven(shop.update_order, {"stage": "held"})
    shop.broken = str
    assert tried(agent, update, 0, {"stage": "held", **cleared})[0] != "verified"


def test_a_fall_by_the_same_amount_is_not_taken_for_a_payment(agent, shop, proven):
    pay = proven(shop.pay_order, 20)
    shop.broken = cut_off(lambda: shop.orders[5].update(paid=450))
    assert tried(agent, pay, 5, 50)[0] == "unknown"


OUTAGES = ["Service unavailable, try later", {"message": "Bad credentials"}, "Back soon", None, []]


@pytest.mark.parametrize("reply", OUTAGES)
def test_what_a_read_says_in_place_of_its_record_verifies_nothing(agent, shop, proven, reply):
    advance = proven(shop.advance_order)
    shop.broken = lambda: shop.instead.append(reply)
    assert tried(agent, advance, 5)[0] in ("unknown", "unchecked")


@pytest.mark.parametrize("reply", OUTAGES)
def test_what_a_listing_says_in_place_of_its_rows_frees_no_retry(agent, shop, proven, reply):
    add = proven(shop.add_note)
    shop.broken = cut_off(lambda: shop.instead.append(reply))
    assert tried(agent, add, "Another")[0] == "unknown"


@pytest.mark.parametrize(
    ("error", "is_absent"),
    [
        (LookupError("Couldn't find Order with id=5"), True),
        (LookupError("No order found for 5"), True),
        (ValueError("unknown order: five"), True),
        (KeyError(5), True),
        (KeyError("results"), False),
        (ValueError("No capacity"), False),
        (ValueError("order 404 is locked"), False),
        (ValueError("could not find the credentials"), False),
    ],
)
def test_only_an_error_about_the_record_says_that_it_is_gone(agent, error, is_absent):
    deleted = []

    def get_order(order_id: int):
        if deleted:
            raise error
        return {"stage": "new"}

    def delete_order(order_id: int):
        deleted.append(order_id)

    assert (tried(agent, agent.tools([get_order, delete_order])[1], 5)[0] == "verified") is is_absent


def test_a_listings_default_filter_gives_way_to_the_writes_own_value(agent, shop, proven):
    assert tried(agent, proven(shop.add_note), "Another", "done") == ("verified", None)


def test_a_result_that_says_it_is_queued_has_its_time_to_land(agent, shop, proven):
    add = proven(shop.add_note, in_flight=20)
    landing = threading.Timer(0.7, shop.notes.append, [{"title": "Slow", "status": "open"}])
    shop.broken = lambda: landing.start() or {"status": "queued"}
    assert tried(agent, add, "Slow")[0] == "verified"


def test_another_writer_between_the_first_two_reads_does_not_blind_a_pairing_for_good(agent, shop):
    changes = [7]

    def get_order(order_id: int):
        order = dict(shop.orders[order_id])
        shop.orders[order_id]["paid"] += changes.pop() if changes else 0
        return order

    _, pay = agent.tools([get_order, shop.pay_order], in_flight=0)
    assert [tried(agent, pay, 1, 20)[0] for _ in range(3)] == ["unchecked", "verified", "verified"]


def test_a_clock_in_minutes_and_an_age_are_no_change(agent):
    minutes = [0]

    def get_user(user_id: int):
        moment = datetime.now(UTC) + timedelta(minutes=minutes[0])
        return {"at": f"{moment:%Y-%m-%d %H:%M}", "joined": f"{3 + minutes[0]} minutes ago"}

    def notify_user(user_id: int):
        minutes[0] += 1

    assert tried(agent, agent.tools([get_user, notify_user])[1], 1) == ("unchecked", "unseen")


def test_a_time_that_a_write_moves_refutes_nothing_while_it_is_the_present(agent):
    expiry = dict.fromkeys(range(3), int(time.time()) + 9000) | {3: int(time.time())}

    def get_lease(lease_id: int):
        return {"expires": expiry[lease_id]}

    def extend_lease(lease_id: int):
        expiry[lease_id] += 3600

    _, extend = agent.tools([get_lease, extend_lease], in_flight=0)
    assert [tried(agent, extend, number)[0] for number in range(4)] == ["verified"] * 3 + ["unchecked"]


def test_a_new_version_alone_verifies_nothing(agent, shop, proven):
    for order in shop.orders.values():
        order["version"] = 1

    def advance_order(order_id: int):
        shop.orders[order_id]["version"] += 1
        shop.advance_order(order_id)

    advance = proven(advance_order)
    shop.broken = str
    assert tried(agent, advance, 5)[0] != "verified"


def test_cells_that_are_written_again_are_neither_different_nor_refuted(agent):
    cells = {}

    def read_range(sheet: str):
        return {"last": max(cells, default=None), "values": [*cells.values()]}

    def write_range(sheet: str, at: str, row: list):
        cells[at.lower() + ":"] = row

    _, write = agent.tools([read_range, write_range], in_flight=0)
    for number in (0, 1, 2, 0):
        write("Plan", f"A{number}", [f"item {number}", number])
    assert [(one.status, *one.differs) for one in agent.actions()] == [("verified",)] * 3 + [("unchecked",)]


def test_a_listing_may_yield_its_rows(agent, shop):
    def list_notes():
        yield from shop.notes

    assert tried(agent, agent.tools([list_notes, shop.add_note])[1], "First") == ("verified", None)


def test_the_value_of_a_tool_about_secrets_is_verified_and_not_stored(home, agent):
    vault = {}

    def get_secret(name: str):
        return vault[name]

    def set_secret(name: str, value: str):
        vault[name] = value

    assert tried(agent, agent.tools([get_secret, set_secret])[1], "db", "correct horse") == ("verified", None)
    agent.recheck()
    assert b"correct horse" not in store_bytes(home / ".perdure")
