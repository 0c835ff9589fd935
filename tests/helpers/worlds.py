"""Small toolsets of many shapes, and a seeded sweep that calls them under faults and knows what really happened.

A world keeps all that it has in `s`. Its `calls` are writes that a user might make next. A style is how reads
answer.
"""

import copy
import functools
import itertools
import json
import random
import time
import uuid
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import formatdate

import perdure
from perdure.actions import views
from perdure.store.tables import actions

WORDS = [
    "amber",
    "birch",
    "cedar",
    "delta",
    "ember",
    "fjord",
    "grove",
    "heron",
    "inlet",
    "jade",
    "kelp",
    "lotus",
    "maple",
    "north",
    "olive",
    "pearl",
]
PEOPLE = ["ana", "bob", "cy", "dee", "eli"]


class Missing(Exception):
    pass


class World:
    def __init__(self, rng):
        self.rng, self.s = rng, {"made": 0}
        self.start()

    def _find(self, table, key):
        if key not in self.s[table]:
            raise Missing(key)
        return self.s[table][key]

    def _next(self):
        self.s["made"] += 1
        return self.s["made"]

    def _text(self, size=3):
        return " ".join(self.rng.sample(WORDS, size))

    def _any(self, table):
        return self.rng.choice([*self.s[table]] or [99])


class Bank(World):
    reads = "getAccount listTransactions"
    writes = "transferFunds deposit freezeAccount unfreezeAccount setDailyLimit"

    def start(self):
        self.s["accounts"] = {
            f"AC-{n}": {"balance": 9000.5, "frozen": False, "dailyLimit": 500} for n in range(101, 105)
        }
        self.s["ledger"] = []

    def getAccount(self, accountId):
        return {"accountId": accountId, **self._find("accounts", accountId)}

    def listTransactions(self, accountId):
        return [one for one in self.s["ledger"] if accountId in (one["from"], one["to"])]

    def transferFunds(self, fromAccountId, toAccountId, amount):
        self.s["accounts"][fromAccountId]["balance"] -= amount
        return self.deposit(toAccountId, amount, fromAccountId)

    def deposit(self, accountId, amount, _source="cash"):
        self.s["accounts"][accountId]["balance"] += amount
        self.s["ledger"].append({"id": self._next(), "from": _source, "to": accountId, "amount": amount})
        return {"transactionId": self.s["made"]}

    def freezeAccount(self, accountId):
        self.s["accounts"][accountId]["frozen"] = True

    def unfreezeAccount(self, accountId):
        self.s["accounts"][accountId]["frozen"] = False

    def setDailyLimit(self, accountId, limit):
        self.s["accounts"][accountId]["dailyLimit"] = limit

    def calls(self):
        one, other = self.rng.sample([*self.s["accounts"]], 2)
        amount = self.rng.choice([1, 5, 20, 20, 99.95, 250])
        yield "transferFunds", one, other, amount
        yield "deposit", one, amount
        yield "freezeAccount", one
        yield "unfreezeAccount", one
        yield "setDailyLimit", one, self.rng.choice([0, 100, 500, 2000])


class KeyValue(World):
    reads = "kv_get kv_list_keys"
    writes = "kv_set kv_delete kv_incr"

    def start(self):
        self.s["data"] = {"hits": 0, "visits": 7}

    def kv_get(self, key):
        return self._find("data", key)

    def kv_list_keys(self):
        return sorted(self.s["data"])

    def kv_set(self, key, value):
        self.s["data"][key] = value
        return "OK"

    def kv_delete(self, key):
        return int(self.s["data"].pop(key, None) is not None)

    def kv_incr(self, key):
        self.s["data"][key] += 1
        return self.s["data"][key]

    def calls(self):
        key = self.rng.choice(["a", "user:1", "user:10", "theme"])
        yield "kv_set", key, self.rng.choice(["on", "off", "1", "10", "Dark", "dark", "dark blue", self._text()])
        yield "kv_delete", key
        yield "kv_incr", self.rng.choice(["hits", "visits"])


class Todo(World):
    reads = "list_todos"
    writes = "add_todo complete_todo reopen_todo toggle_todo rename_todo delete_todo"

    def start(self):
        self.s["todos"] = {}
        for _ in range(4):
            self.add_todo(self._text())

    def list_todos(self):
        return [*self.s["todos"].values()]

    def add_todo(self, text, priority=2):
        number = self._next()
        self.s["todos"][number] = {"id": number, "text": text, "done": False, "priority": priority}
        return f"Added todo #{number}"

    def complete_todo(self, id):
        self._find("todos", id)["done"] = True

    def reopen_todo(self, id):
        self._find("todos", id)["done"] = False

    def toggle_todo(self, id):
        self._find("todos", id)["done"] ^= True

    def rename_todo(self, id, text):
        self._find("todos", id)["text"] = text

    def delete_todo(self, id):
        self._find("todos", id), self.s["todos"].pop(id)

    def calls(self):
        yield "add_todo", self.rng.choice(["buy milk", self._text()]), self.rng.randint(1, 3)
        for name in ("complete_todo", "reopen_todo", "toggle_todo", "delete_todo"):
            yield name, self._any("todos")
        yield "rename_todo", self._any("todos"), self._text()


class Tracker(World):
    reads = "get_issue list_issues list_issue_comments"
    writes = "create_issue update_issue close_issue add_issue_comment add_labels remove_label"

    def start(self):
        self.s |= {"issues": {}, "comments": []}
        for _ in range(4):
            self.create_issue("web", self._text(), "")

    def get_issue(self, repo, issue_number):
        return self._find("issues", issue_number)

    def list_issues(self, repo, state="open"):
        return [one for one in self.s["issues"].values() if state in ("all", one["state"])]

    def list_issue_comments(self, repo, issue_number):
        return [one for one in self.s["comments"] if one["issue"] == issue_number]

    def _edit(self, number, **fields):
        issue = self._find("issues", number)
        issue |= fields | {"version": issue["version"] + any(issue[name] != one for name, one in fields.items())}
        return {"number": number}

    def create_issue(self, repo, title, body):
        issue = {"number": self._next(), "title": title, "body": body, "state": "open", "labels": [], "comments": 0}
        self.s["issues"][issue["number"]] = issue | {"version": 1}
        return {"number": issue["number"]}

    def update_issue(self, repo, issue_number, title=None, state=None):
        return self._edit(issue_number, **{"title": title} if title else {"state": state})

    def close_issue(self, repo, issue_number):
        return self._edit(issue_number, state="closed")

    def add_issue_comment(self, repo, issue_number, body):
        self.s["comments"].append({"id": 5000 + len(self.s["comments"]), "issue": issue_number, "body": body})
        self._edit(issue_number, comments=self.s["issues"][issue_number]["comments"] + 1)
        return {"id": self.s["comments"][-1]["id"]}

    def add_labels(self, repo, issue_number, labels):
        return self._edit(issue_number, labels=sorted({*self.s["issues"][issue_number]["labels"], *labels}))

    def remove_label(self, repo, issue_number, name):
        return self._edit(issue_number, labels=sorted({*self.s["issues"][issue_number]["labels"]} - {name}))

    def calls(self):
        at, labels = ("web", self._any("issues")), ["bug", "docs", "ui", "good first issue"]
        yield "create_issue", "web", self._text(), self._text(6)
        yield "update_issue", *at, *self.rng.choice([(self._text(),), (None, "open"), (None, "closed")])
        yield "close_issue", *at
        yield "add_issue_comment", *at, self.rng.choice(["+1", "LGTM", self._text(5)])
        yield "add_labels", *at, self.rng.sample(labels, self.rng.randint(1, 2))
        yield "remove_label", *at, self.rng.choice(self.s["issues"][at[1]]["labels"] or labels)


class Chat(World):
    reads = "slack_get_channel_history slack_list_channels"
    writes = "slack_post_message slack_add_reaction slack_set_topic"

    def start(self):
        self.s["channels"] = {f"C0{n}": {"topic": "", "messages": []} for n in (11, 12)}
        for channel in self.s["channels"]:
            self.slack_post_message(channel, "hello")

    def slack_get_channel_history(self, channel_id):
        return {"ok": True, "messages": self.s["channels"][channel_id]["messages"][::-1][:7]}

    def slack_list_channels(self):
        return {key: {"topic": one["topic"]} for key, one in self.s["channels"].items()}

    def slack_post_message(self, channel_id, text):
        message = {"ts": f"1700000000.{self._next():06}", "text": text, "reactions": []}
        self.s["channels"][channel_id]["messages"].append(message)
        return {"ok": True, "ts": message["ts"]}

    def slack_add_reaction(self, channel_id, timestamp, reaction):
        (message,) = [one for one in self.s["channels"][channel_id]["messages"] if one["ts"] == timestamp]
        message["reactions"] = sorted({*message["reactions"], reaction})

    def slack_set_topic(self, channel_id, topic):
        self.s["channels"][channel_id]["topic"] = topic

    def calls(self):
        channel = self._any("channels")
        yield "slack_post_message", channel, self.rng.choice(["ok", "deploy done", self._text(5)])
        recent = self.rng.choice(self.s["channels"][channel]["messages"][-3:])["ts"]
        yield "slack_add_reaction", channel, recent, self.rng.choice(["eyes", "tada", "+1"])
        yield "slack_set_topic", channel, self._text()


class Calendar(World):
    reads = "getEvent listEvents"
    writes = "createEvent rescheduleEvent deleteEvent inviteAttendee"

    def start(self):
        self.s["events"] = {}
        for _ in range(4):
            self.createEvent({"summary": self._text(2), "start": "2031-01-05T09:00", "attendees": []})

    def getEvent(self, eventId):
        return self._find("events", eventId)

    def listEvents(self):
        return {key: {"summary": one["summary"], "start": one["start"]} for key, one in self.s["events"].items()}

    def createEvent(self, event):
        key = f"evt_{self._next()}"
        self.s["events"][key] = copy.deepcopy(event) | {"id": key, "start": event["start"] + ":00Z"}
        return f"Event created with ID: {key}"

    def rescheduleEvent(self, eventId, newStart):
        self._find("events", eventId)["start"] = newStart + ":00Z"

    def deleteEvent(self, eventId):
        self._find("events", eventId), self.s["events"].pop(eventId)

    def inviteAttendee(self, eventId, email):
        event = self._find("events", eventId)
        event["attendees"] = sorted({*event["attendees"], email})

    def calls(self):
        start, email = f"2031-01-{self.rng.randint(10, 14)}T09:30", f"{self.rng.choice(PEOPLE)}@example.com"
        summary = self.rng.choice(["Standup", self._text(2)])
        yield "createEvent", {"summary": summary, "start": start, "attendees": [email]}
        yield "rescheduleEvent", self._any("events"), start
        yield "deleteEvent", self._any("events")
        yield "inviteAttendee", self._any("events"), email


class Crm(World):
    reads = "contacts_get contacts_search deals_get"
    writes = "contacts_create contacts_update contacts_delete deals_advance deals_assign"

    def start(self):
        self.s |= {"contacts": {}, "deals": {n: {"id": n, "stage": 1, "owner": None} for n in range(1, 5)}}
        for _ in range(4):
            self.contacts_create(self._text(2), "lead")

    def contacts_get(self, id):
        return self._find("contacts", id)

    def contacts_search(self, query=""):
        return [one for one in self.s["contacts"].values() if not one["deleted"]]

    def deals_get(self, id):
        return self._find("deals", id)

    def contacts_create(self, name, kind):
        contact = {"id": self._next(), "properties": {"name": name, "kind": kind, "phone": None}, "deleted": False}
        self.s["contacts"][contact["id"]] = contact
        return contact["id"]

    def contacts_update(self, id, properties):
        self._find("contacts", id)["properties"] |= properties

    def contacts_delete(self, id):
        self._find("contacts", id)["deleted"] = True

    def deals_advance(self, id):
        self.s["deals"][id]["stage"] += 1

    def deals_assign(self, id, owner):
        self.s["deals"][id]["owner"] = owner

    def calls(self):
        changes = [
            {"kind": "customer"},
            {"kind": "lead"},
            {"phone": None},
            {"phone": f"555-01{self.rng.randint(10, 99)}"},
        ]
        yield "contacts_create", self._text(2), self.rng.choice(["lead", "customer"])
        yield "contacts_update", self._any("contacts"), self.rng.choice(changes)
        yield "contacts_delete", self._any("contacts")
        yield "deals_advance", self._any("deals")
        yield "deals_assign", self._any("deals"), self.rng.choice([*PEOPLE, None])


class Airline(World):
    reads = "lookup_booking"
    writes = "select_seat add_bags cancel_booking change_flights"

    def start(self):
        booking = {"status": "confirmed", "seat": "1A", "bags": 0, "legs": [{"flight": "TP100", "day": "2031-03-01"}]}
        self.s["bookings"] = {code.upper(): copy.deepcopy(booking) for code in WORDS}

    def lookup_booking(self, pnr):
        return {"pnr": pnr, **self._find("bookings", pnr)}

    def select_seat(self, pnr, seat):
        self.s["bookings"][pnr]["seat"] = seat

    def add_bags(self, pnr, count):
        self.s["bookings"][pnr]["bags"] += count

    def cancel_booking(self, pnr):
        self.s["bookings"][pnr]["status"] = "void"

    def change_flights(self, pnr, legs):
        self.s["bookings"][pnr]["legs"] = copy.deepcopy(legs)

    def calls(self):
        pnr, flights = self._any("bookings"), self.rng.sample(["TP100", "TP200", "TP300"], self.rng.randint(1, 2))
        yield "select_seat", pnr, self.rng.choice(["1A", "2C", "14F"])
        yield "add_bags", pnr, self.rng.randint(1, 2)
        yield "cancel_booking", pnr
        yield "change_flights", pnr, [{"flight": one, "day": "2031-03-01"} for one in flights]


WORLDS = [Bank, KeyValue, Todo, Tracker, Chat, Calendar, Crm, Airline]


def _inline(value):
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_inline(one)}" for name, one in value.items())
    return "; ".join(map(_inline, value)) if isinstance(value, list) else str(value)


def _markdown(value):
    if isinstance(value, dict):
        return "\n".join(f"- **{name}**: {_inline(one)}" for name, one in value.items())
    if isinstance(value, list):
        return "\n".join([f"Found {len(value)} results:", *(f"- {_inline(one)}" for one in value)])
    return str(value)


_reads = itertools.count()


def _enveloped(value):
    now = datetime.now(UTC)
    meta = {"rid": uuid.uuid4().hex, "quota": next(_reads), "at": now.isoformat(timespec="seconds"), "ms": time.time()}
    return json.dumps({"data": value, "meta": meta | {"date": formatdate(usegmt=True)}})


def _raise(error):
    raise error


# How a read gives a value, and how it says that there is none.
STYLES = {
    "plain": (copy.deepcopy, lambda key: None),
    "enveloped": (_enveloped, lambda key: _raise(LookupError(f"could not find {key}"))),
    "markdown": (_markdown, lambda key: f"No record found for {key}."),
}
FAULTS = [None] * 4 + ["noop", "cut_before", "cut_after"]


class Sweep:
    """`wrong` lists each false verdict. `tally` counts verdicts by tool and fault, from each tool's fifth effect on."""

    def __init__(self, agent, kind, style, seed, *, others=False):
        self.rng, self.agent, self.others = random.Random(seed), agent, others
        self.world, self.wrong, self.tally, self.effects = kind(self.rng), [], Counter(), Counter()
        reads = [self._read(getattr(self.world, name), *STYLES[style]) for name in kind.reads.split()]
        writes = [self._write(getattr(self.world, name)) for name in kind.writes.split()]
        tools = agent.tools(reads + writes, name=f"{kind.__name__}-{style}-{seed}", in_flight=0)
        self.tools = {one.__name__: one for one in tools}

    def _read(self, function, give, lack):
        @functools.wraps(function)
        def read(*args, **kwargs):
            try:
                return give(function(*args, **kwargs))
            except Missing as missing:
                return lack(missing.args[0])

        return read

    def _write(self, function):
        @functools.wraps(function)
        def write(*args):
            self.action, before = perdure.current_action(), copy.deepcopy(self.world.s)
            result = function(*args)
            self.changes = self.world.s != before
            if self.fault in ("noop", "cut_before"):
                self.world.s = before
            if self.others and self.rng.random() < 0.3:
                self._another_writer(function.__name__)
            if self.fault in ("cut_before", "cut_after"):
                raise TimeoutError
            return result

        return write

    def _another_writer(self, ours):
        name, *args = self.other = self.rng.choice([one for one in self.world.calls() if one[0] != ours])
        with suppress(Missing):
            getattr(self.world, name)(*args)

    def run(self, calls):
        for _ in range(calls):
            name, *args = self.rng.choice([*self.world.calls()])
            self.fault = self.rng.choice(FAULTS) if self.effects[name] >= 4 else None
            self.action = self.other = None
            with suppress(perdure.ActionFailed, Missing):
                self.changes = None
                self.tools[name](*args)
            if self.changes is not None:
                self._judge(
                    name, args, views.public(self.agent._ctx, actions.TABLE.get(self.agent._ctx.store, self.action.id))
                )
        return self

    def _judge(self, name, args, action):
        is_done = self.fault in (None, "cut_after")
        if self.changes and self.effects[name] >= 4:
            self.tally[name, self.fault, action.status] += 1
        self.effects[name] += self.changes and is_done
        is_false = action.status == "refuted" if is_done else action.status == "verified" and self.changes
        if is_false or (is_done and action.differs and not self.other):
            what = "differs" if not is_false else action.status if self.changes else "refuted, though it was so"
            self.wrong.append((what, name, args, self.fault, self.other, action.message))
        if action.status in ("refuted", "unknown"):  # as its user would, so that the same call is a new one
            self.agent.resolve(action, happened=is_done)
