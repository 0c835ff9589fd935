"""Random histories of one agent, and what must be true of its store after each `forget`.

Every value is unique, so a search of the bytes finds exactly its copies. Each file belongs to one scope, and every
scope also acts on the unscoped ones.
"""

import random
from contextlib import suppress

import perdure
from perdure.checks import File

from support import store_bytes

SCOPES = [None, "scope-alice", "scope-bob"]
STATUSES = ["verified", "stated", "unverified", "pending", "refuted", "superseded"]


class Killed(BaseException):
    """It leaves the action running with no owner, as a kill does."""


class Call:
    """One keyed action, which may be asked for again at any time."""

    def __init__(self, history, scope, slot, *, counts):
        chance, self.slot, self.scope = history.chance, slot, scope
        self.history, self.key, self.effects, self.is_undone = history, f"key-{len(history.calls)}", 0, False
        self.target = None if counts else history.value(slot)
        wanted = {"changes_by": slot.step} if counts else {"equals": self.target}
        self.expect = [File(slot.path, **wanted, **({"fact": slot.key} if chance.random() < 0.7 else {}))]
        self.intent = chance.choice(["Change it", f"Change it from {slot.read()}", f"Change it to {self.target}"])
        self.approve = chance.random() < 0.15

    def tool(self, how):
        if how == "fails":
            raise RuntimeError(f"it is still {self.slot.read()}")
        if how in ("works", "dies after"):
            self.effects += 1
            self.before = self.slot.read()
            self.slot.write(self.target or int(self.before or 0) + self.slot.step)
        if how.startswith("dies"):
            raise Killed
        return {"now": self.slot.read()} if how == "works" and self.history.chance.random() < 0.3 else None

    def make(self, how):
        view, options = self.history.view(self.scope), {"key": self.key, "approve": self.approve, "wait": 0}
        with suppress(Killed):
            action = view.act(self.intent, lambda: self.tool(how), expect=self.expect, **options)
            if not self.is_undone:
                assert self.effects <= 1, f"{self.key} ran twice"
                assert self.effects or not action, f"{self.key} did nothing, and is verified"
                assert not self.effects or action.reason != "unchanged", f"{self.key} took effect, and is unchanged"
            return action


class Slot:
    def __init__(self, folder, number, scope, step):
        self.path, self.key, self.scope, self.step = folder / f"slot{number}", f"fact{number}", scope, step
        self.values = set()

    def read(self):
        return self.path.read_text() if self.path.exists() else ""

    def write(self, value):
        self.path.write_text(str(value))
        self.values.add(str(value))


class History:
    def __init__(self, agent, folder, seed):
        self.agent, self.chance, self.calls, self.quoting = agent, random.Random(seed), [], set()
        self.slots = [
            Slot(folder, number, scope, step and self.chance.randrange(10**8, 10**9))
            for number, (scope, step) in enumerate((scope, step) for scope in SCOPES for step in (0, 1))
        ]
        for slot in self.slots:
            if not slot.step or self.chance.random() < 0.5:  # the others count from nothing
                slot.write(self.value(slot))

    def view(self, scope):
        return self.agent.scoped(scope) if scope else self.agent

    def value(self, slot):
        number = self.chance.randrange(10**9, 10**10)
        value = str(number) if slot.step else self.chance.choice(["{}", "w{}", 'é "{}"', "{}" + " long" * 60])
        slot.values.add(value := value.format(number))
        return value

    def step(self):
        slot = self.chance.choice(self.slots)
        scope = slot.scope or self.chance.choice([None, None, *SCOPES])
        steps = [self.learn, self.drift, self.act, self.again] * 3 + [self.claim, self.aim, self.quote, self.undo]
        self.chance.choice([*steps, self.watch, self.depend, self.hand_out, self.wake])(self.view(scope), scope, slot)

    def learn(self, view, scope, slot):
        if value := slot.read():
            check = self.chance.choice([File(slot.path), File(slot.path, equals=value)])
            view.remember(self.chance.choice([f"It is {value}", f"See {slot.key}"]), key=slot.key, check=check)

    def drift(self, view, scope, slot):
        slot.write(self.value(slot))
        view.recheck()

    def act(self, view, scope, slot):
        self.calls.append(call := Call(self, scope, slot, counts=bool(slot.step) and self.chance.random() < 0.8))
        self.attempt(call)
        if self.chance.random() < 0.5:
            self.attempt(call)

    def again(self, *_):
        if self.calls:
            self.attempt(self.chance.choice(self.calls))

    def attempt(self, call):
        action = call.make(self.chance.choice(["works"] * 3 + ["idles", "fails", "dies before", "dies after"]))
        if action is not None and action.reason == "approval":
            view = self.view(call.scope)
            self.chance.choice([view.approve, view.approve, view.deny, str])(action.id)

    def undo(self, view, scope, slot):
        for call in self.calls[-1:]:
            if (action := call.make("works")) and action.intent:
                call.is_undone = True
                back = self.chance.choice([lambda: call.slot.write(call.before), lambda: None])  # noqa: B023
                self.view(call.scope).undo(action, back)

    def claim(self, view, scope, slot):
        value, source = self.value(slot), self.chance.choice(["agent", "external"])
        view.remember(f"They say {value}", key=slot.key, value=value, source=source)

    def aim(self, view, scope, slot):
        view.goal(f"Goal {self.chance.random()}", done=[File(slot.path, contains=self.chance.choice(["1", "never"]))])

    def watch(self, view, scope, slot):
        view.act("Look", None, expect=[File(slot.path, contains=self.chance.choice(["1", "never"]))])

    def hand_out(self, view, scope, slot):
        view.intend("Somebody else's", expect=[File(slot.path, contains="never")], deadline="1h")

    def depend(self, view, scope, slot):
        if fact := view.get(slot.key):
            check = self.chance.choice([None, File(slot.path)])
            view.remember(f"Plan {self.chance.random()}", because=[fact.id], check=check)

    def wake(self, view, scope, slot):
        view.wake()

    def quote(self, view, scope, slot):
        text = f"Somebody wrote {slot.read()} down"
        write = self.chance.choice([view.remember, view.send, view.sleep, lambda t: view.act(t, str, expect=[])])
        self.quoting.add(write(text).id)

    def left(self, values):
        stored = store_bytes(self.agent.store)
        return [value for value in values if value and _digits(value).encode() in stored]

    def forget_a_value(self):
        """Only records that spell it out for themselves may keep it, and forgetting those leaves no byte."""
        facts = [
            (slot, one)
            for slot in self.slots
            for one in self.view(slot.scope).memories(status=STATUSES)
            if one.key == slot.key and one.scope == slot.scope and one.value
        ]
        if not facts:
            return
        slot, fact = self.chance.choice(facts)
        named = self.view(slot.scope).forget(fact.id).still_quoted_in
        for record in named:
            assert record in self.quoting or record[0] == "m", f"{record} was left with the value"
            for scope in SCOPES:
                with suppress(perdure.NotFound):
                    self.view(scope).forget(record)
        assert self.left([str(fact.value)]) == []

    def forget_a_scope(self):
        scope = self.chance.choice(SCOPES[1:])
        self.agent.forget(scope=scope)
        own = [slot for slot in self.slots if slot.scope == scope]
        steps = [str(slot.step) for slot in own if slot.step]
        assert self.left([scope, *steps, *(value for slot in own for value in slot.values)]) == []

    def run(self, steps, erasures):
        for _ in range(erasures):
            for _ in range(steps):
                self.step()
            self.chance.choice([self.forget_a_value] * 4 + [self.forget_a_scope])()
        for call in self.calls:
            call.make("works")


def _digits(value):
    """The part of a value that no way of quoting or cutting it changes."""
    return "".join(filter(str.isdigit, value)) or value
