"""What is stored of a saga. All of it is actions, whose keys and verdicts outlast an erasure, a prune and an export.

saga:KEY:1, :2, …   its steps, each with its undo
saga:KEY:whole      how it stands. It is `running` under the lease that keeps other runs out
saga:KEY:turn       the decision to undo it. Nothing takes that back, so no step is attempted once it exists
"""

from __future__ import annotations

from functools import cache
from itertools import count, takewhile
from typing import Any

from perdure.actions import decisions, recovery, transitions, views
from perdure.actions.request import id_for_key
from perdure.authority.context import Context
from perdure.errors import KeyConflict, WrongState
from perdure.records import Action, ActionStatus, SagaInfo
from perdure.store.tables import actions
from perdure.store.tables.actions import ActionRow, Terms
from perdure.system import clock, ids, limits, secrets
from perdure.system.text import one_line, required, storable

DONE, COMPENSATED = "completed", "compensated"
_KEY_CHARS = limits.NAME_CHARS - 32  # with room for what a step's key adds


class SagaRecord:
    def __init__(self, ctx: Context, key: str) -> None:
        self.ctx, self.key = ctx, required(key, "the saga's key", _KEY_CHARS)
        self.name = one_line(secrets.mask(key), 200)
        self.id = self.id_of("whole")

    def key_of(self, part: int | str) -> str:
        return f"saga:{self.key}:{part}"

    def id_of(self, part: int | str) -> str:
        return id_for_key(self.ctx, self.key_of(part))

    def get(self, part: int | str) -> ActionRow | None:
        return actions.TABLE.get(self.ctx.store, self.id_of(part))

    def require_own(self, *rows: ActionRow | None) -> None:
        """Any caller can give an action one of these keys. It must not be overwritten, or pass for a decision."""
        for row in filter(None, rows):
            if row.checks or row.terms.command or row.deadline:
                raise KeyConflict(f"the action {ids.short(row.id)} has a key of the saga {self.name}; use a new key")

    def steps(self) -> list[ActionRow]:
        return [*filter(None, takewhile(bool, map(self.get, count(1))))]

    def _new(self, part: str, intent: str, status: ActionStatus) -> ActionRow:
        now = clock.now()
        return ActionRow(
            id=self.id_of(part),
            space=self.ctx.space,
            key=f"saga:{secrets.mask(self.key)}:{part}",
            intent=intent,
            status=status,
            checks=[],
            terms=Terms(workspace=self.ctx.exact_workspace, author=self.ctx.role),
            created_at=now,
            updated_at=now,
        )

    def start(self, earlier: ActionRow | None) -> ActionRow:
        """Each run is an attempt, so one that has lost its lease can tell that another has begun."""
        row = self._new("whole", f"Saga {self.name}", "running")
        if earlier:
            row.n, row.created_at, row.result = earlier.n, earlier.created_at, earlier.result
        row.attempts = (earlier.attempts if earlier else 0) + 1
        transitions.keep_saga(self.ctx, row, "saga.started")
        return row

    def turn(self, why: str, refuted: int | None, made: int, undoable: list[int]) -> ActionRow:
        row = self._new("turn", f"Decide to undo the saga {self.name}", "unchecked")
        row.attempts, row.reason, row.detail = 1, "turned", said(why)
        row.result = {"refuted": refuted, "made": made, "undoable": undoable}
        # As an action's entry, so that a salvage which has only the journal brings the row back.
        transitions.keep_saga(self.ctx, row, "action.unchecked")
        return row

    def stop(self, row: ActionRow, reason: str, why: str | None = None) -> Action:
        ended: dict[str, ActionStatus] = {DONE: "unchecked", COMPENSATED: "refuted"}
        row.status, row.reason, row.detail = ended.get(reason, "blocked"), reason, why and said(why)
        transitions.keep_saga(self.ctx, row, f"saga.{reason}")
        return views.public(self.ctx, row)


def said(text: str) -> str:
    return one_line(secrets.mask(storable(text[: limits.VALUE_CHARS])), 500)


def noted(row: ActionRow, name: str) -> Any:
    """From one of the saga's own rows. None if it was erased."""
    return row.result.get(name) if isinstance(row.result, dict) else None


def listed(ctx: Context, *, unfinished: bool, all_scopes: bool) -> list[SagaInfo]:
    statuses = ["running", "blocked"] + ["unchecked", "refuted"] * (not unfinished)
    rows, owning = decisions.settled_rows(ctx, statuses, all_scopes), cache(ctx.owning)
    found = [_info(owning(row.space), row, key) for row in rows if (key := views.saga_of(row)) is not None]
    return [one for one in found if not (unfinished and one.status == "dismissed")]


def _info(ctx: Context, row: ActionRow, key: str) -> SagaInfo:
    names = {None: "running", "withdrawn": "dismissed"}
    status: Any = names.get(row.reason, row.reason)
    told, changed = views.message(row).partition(": ")[2], clock.moment(row.updated_at)
    return SagaInfo(id=row.id, key=key, scope=ctx.scope, status=status, message=told, updated_at=changed)


def dismiss(ctx: Context, saga_id: str) -> Action:
    """Only the listing goes. It goes on from where it stopped if it is run again."""
    ctx.require_operator("dismiss")
    recovery.settle_if_orphaned(ctx, (found := decisions.find(ctx, saga_id, None, [ctx.space])).id)
    with ctx.store.transaction():
        row = actions.TABLE.find(ctx.store, found.id, [ctx.space])
        if views.saga_of(row) is None or row.status != "blocked":
            raise WrongState(f"{ids.short(row.id)} is not a saga that has stopped, or a run that fell short")
        row.reason = "withdrawn"
        transitions.keep_saga(ctx, row, "saga.dismissed")
    return views.public(ctx, row)
