"""All that waits for a person. `status`, `approve`, the API, the console and the daemon's notices read `KINDS`.

A new kind is one entry there, and a template of its name in the console's `templates/needs/`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from perdure.actions import decisions
from perdure.actions import views as action_views
from perdure.authority import approvals
from perdure.authority.context import Context
from perdure.documents import versions
from perdure.errors import WrongState
from perdure.goals import rules as goal_rules
from perdure.memory import display, writes
from perdure.memory import views as memory_views
from perdure.records import Action, Document, Goal, Memory
from perdure.review import shortfalls
from perdure.review.shortfalls import FailedRun
from perdure.sagas import record as sagas
from perdure.store import pagination, waiting
from perdure.store.base import Store
from perdure.store.tables import actions, documents, goals, memories
from perdure.store.tables.table import Reader
from perdure.system import clock

Waiting = Action | Memory | Document | Goal  # what can be approved or denied
Listed = Waiting | FailedRun
MOST_LISTED = 50  # of each kind
_QUOTE_CHARS = 300


class Decision(NamedTuple):
    approve_for: clock.Duration | None  # None denies
    seen: clock.Moment | None  # when the action had last changed, as the person saw it


class RecordType(NamedTuple):
    """`decide` goes with the type, since it also takes what no longer waits, such as an action that was denied."""

    table: Reader[Any]
    public: Callable[[Context, Any], Listed]
    decide: Callable[[Context, str, Decision], Waiting]


def _decide_action(ctx: Context, record_id: str, decision: Decision) -> Action:
    return decisions.decide(ctx, record_id, approve_for=decision.approve_for, seen=decision.seen)


def _decide_document(ctx: Context, record_id: str, decision: Decision) -> Document:
    return versions.decide(ctx, record_id, approved=decision.approve_for is not None)


def _decide_goal(ctx: Context, record_id: str, decision: Decision) -> Goal:
    if decision.approve_for is None:
        return goal_rules.abandon(ctx, record_id, "the operator denied it")
    return goal_rules.approve(ctx, record_id)


def _decide_memory(ctx: Context, record_id: str, decision: Decision) -> Memory:
    return (writes.deny if decision.approve_for is None else writes.approve)(ctx, record_id)


def _decide_run(ctx: Context, record_id: str, decision: Decision) -> Waiting:
    raise WrongState("a run is not approved or denied; run its task again, or `perdure dismiss` it")


ACTION = RecordType(actions.TABLE, action_views.public, _decide_action)
DOCUMENT = RecordType(documents.TABLE, versions.public, _decide_document)
GOAL = RecordType(goals.TABLE, goal_rules.public, _decide_goal)
MEMORY = RecordType(memories.TABLE, memory_views.public, _decide_memory)
RUN = RecordType(goals.RUNS, shortfalls.public, _decide_run)
TYPES = {"a": ACTION, "d": DOCUMENT, "g": GOAL, "m": MEMORY, "r": RUN}  # by the first letter of an id


class Kind(NamedTuple):
    title: str
    type: RecordType
    condition: str  # as `pagination.Queue` takes it
    line: Callable[[Any], str]  # names its record, in a notice and in `status`
    commands: tuple[str, ...] = ("approve", "deny")  # those that a person is offered, besides `why`
    occasion: Callable[[Any], tuple[object, ...] | None] = lambda _: ()  # a notice for each value, and none for None
    topic: Callable[[Any], object] = lambda record: record.id  # records with the same one share their notices
    blocks: bool = True  # something cannot go on without the decision

    @property
    def queue(self) -> pagination.Queue:
        return pagination.Queue(self.type.table, self.condition)


def _quoted(text: str) -> str:
    return f"{text!r:.{_QUOTE_CHARS}}"


def _approval_line(action: Action) -> str:
    if action.command == approvals.QUESTION:
        return f"{action.intent} (`perdure send` answers it, and an approval says yes)"
    return action.message + (f". It would run: {action.command}" if action.command else "")


def _question_line(question: Document) -> str:
    if fact := question.value.get("fact"):
        return f"the packet {question.value['packet']} needs {fact}"
    return f"a page waits for a person, for {question.value['challenge']}"


def _memory_line(memory: Memory) -> str:
    what = f"a change to {memory.key}" if memory.quote else "a memory from outside"
    return f"{what} waits: {_quoted(display.describe(memory).headline)}"


def _doubt_line(memory: Memory) -> str:
    shown = display.describe(memory)
    return f"{_quoted(shown.headline if memory.quote else memory.text)} is " + (
        f"in doubt: {shown.doubt}" if shown.doubt else str(shown.dispute)
    )


KINDS = {
    "approval": Kind(
        "Approvals",
        ACTION,
        waiting.to_approve(approvals.QUESTION),
        _approval_line,
        occasion=lambda action: (action.attempts, action.reason, action.command),
    ),
    "unknown": Kind(
        "Unknown outcomes",
        ACTION,
        waiting.TO_RESOLVE,
        lambda action: action.message,
        commands=("resolve",),
        occasion=lambda action: None if action.reason == "in_flight" else (action.attempts,),  # that settles itself
    ),
    "saga": Kind(
        "Sagas that stopped",
        ACTION,
        waiting.STOPPED_SAGA,
        lambda saga: saga.message,
        commands=("dismiss",),
        occasion=lambda saga: None if saga.reason == "paused" else (saga.message,),  # its framework asks for itself
    ),
    "run": Kind(
        "Runs that fell short",
        RUN,
        waiting.fell_short(approvals.QUESTION),
        lambda run: run.message,
        commands=("dismiss",),
        occasion=lambda run: () if run.status in shortfalls.WENT_ON else None,  # whoever ran it has told of a stop
        topic=lambda run: (run.task, run.since.timestamp()),
    ),
    "question": Kind(
        "Questions from the browser",
        DOCUMENT,
        "kind = 'question' AND status = 'pending'",
        _question_line,
        commands=(),
        occasion=lambda question: None if question.value.get("taken") else (),  # the person already has the page
    ),
    "packet": Kind(
        "Packets to approve",
        DOCUMENT,
        "kind = 'packet' AND status = 'pending'",
        lambda packet: f"the packet {packet.name} is proposed",
    ),
    "goal": Kind(
        "Proposed goals",  # or imported: their checks wait for approval
        GOAL,
        "status IN ('active', 'suspended') AND terms ->> 'unapproved' IS NOT NULL",
        lambda goal: f"a goal is proposed: {_quoted(goal.text)}",
    ),
    "identity": Kind(
        "Changes of identity",
        DOCUMENT,
        "kind = 'identity' AND status = 'pending'",
        lambda _: "a change to the identity is proposed",
    ),
    "memory": Kind(
        "Memories to review",
        MEMORY,
        f"status = 'pending' AND {memories.UNEXPIRED}",
        _memory_line,
    ),
    "doubt": Kind(
        "Doubts",
        MEMORY,
        waiting.IN_DOUBT,
        _doubt_line,
        commands=(),
        blocks=False,
    ),
}
BLOCKING = {name: kind for name, kind in KINDS.items() if kind.blocks}


def counts(store: Store, whose: pagination.Whose, most: int = -1, kinds: dict[str, Kind] = KINDS) -> dict[str, int]:
    """How many of each kind wait, up to `most`."""
    return {name: kind.queue.size(store, whose, most) for name, kind in kinds.items()}


def rows(store: Store, whose: pagination.Whose, kinds: dict[str, Kind] = KINDS) -> list[tuple[str, Any]]:
    """The newest rows of each kind, each with its kind's name: by type of record, and within that newest first."""
    found = [
        (name, row)
        for name, kind in kinds.items()
        for row in kind.queue.page(store, whose, pagination.END, MOST_LISTED)
    ]
    return sorted(found, key=lambda pair: (pair[1].id[0], -pair[1].n))


def records(ctx: Context, whose: pagination.Whose, kinds: dict[str, Kind] = KINDS) -> list[tuple[str, Listed]]:
    return [(name, kinds[name].type.public(ctx, row)) for name, row in rows(ctx.store, whose, kinds)]


def decide(
    ctx: Context, record: str | Waiting, *, approve_for: clock.Duration | None, seen: clock.Moment | None = None
) -> Waiting:
    """Approve, or with None deny. What is no id of any type gets an action's error."""
    record_id = record.id if isinstance(record, Waiting) else record
    letter = record_id[:1] if isinstance(record_id, str) else ""
    return TYPES.get(letter, ACTION).decide(ctx, record_id, Decision(approve_for, seen))


def dismiss(ctx: Context, record_id: str) -> Action | FailedRun:
    return (sagas.dismiss if str(record_id).startswith("a") else shortfalls.dismiss)(ctx, record_id)


def repin(ctx: Context, record: str | Action | Goal) -> Action | Goal:
    record_id = record.id if isinstance(record, Action | Goal) else record
    return (goal_rules.repin if str(record_id).startswith("g") else decisions.repin)(ctx, record_id)
