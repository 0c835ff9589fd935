"""A task's written steps as a proposer: each in turn, and then the claim that the goal is done."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from perdure.actions import observation, transitions, verdict, views
from perdure.authority.context import Context
from perdure.checks import runner
from perdure.checks.base import Check
from perdure.loop.base import Move, Proposal, Proposer, Run, Stop, Tick
from perdure.loop.plan import PlannedStep
from perdure.loop.reports import END_OF_A_PLAN, StepReport
from perdure.store.tables import actions
from perdure.store.tables.actions import CLOSED, ActionRow
from perdure.system import crash, ids, secrets

_MOVES: dict[str, Move] = {"stop": "fail", "undo": "undo", "ask": "ask", "continue": "go_on"}
_READ_FILES = ("file", "link", "tree")


class Steps(Proposer):
    name = "steps"
    open_ended = False

    def __init__(self, run: Run, planned: list[PlannedStep]) -> None:
        self._run, self._planned = run, planned
        self._reports: dict[int, StepReport] = {}
        self._redone: set[str] = set()
        self._back_to: int | None = None
        row = run.row
        row.steps = [[one.action_id, secrets.mask(one.request.intent)] for one in planned]
        row.position = min(row.position, len(planned))
        for place, one in enumerate(planned[: row.position]):
            stored = actions.TABLE.get(run.ctx.store, one.action_id)
            if stored is None or (stored.status in CLOSED and stored.free):  # it is new, or its effect was undone
                row.position, row.phase = place, "attempt"
                break

    def is_midway(self) -> bool:
        return self._run.row.position >= len(self._planned) or self._run.row.phase != "attempt"

    def propose(self, tick: Tick) -> Proposal:
        row = self._run.row
        if row.position >= len(self._planned):
            return Proposal(tool="done", intent=END_OF_A_PLAN, claims_done=True, trusted=True)
        planned = self._planned[row.position]
        stored = actions.TABLE.get(self._run.ctx.store, planned.action_id)
        is_owed = row.phase != "attempt" and stored is not None and stored.status == "refuted"
        self._run.spend(rounds=not is_owed)
        return Proposal(
            tool="step",
            intent=planned.request.intent,
            request=planned.request,
            key=planned.request.key,
            earlier=stored if is_owed else None,
            step=planned.step.number,
            trusted=True,
            undo=planned.undo,
            retries=planned.step.retries,
            on_refuted=_MOVES[planned.step.on_refuted],
            on_unknown="ask",
        )

    def update(self, tick: Tick) -> None:
        """Before the run stops short of its goal, go back to a step whose file is gone.

        The file may have been used up by whatever it was for, so only a harmless repeat is made unasked.
        """
        if tick.stop not in (Stop("refuted"), Stop("not_met")) or tick.moves[-1] == "ask":
            return
        ctx = self._run.ctx
        for planned, row, seen in _lost_steps(ctx, self._planned[: self._run.row.position]):
            request, number = planned.request, planned.step.number
            gone = f"What step {number} made is gone ({seen})."
            if (request.repeatable or request.ensure) and not request.at_most_once and row.id not in self._redone:
                self._redone.add(row.id)
                self._back_to = number - 1 if self._back_to is None else self._back_to
                with ctx.store.transaction():
                    transitions.mark_undone(ctx, row, text=gone)
                tick.notes.append(f"{gone} It runs again.")
            else:
                tick.notes.append(f"{gone} If it is safe to repeat:  perdure undo {ids.short(row.id)} -- true")
        if self._back_to is not None:
            tick.stop, tick.moves[-1] = None, "replan"

    def save(self, tick: Tick) -> None:
        row, number = self._run.row, tick.proposed.step
        if self._back_to is not None:
            row.position, row.phase, self._back_to = self._back_to, "attempt", None
            return
        if number is None:
            self._reports = {report.number: report for report in self.steps()}
            row.position = 0  # the next pass gives the steps that were passed over another chance
            return
        if tick.action is not None:
            self._reports[number] = StepReport(
                number=number,
                intent=row.steps[number - 1][1],
                status=tick.action.status,
                action=tick.action,
                undo=tick.undo,
                question=tick.question,
            )
        if not tick.waits:
            row.position, row.phase = number, "attempt"
        crash.point("step.ended")

    def steps(self) -> list[StepReport]:
        ctx, row = self._run.ctx, self._run.row

        def report(number: int, action_id: str, intent: str) -> StepReport:
            if not (stored := number <= row.position and actions.TABLE.get(ctx.store, action_id)):
                return StepReport(number=number, intent=intent)
            action = views.public(ctx, stored, replayed=True)
            return StepReport(number=number, intent=intent, status=action.status, action=action)

        return [self._reports.get(number) or report(number, *step) for number, step in enumerate(row.steps, 1)]


def _lost_steps(ctx: Context, passed: Sequence[PlannedStep]) -> Iterator[tuple[PlannedStep, ActionRow, str]]:
    """Each such step, with its action and what its check reads now."""
    rows = [actions.TABLE.get(ctx.store, one.action_id) for one in passed]
    for place, (planned, row) in enumerate(zip(passed, rows, strict=True)):
        if row is None or row.status != "verified" or row.free or not row.baseline:
            continue
        if any(Check.stored(spec).kind not in _READ_FILES for spec in row.checks):
            continue
        if any(_probes(row) & _probes(later) for later in rows[place + 1 :] if later and later.changed):
            continue  # the plan itself took it back
        evidence = [found.evidence for found in observation.observe(ctx, row, patiently=False)]
        if verdict.left_no_trace(row.baseline, evidence):
            yield planned, row, next(str(runner.public(one)) for one in evidence if one["outcome"] != "held")


def _probes(row: ActionRow) -> set[str]:
    return {Check.stored(spec).probe(row.terms.workspace) for spec in row.checks}
