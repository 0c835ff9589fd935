"""An agent without perdure, for showing that the checker finds faults: it believes its tools, and retries a failure."""

from types import SimpleNamespace

from simulator.driver import Driver
from simulator.schedules import Event


class NaiveDriver(Driver):
    def step(self, step):
        if not isinstance(step, Event) or step.kind == "idle":
            super().step(step)

    def act(self, calling):
        if getattr(self.latest.get(calling.action.key), "status", None) != "verified":
            try:
                self.run_tool(calling)
            except Exception:
                if calling.action.undo:
                    self.run_undo(calling.action)
                return SimpleNamespace(status="refuted", reason=None)
        return SimpleNamespace(status="verified", reason=None)

    intend = act
