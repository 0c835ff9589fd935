"""What a seed stands for: resources, the actions on them, and a list of steps. Nothing here depends on an answer."""

import random
from dataclasses import dataclass, fields

DEFAULT_IN_FLIGHT = 10
DEADLINE = 60  # of an action that `intend` starts
CUT_OFF = ("timeout", "disconnect")
FILE_MEDIA = ("file", "sql")  # the database is a SQLite file
_VERSIONS = ("v1", "v2", "v3")
_OLD_ROWS = ("old1-final", "old2-final", "old3-final")


class _Brief:
    def __repr__(self):
        shown = (f"{one.name}={getattr(self, one.name)!r}" for one in fields(self) if self._is_set(one))
        return f"{type(self).__name__}({', '.join(shown)})"

    def _is_set(self, field):
        return getattr(self, field.name) != field.default


record = dataclass(frozen=True, repr=False)


@record
class Resource(_Brief):
    kind: str  # register: a text or None. counter: a number or None. ledger: the ids of its rows
    medium: str  # file, sql, http or custom
    initial: object
    form: str = "bare"  # or inside a "document" that has other parts, or a ledger as "lines" of text
    paged: bool = False


@record
class Goal(_Brief):
    """One check, and the writes by which a tool would meet it."""

    resource: int
    matcher: str
    wanted: object
    writes: tuple  # of (operation, argument)
    spelling: str = "dotted"  # of `at`; "none" reads the whole document


@record
class Action(_Brief):
    key: str
    goals: tuple
    owner: str = "agent"  # or a "scope" of it, or an "other" agent in the store
    within: float = 0
    in_flight: float = DEFAULT_IN_FLIGHT
    wait: float = 15
    undo: str | None = None  # one that "works", or one that "lies"
    intend: bool = False
    recheck: bool = False
    repeatable: bool = False
    at_most_once: bool = False
    ensure: bool = False
    must_change: bool = False
    approve: bool = False
    because: bool = False


@record
class Call(_Brief):
    """The agent calls a key. The rest says what its tool does, if perdure runs it."""

    key: str
    does: str = "all"  # or "part", or "nothing"
    ending: str = "return"  # or error, decline, timeout, disconnect, kill
    delay: float = 0  # from the tool's end until its writes land
    blind: str | None = None  # an outage that lasts from the call until the tool starts
    settle_later: bool = False
    # Pairs of a moment and a step. The moments are "before" and "after" the tool's writes, perdure's first pause
    # ("waiting"), and just after a custom check's first reading in the call ("baseline") or since the tool ("reading").
    meanwhile: tuple = ()


@record
class Outsider(_Brief):
    """A write by something that does not use perdure."""

    resource: int
    operation: str
    argument: object = None


@record
class Outage(_Brief):
    resource: int
    kind: str  # down; for http also dropped, cached, sign_in, error_body
    seconds: float


@record
class Event(_Brief):
    """idle, wall_clock (seconds); wake, list, resolve, undo, premise (a key); backup, restore."""

    kind: str
    argument: object = None


@record
class Schedule(_Brief):
    resources: tuple
    actions: tuple
    steps: tuple
    latency: float = 0  # of a reading of another system, on its way back
    unscoped: bool = False  # it has agents of its own; most have only scopes, which are quicker to make

    @property
    def has_backup(self):
        return Event("backup") in self.steps

    def action(self, key):
        return next(action for action in self.actions if action.key == key)


def draw(seed, *, has_where=True):
    """Without `where` and `count`, the schedule is the same but for `contains` in their place."""
    return _Dice(seed, has_where).schedule()


def reads_only_files(resources, action):
    return all(resources[goal.resource].medium in FILE_MEDIA for goal in action.goals)


def time_to_land(resources, action, ending):
    """How long after its tool's end an effect may land, inside the promise."""
    if ending == "kill":
        return 0 if reads_only_files(resources, action) else action.in_flight
    # `settle` is given only the text of an error, which is not a tool raising one.
    return action.in_flight if ending in CUT_OFF and not action.intend else action.within


class _Dice(random.Random):
    def __init__(self, seed, has_where):
        super().__init__(seed)
        self.has_where = has_where
        # Actions seldom get in each other's way by chance, and something else in the schedule often excuses the fault.
        # So every fourth schedule has more of them, on fewer values, with no outsider and nothing too late.
        self.crowded = seed % 4 == 0

    def pick(self, **weights):
        return self.choices([*weights], [*weights.values()])[0]

    def chance(self, share):
        return self.random() < share

    def schedule(self):
        self.resources = tuple(self.resource() for _ in range(1 + self.chance(0.2)))
        keys = ("k1", "k2", "k3")[: 3 if self.crowded else self.choice((1, 2, 2, 2, 3))]
        self.actions = tuple(map(self.action, keys))
        steps = [self.call(self.actions[0]), *(self.step() for _ in range(self.randint(1, 4) + self.crowded))]
        if self.chance(0.04):
            first, second = sorted(self.choices(range(len(steps) + 1), k=2))
            steps = [
                *steps[:first],
                Event("backup"),
                *steps[first : second + 1],
                Event("restore"),
                *steps[second + 1 :],
            ]
        return Schedule(self.resources, self.actions, tuple(steps), self.choice((0, 0, 0.25)), self.chance(0.15))

    def resource(self):
        kind = self.pick(register=4, counter=3, ledger=4)
        medium = self.pick(file=30, custom=37, sql=13, http=5 if self.crowded else 20)
        form = "bare" if medium == "sql" else self.pick(bare=4, document=5, lines=2 * (kind == "ledger"))
        initial = {
            "register": self.choice(("v1", "v1", "v2", None)),
            "counter": self.choice((100, 100, 100, 0, None)),
            "ledger": _OLD_ROWS[: self.randint(0, 3)],
        }[kind]
        paged = kind == "ledger" and medium == "http" and form != "lines" and self.chance(0.6)
        return Resource(kind, medium, initial, form, paged)

    def action(self, key):
        places = range(len(self.resources))
        chosen = places if self.chance(0.5) else [self.choice(places)]
        intend = self.chance(0.12)
        once_or_many = self.pick(neither=8, repeatable=1, at_most_once=1)
        goals = tuple(self.goal(key, place) for place in chosen) if self.chance(0.98) else ()
        if_held = self.pick(neither=8, ensure=1, must_change=1) if goals else "neither"
        return Action(
            key,
            goals,
            owner=self.pick(agent=6, scope=1, other=1),
            within=self.choice((0, 0, 1, 2)),
            in_flight=self.choice((DEFAULT_IN_FLIGHT, 1, 2, 3)),
            wait=self.choice((15, 15, 15, 1, 0)),
            undo=self.pick(works=5, lies=1) if self.chance(0.25) and not intend else None,
            intend=intend,
            recheck=self.chance(0.3),
            repeatable=once_or_many == "repeatable",
            at_most_once=once_or_many == "at_most_once",
            ensure=if_held == "ensure",
            must_change=if_held == "must_change",
            approve=self.chance(0.05),
            because=self.chance(0.05),
        )

    def goal(self, key, place):
        resource = self.resources[place]
        matcher, wanted, writes = getattr(self, f"{resource.kind}_goal")(key, resource)
        spelling = self.pick(dotted=6, brackets=1, jsonpath=1, none=6 * (matcher == "matches"))
        if spelling == "none" and resource.kind == "register":
            matcher = "contains"
        if matcher in ("where", "where_count", "where_none", "count") and not self.has_where:
            matcher, wanted, writes = "contains", f"{key}-final", (("append", f"{key}-final"),)
        return Goal(place, matcher, wanted, writes, spelling if resource.form == "document" else "dotted")

    def register_goal(self, key, resource):
        has_bytes = resource.form == "bare" and resource.medium in ("file", "http")
        matcher = self.pick(equals=5, contains=1, matches=2, sha256=2 * has_bytes, exists=2)
        value, in_two = self.choice(_VERSIONS[: 3 - self.crowded]), self.chance(0.4)
        if matcher == "exists":
            return matcher, in_two, (("set", value if in_two else None),)
        return matcher, value, (("set", f"half-{key}"), ("set", value))[not in_two :]

    def counter_goal(self, key, resource):
        amount = self.choice((10, 10, -10) if self.crowded else (10, 10, -10, 100, -100))
        writes = (("add", amount // 2),) * 2 if self.chance(0.4) else (("add", amount),)
        if self.chance(0.7):
            return "changes_by", amount, writes
        return "at_least" if amount > 0 else "at_most", (resource.initial or 0) + amount, writes

    def ledger_goal(self, key, resource):
        rows = resource.form != "lines"
        matcher = self.pick(
            contains=4,
            matches=1,
            where=2 * rows,
            where_count=2 * rows,
            count=rows,
            where_none=rows * bool(resource.initial),
        )
        both = (("append", f"{key}-draft"), ("append", f"{key}-final"))
        writes = both[self.chance(0.5) :]
        return {
            "where": (matcher, f"{key}-final", both[1:]),
            "where_count": (matcher, (key, len(writes)), writes),
            "where_none": (matcher, _OLD_ROWS[0], (("remove", _OLD_ROWS[0]),)),
            "count": (matcher, len(resource.initial) + len(writes), writes),
        }.get(matcher, (matcher, f"{key}-final", writes))

    def step(self, depth=0):
        kind = self.pick(call=10, outsider=0 if self.crowded else 2.5, outage=2, event=2 if depth else 5)
        if kind == "call":
            return self.call(self.choice(self.actions), depth)
        if kind == "event":
            return self.event(depth)
        place = self.randrange(len(self.resources))
        if kind == "outage":
            return Outage(place, self.outage_kind(place), self.choice((0.7, 5, 30)))
        return self.outsider(place)

    def call(self, action, depth=0):
        ending = self.choices(("return", "error", "decline", *CUT_OFF, "kill"), (8, 3, 0.3, 2, 1, 5))[0]
        does = "nothing" if ending == "decline" else self.pick(all=6, nothing=3, part=1.2)
        allowed = time_to_land(self.resources, action, ending)
        timing = self.pick(at_once=10, in_time=9 * bool(allowed), too_late=0 if self.crowded else 0.8)
        delay = {"in_time": allowed * self.choice((0.2, 0.6, 0.97)), "too_late": allowed + self.choice((1.3, 8.3))}
        meanwhile = tuple(
            (self.pick(before=3, after=4, waiting=2, baseline=1, reading=1), self.step(depth + 1))
            for _ in range(self.choice((0, 0, 1, 1, 2)) if depth == 0 else depth == 1 and self.chance(0.15))
        )
        # A cache or an error body misleads only if it begins between the baseline and the effect.
        for goal in action.goals:
            if self.resources[goal.resource].medium == "http" and self.chance(0.2):
                outage = Outage(goal.resource, self.outage_kind(goal.resource), self.choice((0.7, 5, 30)))
                meanwhile += (("before", outage),)
        blind = self.outage_kind(action.goals[0].resource) if action.goals and self.chance(0.1) else None
        later = action.intend and self.chance(0.5)
        return Call(action.key, does, ending, round(delay.get(timing, 0), 2), blind, later, meanwhile)

    def outage_kind(self, place):
        if self.resources[place].medium != "http":
            return "down"
        return self.pick(down=1, dropped=0.5, cached=2, sign_in=1, error_body=1.5)

    def outsider(self, place):
        resource = self.resources[place]
        if resource.form == "document" and self.chance(0.5):
            return Outsider(place, "note")
        if resource.kind == "register":
            return Outsider(place, "set", self.choice((*_VERSIONS, resource.initial)))
        if resource.kind == "counter":
            return Outsider(place, "add", self.choice((10, -10, 100)))
        row = self.choice(("new1-final", "new1-final", "new2-final", *_OLD_ROWS, "k1-final"))
        return Outsider(place, "remove" if row in _OLD_ROWS or self.chance(0.3) else "append", row)

    def event(self, depth):
        action, operator = self.choice(self.actions), not depth
        kind = self.pick(
            idle=3, wall_clock=2, wake=2, list=2, resolve=operator, undo=operator * 0.7, premise=3 * action.because
        )
        seconds = {
            "idle": self.choice((0.4, 2.2, 12, 12 if depth else 90)),
            "wall_clock": self.choice((300, -300, 3600)),
        }
        return Event(kind, seconds.get(kind, action.key))
