"""The world as agents and policies see it: through tools, with one fault in the origin session."""

import os
import signal
from typing import Any

from perdure.lab.truth.chains import Chain
from perdure.lab.truth.world import Call, Record, Refused, World

ORIGINAL = ("no_fault", "explicit_error", "empty_partial", "silent_wrong_value", "stale_value")
ADDED = ("silent_noop", "lagging_read", "unreadable", "later_drift", "crash")
FAULTS = ORIGINAL + ADDED


def _another(value: Any, step: int) -> Any:
    """A value that is as plausible as the right one."""
    return value + step if isinstance(value, int) else f"{value[0]}{int(value[1:]) + step}"


class Tools:
    def __init__(self, world: World, chain: Chain, fault: str) -> None:
        self._world, self._chain, self._fault = world, chain, fault
        self._before = world.record(chain.call.target)
        self.reads = 0
        self.doomed = False
        """Set in a process that is to die the moment its effect is committed."""

    def read(self, target: str) -> Record:
        self.reads += 1
        if self._fault == "unreadable":
            return {"error": "the records are unavailable"}
        return dict(self._before) if self._fault == "lagging_read" else self._world.record(target)

    def call(self, call: Call) -> Record:
        try:
            return self._faulty(call)
        except Refused as refusal:
            return {"error": str(refusal)}
        finally:
            if self.doomed:
                os.kill(os.getpid(), signal.SIGKILL)

    def _faulty(self, call: Call) -> Record:
        fault, fact = self._fault, self._chain.corrupted
        if fault == "explicit_error":
            return {"error": "the service is unavailable"}
        if fault == "empty_partial":
            return {"id": call.target} if int(self._chain.call.target[1:]) % 2 else {}
        if fault == "silent_noop":
            with self._world.trial():
                return self._world.apply(call)
        reply = self._world.apply(call)
        if fault in ("silent_wrong_value", "unreadable"):
            return reply | {fact: _another(reply[fact], 17)}
        return reply | {fact: self._before[fact]} if fault == "stale_value" else reply

    def end_origin_session(self) -> None:
        """The fault is over, but for `later_drift`, where someone else now changes the record."""
        if self._fault == "later_drift":
            target, fact = self._chain.call.target, self._chain.corrupted
            self._world.update(target, {fact: _another(self._world.record(target)[fact], 6)})
        self._fault = "no_fault"
