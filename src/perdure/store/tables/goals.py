"""Stored goals, and the runs of tasks that pursue them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypedDict

from perdure.records import GoalStatus
from perdure.store.base import Store
from perdure.store.tables.table import JsonObject, Row, Table, marks, plain


class Judgement(TypedDict):
    """What a task's goal was last judged by and on."""

    evaluator: str  # a digest of the checks and their pins
    judged: str  # the manifest of the files
    checkpoint: str


class GoalTerms(JsonObject):
    done: list[dict[str, Any]]
    premise: list[dict[str, Any]]
    workspace: str  # as it is stored
    author: str
    priority: int
    because: Sequence[str] = ()
    origin: str | None = None  # of a proposed goal: the anomaly's id, or "" if it named none
    rejected: bool = False  # by the critic or the policy
    unapproved: bool = False  # it was proposed or imported, and its checks wait for approval
    run: str | None = None  # the run of a task that pursues it, which alone may end it
    judgement: Judgement | None = None
    was_done: float | None = None  # when it was done, before a restore rolled that back
    keep: bool = False  # it is standing: judged again, and its pins guarded, even when it is done
    # Of an item of a backlog:
    name: str | None = None
    after: Sequence[str] = ()  # names
    part_of: str | None = None  # its run
    proposed: bool = False  # the task does not have it
    imported: str | None = None  # the tracker that it came from
    aside: str | None = None  # why it was set aside
    has_items: bool = False  # it is the goal of a task with a backlog
    branch: str | None = None  # on which its `done` checks last ran
    worktree_pins: dict[str, dict[str, dict[str, str]]] | None = None  # for each linked worktree that was repinned


class GoalRow(Row):
    text: str
    status: GoalStatus
    reason: str | None = None
    terms: GoalTerms
    pins: dict[str, dict[str, str]] | None = None
    evidence: list[dict[str, Any]] | None = None
    created_at: float
    updated_at: float

    @property
    def is_in_force(self) -> bool:
        return self.status in ("active", "suspended") or (self.status == "done" and self.terms.keep)


class Shortfall(JsonObject):
    """Why a run is listed for the operator; empty if it is not. It quotes nothing, so there is nothing to erase."""

    status: str = ""
    at: float = 0
    stopper: str | None = None  # the action that stopped it for good
    waits_on: str | None = None  # or the one that it can go on from, once that is decided or settled
    passed_over: Sequence[str] = ()  # the actions of refuted steps that did not stop it
    in_a_row: int = 1
    since: float = 0


class RunRow(Row):
    task: str
    goal: str
    variables: dict[str, str]
    steps: list[list[str]]  # each step's action id and intent
    position: int = 0  # the first step that this pass has not got past
    phase: str = "attempt"  # what is owed for that step: attempt, undo or ask
    ticks: int = 0
    state: dict[str, Any] = {}  # what it has spent, its signals, and where its proposer stands
    created_at: float
    ended_at: float | None = None
    shortfall: Shortfall = Shortfall()  # not in `state`, which a tick under way would write over a dismissal


TABLE = Table("goals", "goal", GoalRow, as_json=plain("pins", "evidence") | {"terms": GoalTerms})
RUNS = Table("runs", "run", RunRow, as_json=plain("variables", "steps", "state") | {"shortfall": Shortfall})


def listed(store: Store, spaces: Sequence[int], statuses: Sequence[str]) -> list[GoalRow]:
    condition = f"space IN ({marks(spaces)}) AND status IN ({marks(statuses)}) ORDER BY n"
    return TABLE.where(store, condition, (*spaces, *statuses))


def in_force(store: Store, spaces: Sequence[int]) -> list[GoalRow]:
    """The open goals, and the standing ones that are done for now."""
    condition = f"""space IN ({marks(spaces)}) AND status IN ('active', 'suspended', 'done')
        AND (status != 'done' OR instr(terms, ?) > 0) ORDER BY n"""
    return [row for row in TABLE.where(store, condition, (*spaces, '"keep"')) if row.is_in_force]


def items_of(store: Store, goal: GoalRow) -> list[GoalRow]:
    """Of the run whose goal this is. They are all newer than it, so older runs are not read."""
    condition = "n > ? AND space = ? AND terms ->> 'part_of' = ? ORDER BY n"
    return TABLE.where(store, condition, (goal.n, goal.space, goal.terms.run or ""))


def loose_items(store: Store, space: int) -> list[GoalRow]:
    """Those that were imported, or proposed with no run at hand."""
    condition = "space = ? AND instr(terms, ?) + instr(terms, ?) > 0 AND terms ->> 'part_of' IS NULL ORDER BY n"
    return [row for row in TABLE.where(store, condition, (space, '"proposed"', '"imported"')) if row.terms.name]


def backlogs(store: Store, rows: Sequence[GoalRow]) -> list[list[GoalRow]]:
    """Each whole backlog that has an item among these goals, which are all that are in force. The newest is first."""
    runs = {row.terms.part_of for row in rows if row.terms.name}
    found = [items_of(store, row) for row in reversed(rows) if row.terms.run and row.terms.run in runs]
    spaces = dict.fromkeys(row.space for row in rows if row.terms.name and not row.terms.part_of)
    return found + [loose_items(store, space) for space in spaces]


def last_done(store: Store, space: int) -> GoalRow | None:
    return TABLE.first(store, "space = ? AND status = 'done' AND terms ->> 'name' IS NULL ORDER BY n DESC", (space,))


def last_run(store: Store, space: int) -> RunRow | None:
    """Of a task: a chat has no goal."""
    return RUNS.first(store, "space = ? AND goal != '' ORDER BY n DESC", (space,))


def unfinished_run(store: Store, space: int, task: str) -> RunRow | None:
    return RUNS.first(store, "space = ? AND task = ? AND ended_at IS NULL", (space, task))


def run_before(store: Store, run: RunRow) -> RunRow | None:
    condition = "space = ? AND task = ? AND ended_at IS NOT NULL AND n < ? ORDER BY n DESC"
    return RUNS.first(store, condition, (run.space, run.task, run.n))


_SHORT = "space = ? AND shortfall IS NOT NULL AND task = ?"


def with_shortfall(store: Store, space: int, task: str) -> RunRow | None:
    return RUNS.first(store, _SHORT, (space, task))


def drop_shortfall(store: Store, space: int, task: str) -> None:
    store.query(f"UPDATE runs SET shortfall = NULL WHERE {_SHORT}", (space, task))


def unfinished_runs(store: Store, spaces: Sequence[int]) -> list[RunRow]:
    return RUNS.where(store, f"space IN ({marks(spaces)}) AND ended_at IS NULL ORDER BY n", spaces)


def latest_runs(store: Store, space: int) -> list[RunRow]:
    """Of each task."""
    return RUNS.where(store, "n IN (SELECT max(n) FROM runs WHERE space = ? GROUP BY task) ORDER BY n", (space,))
