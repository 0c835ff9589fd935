"""One run of a saga's block: which steps may be attempted, and what follows from the way that the block ends.

An undo is a function, and only the block can give it. So a run that finds the saga being undone goes through the
block again: each step gives back its stored action and attempts nothing, and the undoing goes on at the end.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from perdure.actions import calls, request, results, transitions, views
from perdure.actions.request import Expect, Options, Recover, Request
from perdure.actions.tools import Runnable, Steps, Tool
from perdure.authority.context import Context
from perdure.errors import BadInput, Busy, Error, Fenced, KeyConflict, LeaseLost, StoreError, WrongState
from perdure.records import Action, Blocked, Compensated, Stuck, Unknown
from perdure.sagas import compensation, record
from perdure.sagas.compensation import Step, UndoExpect, has_no_effect
from perdure.sagas.record import COMPENSATED, DONE, SagaRecord
from perdure.store.tables import actions, gaps
from perdure.store.tables.actions import CLOSED, ActionRow
from perdure.system import clock, crash, ids, secrets
from perdure.system.text import error_text, suggest

Pauses = tuple[type[BaseException], ...]

# LangGraph's and Pydantic AI's, by name so that neither is loaded.
_PAUSES = {"GraphBubbleUp", "ApprovalRequired", "CallDeferred"}
# None of these says that the work has failed.
_WAITS = (Unknown, Blocked, Busy, StoreError, Fenced, KeyConflict)


def _leaves(error: BaseException) -> list[BaseException]:
    return (
        [one for inner in error.exceptions for one in _leaves(inner)]
        if isinstance(error, BaseExceptionGroup)
        else [error]
    )


def _named(error: BaseException) -> str:
    """Not the words of a failed action, which would outlast its erasure."""
    if isinstance(action := getattr(error, "action", None), Action):
        return f"the action {ids.short(action.id)} is {action.status}"
    return error_text(error)


class Progress:
    def __init__(self, ctx: Context, key: str, wait: clock.Duration, pause_on: Pauses) -> None:
        kinds = pause_on if isinstance(pause_on, tuple) else (pause_on,)
        if not all(isinstance(one, type) and issubclass(one, BaseException) for one in kinds):
            raise BadInput(f"`pause_on` must be a tuple of exception classes, not {pause_on!r:.80}")
        self.ctx, self.record, self.wait, self._pause_on = ctx, SagaRecord(ctx, key), clock.seconds(wait, "wait"), kinds
        self._held, self._working, self._pid = ExitStack(), threading.Lock(), os.getpid()
        self._row: ActionRow | None = None
        self._turn: ActionRow | None = None
        self._steps: list[Step] = []
        self._halt: BaseException | None = None  # no step follows it, even if the block catches it
        self._was_killed = self._was_turned = self._is_left = False

    # The lease

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        try:
            with self._working:
                if self._is_left:
                    raise WrongState(f"this run of the saga {self.record.name} has ended; call `saga` again")
                yield
        finally:
            if self._is_left:
                self.leave()

    def leave(self) -> None:
        """Let go, now or when the thread that is at work on it is done. A saga still `running` was interrupted."""
        self._is_left = True
        if self._working.acquire(blocking=False):
            try:
                self._held.close()
            finally:
                self._working.release()

    def _require_ours(self) -> ActionRow:
        assert self._row is not None
        if (stored := self.record.get("whole")) is None or stored.attempts != self._row.attempts:
            made = zip(self._steps, self.record.steps(), strict=False)
            is_standing = any(step.undo and not has_no_effect(row) for step, row in made)
            if stored and stored.reason == COMPENSATED and is_standing:
                self.record.stop(stored, "stuck", "A run that had lost its lease has left a step standing")
            raise LeaseLost(f"another process has taken over the saga {self.record.name}")
        return self._row

    def busy(self) -> Busy:
        return Busy(f"another caller is running the saga {self.record.name}, and has not ended in {self.wait:g} s")

    # The block

    def begin(self) -> Steps[bool]:
        """False while another run has it."""
        with self._at_work():
            if self._row:
                raise WrongState(f"this run of the saga {self.record.name} has begun already")
            is_ours, row = actions.TABLE.claim(self.ctx.store, self.record.id, self._held)
            if not is_ours:
                return False
            self._turn = self.record.get("turn")
            self.record.require_own(row, self._turn)
            self._was_turned = self._turn is not None
            if row and row.reason == COMPENSATED:
                raise self._compensated(row)
            if row and row.reason == DONE and not self._turn:
                self._row = row
                self._held.close()
                return True
            self._was_killed = row is not None and (row.status == "running" or row.reason == "interrupted")
            self._row = self.record.start(row)
            crash.point("saga.started")
            if self._turn and not self._needs_the_block(self._turn):
                raise (yield from self._undo(None)) or self._compensated(self._row)
            if row and not self._turn:
                self._require_current(row)
            return True

    def _needs_the_block(self, turn: ActionRow) -> bool:
        if (places := record.noted(turn, "undoable")) is None:
            return True
        return any(row and not has_no_effect(row) for row in map(self.record.get, places))

    def _require_current(self, row: ActionRow) -> None:
        """In the time that a restored store has missed, the saga may have been undone."""
        if not (self.ctx.store.is_behind() and any(row.created_at <= gap.since for gap in gaps.every(self.ctx.store))):
            return
        if place := compensation.seems_undone(self.ctx, self.record.steps()):
            why = f"This store is a copy, and step {place} no longer holds. The saga may have been undone since"
            raise Unknown(self.record.stop(self._require_ours(), "waiting", why))

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Around the whole of one step."""
        if self._row is None or self._is_left:
            raise WrongState(f"a step of the saga {self.record.name} must be made inside its `with` block")
        if self._halt is not None:
            raise self._halt
        try:
            yield
        except BaseException as error:
            self._halt = error
            raise

    def next(
        self,
        intent: str,
        tool: Tool | None,
        expect: Expect,
        undo: Runnable | Tool | None,
        undo_expect: UndoExpect,
        recover: Recover | None,
        options: Options,
    ) -> tuple[str, Action | None]:
        """The next step's key; and its stored action, if it must not be attempted."""
        if unknown := [name for name in options if name not in Options.__annotations__]:
            mend = "its place is its key" if unknown[0] == "key" else suggest(unknown[0], Options.__annotations__)
            raise BadInput(f"a saga's step has no option `{unknown[0]}`; {mend}")
        place, undoing = len(self._steps) + 1, calls.tool_for(undo)
        key = self.record.key_of(place)
        asked = request.build(self.ctx, intent, tool, expect, key=key, recover=recover, **options)
        if undo_expect is not None and undoing is None:
            raise BadInput("`undo_expect` has the checks of an `undo`, and the step has none")
        if not callable(undo_expect) and undo_expect is not None:  # found wanting now, and not when it is needed
            request.build(self.ctx, intent, undoing, undo_expect)
        assert self._row is not None
        if row := self.record.get(place):
            self._require_same(place, asked, row)
        self._steps.append(Step(asked, undoing, undo_expect))
        if self._row.reason == DONE:
            if row is None or row.free or row.status not in CLOSED:
                since = f"its step {place} has been undone since" if row and row.undone else f"without a step {place}"
                raise KeyConflict(f"the saga {self.record.name} was completed, {since}. Use a new key")
        elif self._turn:
            if row is None or row.status not in CLOSED or place == record.noted(self._turn, "refuted"):
                raise self._compensated(self._row)
        else:
            self._require_ours()
            # The kill came between the verdict and the turn. An attempt that the kill itself ended is made again.
            has_failed = row and row.status == "refuted" and row.ending in ("returned", "failed")
            has_paused = row and record.noted(self._row, "paused") == [place, row.attempts]
            if not (row and has_failed and not has_paused and self._was_killed and row.reason != "resolved"):
                return key, None
        result = recover(row.result) if recover and row.terms.result_from_check else row.result
        return key, views.public(self.ctx, row, replayed=True, result=result)

    def _require_same(self, place: int, asked: Request, row: ActionRow) -> None:
        """With no checks to compare, only the intent tells one step from another."""
        with suppress(KeyConflict):
            asked.require_same(self.ctx, row)
            if row.checks or not row.intent or row.intent == secrets.mask(asked.intent):
                return
        raise KeyConflict(
            f"step {place} of the saga {self.record.name} is not the one that an earlier run made, the action "
            f"{ids.short(row.id)}. Run the saga with the same steps, checks and workspace, or use a new key"
        )

    def fail(self, action: Action, tool: Tool | None) -> BaseException:
        """What to raise for a step that is not done. A refuted one turns the saga at once."""
        raised = tool.outcome.exception if tool and tool.outcome else None
        if raised is not None and any(map(self._is_pause, _leaves(raised))):
            assert self._row is not None
            self._row.result = {"paused": [len(self._steps), action.attempts]}  # its verdict is then no failure
            return raised
        if action.status == "refuted":
            with self._at_work():
                self._decide_to_undo(f"Step {len(self._steps)} ({ids.short(action.id)}) was refuted", len(self._steps))
        failure = results.failure(action)
        failure.__cause__ = raised
        return failure

    def _is_pause(self, error: BaseException) -> bool:
        return isinstance(error, self._pause_on) or any(kind.__name__ in _PAUSES for kind in type(error).__mro__)

    # The end

    def end(self, error: BaseException | None) -> Steps[BaseException | None]:
        """`error` left the block. Returns what to raise."""
        if os.getpid() != self._pid:  # a child that the block forked
            return error
        try:
            with self._at_work():
                return (yield from self._end(error))
        finally:
            self.leave()

    def _end(self, error: BaseException | None) -> Steps[BaseException | None]:
        assert self._row is not None
        raised = self._halt if error is None else error
        if self._row.reason == DONE:
            return raised
        causes = [one for cause in (self._halt, error) if cause is not None for one in _leaves(cause)]
        if any(map(self._is_pause, causes)):
            return self._stop("paused", None, raised)
        if not all(isinstance(one, Exception) for one in causes):
            return self._stop("interrupted", None, raised)
        if self._turn:
            return (yield from self._undo(raised)) or (self._compensated(self._row) if self._was_turned else raised)
        if not self._gives_up(error) and (wait := next((one for one in causes if isinstance(one, _WAITS)), None)):
            return self._stop("waiting", self._awaited(wait), raised)
        steps = self.record.steps()
        if not all(map(has_no_effect, steps[len(self._steps) :])):  # this run does not know how to undo those
            short = f"an earlier run made {len(steps)} steps, and this one ended after {len(self._steps)}"
            raised = KeyConflict(f"in the saga {self.record.name}, {short}") if raised is None else raised
            raised.add_note(
                f"The saga {self.record.name} was not undone. It waits for a run that gets as far as before."
            )
            return self._stop("waiting", f"Nothing was undone, since {short}: {_named(raised)}", raised)
        if raised is None and (undone := next((one for one in steps if one.undone), None)):
            why = f"its step {steps.index(undone) + 1} was undone while it ran"
            conflict = KeyConflict(f"the saga {self.record.name} is not complete: {why}. Run it again, or dismiss it")
            return self._stop("waiting", f"It is not complete, since {why}", conflict)
        if raised is None:
            self._finish(steps, DONE)
            return None
        if not steps:
            return self._stop("withdrawn", f"It made no step: {_named(raised)}", raised)
        self._decide_to_undo(f"Its block raised {_named(raised)}", None)
        return (yield from self._undo(raised)) or raised

    def _gives_up(self, error: BaseException | None) -> bool:
        """The block caught a step's refusal, and raised an error of its own."""
        is_refused = isinstance(self._halt, Blocked) and self._halt.action.reason in ("denied", "policy")
        return is_refused and error is not None and not any(isinstance(one, _WAITS) for one in _leaves(error))

    def _awaited(self, cause: BaseException) -> str:
        if cause is self._halt and isinstance(cause, Unknown | Blocked):
            return f"Step {len(self._steps)} ({ids.short(cause.action.id)}) was {cause.action.status}"
        return f"Its block raised {_named(cause)}"

    def _stop(self, reason: str, why: str | None, raised: BaseException | None) -> BaseException | None:
        why = "It is being undone" if self._turn and why is None else why
        with suppress(Error):  # whoever finds it still running knows that it was interrupted
            self.record.stop(self._require_ours(), reason, why)
        return raised

    def _finish(self, steps: list[ActionRow], reason: str, why: str | None = None) -> None:
        crash.point("saga.ending")
        row = self._require_ours()
        with self.ctx.store.transaction():
            for step in steps:
                if step.status == "blocked":
                    transitions.withdraw_request(self.ctx, step.id)
            self.record.stop(row, reason, why)

    def _decide_to_undo(self, why: str, refuted: int | None) -> None:
        crash.point("saga.turning")
        self._require_ours()
        undoable = [place for place, one in enumerate(self._steps, 1) if one.undo]
        self._turn = self.record.turn(why, refuted, len(self._steps), undoable)
        crash.point("saga.turned")

    def _undo(self, cause: BaseException | None) -> Steps[BaseException | None]:
        """None once all is undone."""
        assert self._turn is not None
        steps, known = self.record.steps(), dict(enumerate(self._steps, 1))
        made, undoable = record.noted(self._turn, "made") or 0, record.noted(self._turn, "undoable") or ()
        left, obstacle = [], None
        for place, row in reversed([*enumerate(steps, 1)]):
            if self._is_left:
                return self._stop("interrupted", None, cause)
            self._require_ours()
            had_undo = place in undoable or (place > made and place not in known)
            try:
                how, action = yield from compensation.take_back(self.ctx, row.id, known.get(place), had_undo=had_undo)
            except Exception as error:
                action, cause = views.public(self.ctx, row), error
                obstacle = action, f"The undo of step {place} could not begin: {_named(error)}"
                break
            left += [str(place)] * (how == "left")
            if action is not None and how != "gone":
                obstacle = action, _obstacle(place, action, how)
            if how == "stuck":
                break
            crash.point("saga.undone")
        if obstacle is None:
            kept = f". Left as it is: step {', '.join(left[::-1])}" if left else ""
            self._finish(steps, COMPENSATED, (self._turn.detail or "An earlier run failed") + kept)
            return None
        stuck = Stuck(obstacle[0])
        stuck.add_note(self.record.stop(self._require_ours(), "stuck", obstacle[1]).message)
        stuck.__cause__ = None if isinstance(cause, Compensated) else cause
        return stuck

    def _compensated(self, row: ActionRow) -> Compensated:
        place = self._turn and record.noted(self._turn, "refuted")
        step = self.record.get(place) if place else None
        error = Compensated(views.public(self.ctx, step or row, replayed=True))
        error.add_note(
            f"An earlier run of the saga {self.record.name} failed. It takes no further step; use a new key."
        )
        return error


def _obstacle(place: int, action: Action, how: str) -> str:
    named = ids.short(action.id)
    did_work = action.reason == "diverged" or (action.reason == "unchanged" and action.error is None)
    if action.undoes and did_work and any("reads_as" in spec for spec in action.checks):
        advice = "Resolve it, and give such steps an `undo_expect`"
        return f"The undo of step {place} ({named}) did not put back what the step's checks read. {advice}"
    if action.undoes:
        return f"The undo of step {place} ({named}) was {action.status}"
    if how == "unproven":
        return f"Step {place} ({named}) was refuted, and nothing proves that what changed is its doing. Resolve it"
    if action.status in (*CLOSED, "refuted"):
        return f"Step {place} ({named}) stands, and the last run did not give its `undo`"
    return f"Step {place} ({named}) was {action.status}"
