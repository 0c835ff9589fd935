"""An order as a saga. Every tool that has an effect leaves a line in `done`, so a double or a wrong order shows."""

import asyncio
import os

from perdure import checks


class Order:
    """It fails at `fails`: `ship` is refuted, and `block` raises after the charge. It is killed after `dies_after`."""

    def __init__(self, agent, fails=None, dies_after=None):
        self.agent, self.home, self.fails, self.dies_after = agent, agent.workspace, fails, dies_after

    @property
    def done(self):
        return (self.home / "done").read_text().split() if (self.home / "done").exists() else []

    def _did(self, what):
        with (self.home / "done").open("a") as file:
            file.write(f"{what}\n")
        self._may_die(what)

    def _may_die(self, what):
        if what == self.dies_after:
            os.kill(os.getpid(), 9)

    def reserve(self):
        (self.home / "held").touch()
        self._did("reserve")

    def release(self):
        (self.home / "held").unlink()
        self._did("release")

    def charge(self):
        self._did("charge")

    def refund(self):
        self._did("refund")

    def ship(self):
        if self.fails == "ship":
            raise RuntimeError("no courier")
        self._did("ship")

    def steps(self):
        def noted(what):
            return checks.File("done", contains=what)

        yield "Reserve", self.reserve, {"expect": ["file held"], "undo": self.release}
        self._may_die("step 1")
        yield "Charge", self.charge, {"expect": noted("charge"), "undo": self.refund, "undo_expect": noted("refund")}
        self._may_die("step 2")
        if self.fails == "block":
            raise ValueError("the address is not valid")
        yield "Ship", self.ship, {"expect": noted("ship")}
        self._may_die("step 3")

    def run(self, **how):
        with self.agent.saga("order-7", **how) as saga:
            return [saga.act(intent, tool, **options) for intent, tool, options in self.steps()]

    def run_async(self):
        def awaited(function):
            async def tool():
                await asyncio.sleep(0)
                function()

            return tool

        async def main():
            async with self.agent.aio.saga("order-7") as saga:
                for intent, tool, options in self.steps():
                    undo = {"undo": awaited(options["undo"])} if "undo" in options else {}
                    await saga.act(intent, awaited(tool), **options | undo)

        asyncio.run(main())


COMPLETED = ["reserve", "charge", "ship"]
COMPENSATED = ["reserve", "charge", "refund", "release"]
