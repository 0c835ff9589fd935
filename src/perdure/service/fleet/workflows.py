"""What Temporal runs and records. Its histories hold an id, counts and seconds, and nothing else of a task.

Histories are replayed against this file, so a change to the order of its commands needs `workflow.patched`.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

RUN, DUE, WAKE, TICKS, MARK_DUE = "perdure.run", "perdure.due", "wake", "perdure.ticks", "perdure.mark_due"
TURNS_IN_A_HISTORY = 20
_AGAIN = RetryPolicy(maximum_interval=timedelta(seconds=30))


@dataclass(frozen=True)
class Order:
    job: str
    heartbeat: float
    pauses: int = 0  # turns in a row that ended in a pause


@dataclass(frozen=True)
class Next:
    ends: bool = False
    wait: float = 0  # seconds before the next turn, which a signal cuts short


@workflow.defn(name=RUN)
class Run:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        """It carries nothing: the next turn finds its cause in the store."""
        self._woken = True

    @workflow.run
    async def run(self, order: Order) -> None:
        for _ in range(TURNS_IN_A_HISTORY):
            self._woken = False
            after: Next = await workflow.execute_activity(
                TICKS,
                order,
                result_type=Next,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=timedelta(seconds=order.heartbeat),
                retry_policy=_AGAIN,
            )
            if after.ends and not self._woken:
                return
            if after.wait:
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=after.wait)
            order = replace(order, pauses=order.pauses + 1 if after.wait and not self._woken else 0)
            if workflow.info().is_continue_as_new_suggested():
                break
        workflow.continue_as_new(order)  # which begins with a turn, so no signal is lost


@workflow.defn(name=DUE)
class Due:
    """What a schedule starts. A task has only one `Run`, whatever wakes it, and a schedule cannot signal."""

    @workflow.run
    async def run(self, job: str) -> None:
        # Local, so that it does not queue behind long turns.
        while not await workflow.execute_local_activity(
            MARK_DUE, job, result_type=bool, start_to_close_timeout=timedelta(minutes=5), retry_policy=_AGAIN
        ):
            await workflow.sleep(60)
