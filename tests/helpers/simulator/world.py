"""The world as it truly is, and the record of all that happened in it."""

from dataclasses import dataclass, field
from math import inf


@dataclass(eq=False)
class Attempt:
    """One run of an action's tool."""

    key: str
    ending: str
    called: float  # when the call that made it began
    started: float
    ended: float = inf
    writes: list = field(default_factory=list)  # those that have landed
    released: float = inf  # when an undo took it back, so that its key may run again


@dataclass
class Write:
    at: float
    resource: int
    operation: str
    argument: object
    before: object
    after: object
    key: str | None  # None for an outsider
    attempt: Attempt | None  # None for an outsider or an undo


@dataclass
class Answer:
    """What perdure said of a key, in a call that lasted from `asked` until `at`."""

    key: str
    status: str
    reason: str | None
    asked: float
    at: float
    attempt: Attempt | None  # the one that this very call made or settled


@dataclass
class Downtime:
    resource: int
    kind: str
    start: float
    cached: tuple  # the value and the note at its start
    end: float = inf


@dataclass
class Record:
    attempts: list = field(default_factory=list)
    writes: list = field(default_factory=list)
    answers: list = field(default_factory=list)
    downtimes: list = field(default_factory=list)
    undos: list = field(default_factory=list)  # (key, when) for each `undo=` that perdure ran
    lost: list = field(default_factory=list)  # (from, until) for each span that a restored backup does not know
    errors: list = field(default_factory=list)  # the names of what perdure raised
    trace: list = field(default_factory=list)


class World:
    def __init__(self, resources, clock):
        self.resources, self.clock = resources, clock
        self.values = [resource.initial for resource in resources]
        self.notes = [0] * len(resources)  # a part of each document that no action is about
        self.record = Record()
        self.on_change = lambda place: None

    def say(self, text):
        self.record.trace.append(f"{self.clock.now() - self.clock.started:7.1f}  {text}")

    def write(self, place, operation, argument, key=None, attempt=None):
        before = after = self.values[place]
        match operation:
            case "set":
                after = argument
            case "add":
                after = (before or 0) + argument
            case "append":
                after = (*before, argument)
            case "remove":
                after = tuple(row for row in before if row != argument)
            case "note":
                self.notes[place] += 1
        self.values[place] = after
        write = Write(self.clock.now(), place, operation, argument, before, after, key, attempt)
        self.record.writes.append(write)
        if attempt:
            attempt.writes.append(write)
        who = key if attempt else f"the undo of {key}" if key else "an outsider"
        self.say(f"  {who} writes to resource {place}: {operation} {argument}, leaving {after}")
        self.on_change(place)

    def take_back(self, attempt):
        for write in reversed(attempt.writes):
            if write.operation == "add":
                opposite = "add", -write.argument
            elif write.operation == "set":
                opposite = "set", write.before
            elif write.before == write.after:
                continue
            else:
                opposite = "remove" if write.operation == "append" else "append", write.argument
            self.write(write.resource, *opposite, attempt.key)
        if attempt.writes:
            attempt.released = self.clock.now()

    def go_down(self, place, kind):
        downtime = Downtime(place, kind, self.clock.now(), (self.values[place], self.notes[place]))
        self.record.downtimes.append(downtime)
        self.say(f"  resource {place} answers badly: {kind}")
        self.on_change(place)
        return downtime

    def come_up(self, downtime):
        if downtime and downtime.end == inf:
            downtime.end = self.clock.now()
            self.say(f"  resource {downtime.resource} is over: {downtime.kind}")
            self.on_change(downtime.resource)

    def downtime(self, place):
        return next((one for one in self.record.downtimes if one.resource == place and one.end == inf), None)
