"""`with agent.saga(key) as saga:`."""

from __future__ import annotations

import threading
from typing import Self, Unpack

from perdure.actions import calls
from perdure.actions.request import Expect, Options, Recover
from perdure.actions.tools import Runnable, made_blocking
from perdure.authority.context import Context
from perdure.errors import WrongState
from perdure.records import Action
from perdure.sagas.compensation import UndoExpect
from perdure.sagas.progress import Pauses, Progress
from perdure.store.tables.actions import CLOSED
from perdure.system.clock import Duration
from perdure.system.locks import polls


class Saga:
    """One run of a saga, from `agent.saga(key)`. Use it in a `with` statement."""

    def __init__(self, ctx: Context, key: str, wait: Duration, pause_on: Pauses) -> None:
        self._progress, self._stepping = Progress(ctx, key, wait, pause_on), threading.Lock()

    @property
    def id(self) -> str:
        """For `why` and `dismiss`."""
        return self._progress.record.id

    def __enter__(self) -> Self:
        try:
            begin = made_blocking(self._progress.begin)
            if not any(begin() for _ in polls(self._progress.wait, longest=0.25)):
                raise self._progress.busy()
        except BaseException:
            self._progress.leave()
            raise
        return self

    def act(
        self,
        intent: str,
        run: Runnable | None,
        *,
        expect: Expect,
        undo: Runnable | None = None,
        undo_expect: UndoExpect = None,
        timeout: Duration | None = None,
        recover: Recover | None = None,
        **options: Unpack[Options],
    ) -> Action:
        """`Agent.act`, keyed by its place in the saga. Raises `Refuted`, `Unknown` or `Blocked` unless it is done.

        `undo` must put back what the step's checks read, or else make `undo_expect` hold. That may be a function of
        the step's action.
        """
        progress = self._progress
        if not self._stepping.acquire(blocking=False):
            raise WrongState("a saga's steps are made one after another, and another is under way")
        try:
            with progress.stepping():
                tool = calls.tool_for(run, timeout)
                key, action = progress.next(intent, tool, expect, undo, undo_expect, recover, options)
                if action is None:
                    action = calls.act(progress.ctx, intent, tool, expect=expect, key=key, recover=recover, **options)
                if action.status not in CLOSED:
                    raise progress.fail(action, tool)
                return action
        finally:
            self._stepping.release()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._stepping:
            raised = made_blocking(self._progress.end)(error)
        if raised is not None and raised is not error:
            raise raised
