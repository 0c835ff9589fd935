"""Plays a schedule against perdure's public API, as an agent, its tools and its operator.

A kill is a BaseException out of the tool. perdure then leaves the action running with no owner, exactly as after a
crash. Other callers are interleaved by running their whole calls at chosen moments inside a call, so there is no race
and a seed replays the same.
"""

import contextvars
import functools
import inspect
import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import perdure
from perdure import checks

from simulator import media
from simulator.schedules import DEADLINE, DEFAULT_IN_FLIGHT, Action, Call, Outage, Outsider
from simulator.world import Answer, Attempt, Downtime, World

_SCHEDULES_PER_STORE = 300
_FLAGS = ("repeatable", "at_most_once", "ensure", "must_change", "approve", "wait")
_HAS_IN_FLIGHT = "in_flight" in inspect.signature(perdure.Agent.act).parameters


class Killed(BaseException):
    pass


_RAISED = {
    "error": RuntimeError,
    "decline": perdure.NotAttempted,
    "timeout": TimeoutError,
    "disconnect": ConnectionResetError,
    "kill": Killed,
}


def has_where():
    try:
        checks.File("rows.json", where={"id": 1}, count=1)
    except perdure.BadInput:
        return False
    return True


class Stage:
    """What the schedules of one process share, because it is slow to make: a store and a server."""

    def __init__(self, folder, clock, crowd=0):
        self.crowd = crowd
        self.folder, self.clock, self.store = folder, clock, folder / "store"
        self.media = media.Media(folder)
        self._numbers = itertools.count()
        self._shared = {}
        checks.register(media.CUSTOM, self.media.read_custom)

    def open(self, name):
        return perdure.open(name, store=self.store, embedder=None)

    def shared(self, name):
        if name not in self._shared:
            self._shared[name] = self.open(name)
        return self._shared[name]

    @contextmanager
    def crowded(self):
        """Real threads act all the while on files of their own, so the schedule's commits are shared with theirs."""
        agent, is_over = self.shared("main").scoped("crowd"), threading.Event()

        def act(name):
            self.clock.bystanders.add(threading.current_thread())
            while not is_over.is_set():
                text = os.urandom(8).hex()
                write = functools.partial((agent.workspace / name).write_text, text)
                assert agent.act("Write", write, expect=checks.File(name, equals=text), key=text).status == "verified"

        with ThreadPoolExecutor(self.crowd or 1) as pool:
            calls = [pool.submit(act, f"crowd-{place}") for place in range(self.crowd)]
            try:
                yield
            finally:
                is_over.set()
        self.clock.bystanders.clear()
        for call in calls:
            call.result()

    def play(self, schedule, driver):
        number = next(self._numbers)
        self.clock.restart()
        if number % _SCHEDULES_PER_STORE == 0:
            while self._shared:
                self._shared.popitem()[1].close()
            shutil.rmtree(self.store, ignore_errors=True)
            self.shared("main")  # while one is open, closing another does not write the whole log back
        if not schedule.has_backup:
            with self.crowded():
                return driver(self, schedule, f"s{number}").play()
        # A restored store stays marked as one, so no other schedule may have it.
        shared, self.store = self.store, self.folder / "alone"
        try:
            return driver(self, schedule, f"s{number}").play()
        finally:
            self.store = shared
            for name in ("alone", "backup"):
                shutil.rmtree(self.folder / name, ignore_errors=True)


@dataclass
class _Calling:
    call: Call
    action: Action
    began: float
    meanwhile: list
    blindness: Downtime | None = None
    attempt: Attempt | None = None
    busy: bool = False  # in its tool, or in someone else's step


class Driver:
    def __init__(self, stage, schedule, name):
        self.stage, self.schedule, self.name, self.clock = stage, schedule, name, stage.clock
        self.world = World(schedule.resources, stage.clock)
        self.record = self.world.record
        self.agents, self.latest, self.premises, self.fallen = {}, {}, {}, set()
        self.calls, self.unsettled = [], []
        self.checks = {}
        self.backed_up = None

    def play(self):
        self.stage.media.show(self.world, self.name, self.schedule.latency, self.on_read)
        self.clock.on_sleep = self.on_sleep
        try:
            for step in self.schedule.steps:
                due, self.unsettled = self.unsettled, []
                self.step(step)
                if getattr(step, "kind", None) != "restore":
                    self.settle_all(due)
            self.settle_all(self.unsettled)
            self.finish()
        finally:
            self.close()
            self.stage.media.clear()
        return self.record

    def finish(self):
        """The trouble ends, and the agent calls each key that is not done, with a tool that works."""
        self.clock.drain()
        self.world.say("from here on, nothing goes wrong")
        self.clock.advance(DEADLINE + 1)
        for key in sorted(self.fallen):
            self.premise(key)
        for _ in range(2):  # one that does not wait may need a call to notice a kill, and another to go on
            for action in self.schedule.actions:
                if getattr(self.latest.get(action.key), "status", None) not in ("verified", "unchecked"):
                    self.step(Call(action.key))
            self.clock.advance(DEFAULT_IN_FLIGHT + 1)

    def close(self):
        for agent in self.agents.values():
            agent.close()
        self.agents.clear()

    def agent(self, key):
        owner = self.schedule.action(key).owner
        name = "other" if owner == "other" else "main"
        if not (self.schedule.unscoped or self.schedule.has_backup):
            return self.stage.shared(name).scoped(f"{self.name}-{owner}")
        return self.own_agent(name).scoped("customer") if owner == "scope" else self.own_agent(name)

    def own_agent(self, name):
        if name not in self.agents:
            self.agents[name] = self.stage.open(f"{self.name}-{name}")
        return self.agents[name]

    def step(self, step):
        if isinstance(step, Outsider):
            self.world.write(step.resource, step.operation, step.argument)
        elif isinstance(step, Outage):
            downtime = self.world.go_down(step.resource, step.kind)
            self.clock.after(step.seconds, lambda: self.world.come_up(downtime))
        elif isinstance(step, Call):
            self.guarded(self.call, step)
        else:
            self.world.say(f"{step.kind} {step.argument or ''}")
            self.guarded(getattr(self, step.kind), *[step.argument][: step.argument is not None])

    def guarded(self, function, *arguments):
        try:
            function(*arguments)
        except Killed:
            self.world.say("the process is killed")
        except perdure.Error as error:
            self.record.errors.append(type(error).__name__)
            self.world.say(f"perdure raises {type(error).__name__}")

    def hear(self, key, action, asked, attempt=None):
        self.latest[key] = action
        self.record.answers.append(Answer(key, action.status, action.reason, asked, self.clock.now(), attempt))
        self.world.say(f"{key} is {action.status.upper()} ({action.reason})")

    # Calls

    def call(self, call):
        action = self.schedule.action(call.key)
        self.world.say(f"call {call.key}")
        calling = _Calling(call, action, self.clock.now(), [*call.meanwhile])
        if call.blind and action.goals:
            calling.blindness = self.world.go_down(action.goals[0].resource, call.blind)
        self.calls.append(calling)
        try:
            ask = self.intend if action.intend else self.act
            answer = ask(calling)
            if answer is not None and (answer.status, answer.reason) == ("blocked", "approval"):
                self.agent(call.key).approve(answer.id)
                answer = ask(calling)
            if answer is not None:
                self.hear(call.key, answer, calling.began, calling.attempt)
        finally:
            self.calls.pop()
            self.world.come_up(calling.blindness)

    def check(self, action, goal):
        kind, target, options = self.stage.media.check_for(goal)
        options |= {"within": action.within} if action.within else {}
        options |= {"recheck": True} if action.recheck else {}
        return getattr(checks, kind)(target, **options)

    def options(self, action):
        if action.key not in self.checks:
            self.checks[action.key] = [self.check(action, goal) for goal in action.goals]
        options = {name: getattr(action, name) for name in _FLAGS}
        options |= {"key": action.key, "expect": self.checks[action.key]}
        if _HAS_IN_FLIGHT and action.in_flight != DEFAULT_IN_FLIGHT:
            options["in_flight"] = action.in_flight
        if action.because:
            if action.key not in self.premises:
                self.premises[action.key] = self.state_premise(action.key)
            options["because"] = [self.premises[action.key]]
        return options

    def act(self, calling):
        action = calling.action
        undo = (lambda: self.run_undo(action)) if action.undo else None
        return self.agent(action.key).act("Do it", lambda: self.run_tool(calling), undo=undo, **self.options(action))

    def intend(self, calling):
        answer = self.agent(calling.action.key).intend("Do it", deadline=DEADLINE, **self.options(calling.action))
        if answer.status != "running" or answer.replayed:
            return answer
        error = None
        try:
            self.run_tool(calling)
        except Exception as raised:
            error = type(raised).__name__
        if calling.call.settle_later:
            self.unsettled.append((calling, answer.id, error))
        else:
            self.settle(calling, answer.id, error)
        return None

    def settle(self, calling, action_id, error):
        key, asked = calling.action.key, self.clock.now()
        self.world.say(f"settle {key}")
        self.hear(key, self.agent(key).settle(action_id, error=error), asked, calling.attempt)

    def settle_all(self, due):
        for arguments in due:
            self.guarded(self.settle, *arguments)

    # Tools

    def run_tool(self, calling):
        call, world = calling.call, self.world
        world.come_up(calling.blindness)
        attempt = calling.attempt = Attempt(call.key, call.ending, calling.began, self.clock.now())
        self.record.attempts.append(attempt)
        world.say(f"the tool of {call.key} starts")
        writes = [(goal.resource, *write) for goal in calling.action.goals for write in goal.writes]
        writes = {"all": writes, "part": writes[:-1], "nothing": []}[call.does]
        if not calling.action.goals and call.does == "all":
            writes = [(0, "unseen", None)]

        def land():
            for write in writes:
                world.write(*write, call.key, attempt)

        self.interleave(calling, "before")
        if not call.delay:
            land()
        self.interleave(calling, "after")
        if call.delay:
            self.clock.after(call.delay, land)
        attempt.ended = self.clock.now()
        world.say(f"the tool of {call.key} ends: {call.ending}")
        if call.ending in _RAISED:
            raise _RAISED[call.ending]("simulated")

    def attempts(self, key):
        return [attempt for attempt in self.record.attempts if attempt.key == key]

    def run_undo(self, action):
        self.record.undos.append((action.key, self.clock.now()))
        self.world.say(f"the undo of {action.key} runs")
        if action.undo == "works":
            self.take_back(action.key)

    def take_back(self, key):
        for attempt in reversed(self.attempts(key)):
            if attempt.released > self.clock.now():
                self.world.take_back(attempt)

    def interleave(self, calling, moment):
        due = [step for when, step in calling.meanwhile if when == moment]
        calling.meanwhile = [pair for pair in calling.meanwhile if pair[0] != moment]
        calling.busy = True
        for step in due:
            contextvars.Context().run(self.step, step)  # another caller is not inside this action
        calling.busy = False

    def on_read(self):
        if self.calls and not (calling := self.calls[-1]).busy:
            self.interleave(calling, "reading" if calling.attempt else "baseline")

    def on_sleep(self):
        if self.calls and not (calling := self.calls[-1]).busy:
            self.interleave(calling, "waiting")

    # Events

    def idle(self, seconds):
        self.clock.advance(seconds)

    def wall_clock(self, seconds):
        self.clock.wall_offset += seconds

    def wake(self, key):
        self.agent(key).wake()

    def list(self, key):
        asked, keys = self.clock.now(), [action.key for action in self.schedule.actions]
        for action in self.agent(key).actions():
            if action.key in keys:
                self.hear(action.key, action, asked)

    def resolve(self, key):
        """The operator waits until nothing is on its way, and then tells the truth if it is a plain yes or no."""
        self.clock.drain()
        self.list(key)
        if getattr(self.latest.get(key), "status", None) == "unknown":
            whole = sum(len(goal.writes) for goal in self.schedule.action(key).goals) or 1
            done = max((len(one.writes) for one in self.attempts(key) if one.released > self.clock.now()), default=0)
            if done in (0, whole):
                asked = self.clock.now()
                self.hear(key, self.agent(key).resolve(self.latest[key].id, bool(done)), asked)

    def undo(self, key):
        """The operator takes a verified action back."""
        if getattr(self.latest.get(key), "status", None) == "verified":
            self.clock.drain()
            if self.agent(key).undo(self.latest.pop(key).id, lambda: self.take_back(key)):
                for attempt in self.attempts(key):
                    attempt.released = min(attempt.released, self.clock.now())

    def state_premise(self, key):
        value = "closed" if key in self.fallen else "open"
        return self.agent(key).remember(f"The shop of {key} is {value}", key=f"shop.{key}", value=value)

    def premise(self, key):
        """It falls, or stands again."""
        if key in self.premises:
            self.fallen ^= {key}
            self.state_premise(key)

    def backup(self):
        self.own_agent("main").backup(self.stage.folder / "backup")
        self.backed_up = self.clock.now()

    def restore(self):
        if self.backed_up:
            self.close()
            shutil.rmtree(self.stage.store)
            (self.stage.folder / "backup").rename(self.stage.store)
            self.record.lost.append((self.backed_up, self.clock.now()))
            for forgotten in (self.latest, self.premises, self.fallen):
                forgotten.clear()
