"""A task with its variables filled in: a request for each step, all validated before the first one runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from perdure.actions import request as requests
from perdure.actions.commands import Command
from perdure.actions.request import Request
from perdure.authority.context import Context
from perdure.checks import parser, permissions
from perdure.checks.base import Check
from perdure.checks.pins import Pins
from perdure.errors import BadInput, KeyConflict
from perdure.loop import variables
from perdure.loop.task import CheckTable, Step, Task, check_place
from perdure.loop.task_items import Item
from perdure.store.tables import actions
from perdure.system import secrets

Echo = Callable[[str, str], None]
AFRESH = "Pass --fresh to leave the unfinished run and start a new one"


@dataclass(frozen=True)
class PlannedStep:
    step: Step
    action_id: str
    request: Request
    undo: Command | None


class Planner:
    def __init__(self, ctx: Context, task: Task, fixed: Mapping[str, str]) -> None:
        """`fixed` has the values that the run already stored. The others are found now, in the file's order."""
        self._ctx, self.task = ctx, task
        self.values = dict(fixed)
        with task.source.place("[vars]", "vars"):
            self.credentials = {name: variables.credential(name, ref) for name, ref in task.credentials.items()}
            for name, definition in task.variables.items():
                if name not in self.values:
                    env = {**self.values, **self.credentials, **ctx.child_environment()}
                    self.values[name] = variables.value_of(name, definition, task.workspace, env)
        for name, value in task.overrides.items():
            if self.values[name] != value:
                raise BadInput(f"the unfinished run fixed {name} as {self.values[name]!r:.80}. {AFRESH}")
        self.in_use = {name: self.values[name] for name in task.variables}

    def text(self, written: str) -> str:
        return str(variables.fill(written, self.values))

    def checks(self, tables: list[CheckTable], key: str, step: int | None = None) -> list[Check]:
        checks = []
        for position, table in enumerate(tables, 1):
            with self.task.source.place(check_place(key, position, step), key, step=step):
                checks.append(parser.parse(variables.fill_check(table, self.in_use, self.task.credentials)))
                permissions.admit(self._ctx, checks[-1:], for_action=step is not None)
        return checks

    def item_checks(self, item: Item) -> list[Check]:
        with item.place("done"):
            checks = [parser.parse(variables.fill_check(one, self.in_use, self.task.credentials)) for one in item.done]
            permissions.admit(self._ctx, checks)
        return checks

    def steps(self, run_id: str, pins: Pins | None, echo: Echo | None) -> list[PlannedStep]:
        planned: dict[str, PlannedStep] = {}
        for step in self.task.steps:
            with self.task.source.place(f"step {step.number}", step=step.number):
                one = self._step(step, run_id, pins, echo)
                if earlier := planned.get(one.action_id):
                    raise BadInput(f"its `key` is also that of step {earlier.step.number}; a key names one action")
                self._require_unchanged(one)
                planned[one.action_id] = one
        return list(planned.values())

    def _step(self, step: Step, run_id: str, pins: Pins | None, echo: Echo | None) -> PlannedStep:
        def command(line: str | list[str] | None) -> Command | None:
            if line is None:
                return None
            return Command(line, timeout=step.timeout, variables=self.in_use, hidden=self.credentials, echo=echo)

        key = f"{run_id}:{step.number}" if step.key is None else self.text(step.key)
        # The operator wrote the task, and its targets may differ from run to run.
        flags: requests.Flags = step.flags | {"rebind": True}
        request = requests.build(
            self._ctx,
            self.text(step.intent),
            command(step.run),
            self.checks(step.expect, "expect", step.number),
            key=key,
            in_flight=step.in_flight,
            **flags,
        )
        request.quiet, request.pins = True, pins
        return PlannedStep(step, requests.id_for_key(self._ctx, key), request, command(step.undo))

    def _require_unchanged(self, planned: PlannedStep) -> None:
        """A step that was edited or moved since it ran must not pass for done on the strength of its position."""
        row = actions.TABLE.get(self._ctx.store, planned.action_id)
        if row is None:
            return
        if planned.step.key is not None:
            planned.request.require_same(self._ctx, row)
            return
        try:
            planned.request.require_same(self._ctx, row)
        except KeyConflict:
            raise KeyConflict(f"its checks are not those that it had when this run began. {AFRESH}") from None
        intent = planned.request.intent
        if not row.checks and row.intent != secrets.mask(intent) and not secrets.may_stand_for(row.intent, intent):
            raise KeyConflict(f"this run began with another step in this place. {AFRESH}")
