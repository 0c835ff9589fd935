"""The browser's tools in the loop."""

from __future__ import annotations

from functools import partial
from typing import Any

from perdure.actions.tool_definition import Signature
from perdure.browser.refusals import Refusal
from perdure.browser.tools import TOOLS, Browser
from perdure.errors import BadInput, Busy, Forbidden
from perdure.loop.base import Proposal, Run, Stop, Tick
from perdure.loop.tools.base import Call, Performed, Toolset, from_signature, labelled
from perdure.system import values


class Tools(Toolset):
    """Give it to `loop.run` among its `functions`. It offers nothing until the store's settings turn the browser on."""

    def __init__(self, run: Run) -> None:
        self._run, self._simulated, self._was_handed_over = run, False, False
        self._browser = Browser(lambda text: labelled(text, self._simulated), run.progress.working)
        self.tools = [
            from_signature(name, Signature.of(getattr(Browser, verb)), partial(self._plan, name))
            for name, verb in TOOLS.items()
        ]

    def offered(self) -> list[str]:
        return Browser.offered(self._run.as_model)

    def close(self) -> None:
        self._browser.close()

    def _plan(self, name: str, call: Call, /, **arguments: Any) -> Proposal:
        self._simulated = call.simulated
        shown = [values.as_text(value) for part, value in arguments.items() if part != "token"]
        intent = call.intent(" ".join([f"Browser: {TOOLS[name]}", *shown]))
        return Performed(tool=name, intent=intent, perform=partial(self._perform, name, arguments))

    def _perform(self, name: str, arguments: dict[str, Any], tick: Tick) -> None:
        run = self._run
        try:
            tick.output, tick.action, _ = self._browser.call(run.as_model, name, arguments)
            self._was_handed_over = False
        except (Refusal, BadInput, Busy, Forbidden) as error:
            tick.refuse(f"{error.code}: {error}")
            tick.action = error.action if isinstance(error, Refusal) else None
            if error.code == "handed_over":
                # The model can do nothing about it. If other sites are free, it has one turn to go to them.
                if self._was_handed_over or "browser_open" not in self.offered():
                    tick.stop, tick.waits = Stop("blocked", str(error)), True
                else:
                    tick.action, self._was_handed_over = None, True
        if tick.action is not None:
            run.is_judged = run.invariants_hold = False
        if self._browser.has_shown_a_page:
            run.row.state["has_read_pages"] = True
