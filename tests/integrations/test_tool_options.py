"""Every way of wrapping a tool takes the same options, and a misspelt one is caught."""

import functools
import inspect
import re
import sys

import pytest

import perdure
from perdure import checks, loop
from perdure.actions.functions import Function
from perdure.actions.request import Options
from perdure.actions.tool_definition import ToolOptions
from perdure.integrations import langgraph, openai_agents
from perdure.integrations.pydantic_ai import Verified
from perdure.toolsets.calls import Call
from perdure.toolsets.open_calls import Run

from support import ROOT, run

WRAPPERS = {
    "agent.tool": lambda agent: agent.tool,
    "loop.tool": lambda agent: loop.tool,
    "langgraph": lambda agent: functools.partial(langgraph.verified, agent),
    "openai_agents": lambda agent: functools.partial(openai_agents.verified, agent, key="one"),
    "pydantic_ai": lambda agent: Verified,
}


def test_a_tool_has_every_option_of_act_but_timeout():
    of_act = inspect.signature(perdure.Agent.act).parameters.keys() - {"self", "intent", "run", "expect", "key"}
    assert ToolOptions.__annotations__.keys() == of_act - {"timeout"} == {*Options.__annotations__, "undo", "recover"}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_every_wrapper_takes_the_same_options_and_gives_the_same_error(agent, wrapper):
    wrap = WRAPPERS[wrapper](agent)
    wrap(intent="Send", **dict.fromkeys(ToolOptions.__annotations__, lambda: None))
    with pytest.raises(perdure.BadInput, match="a tool has no option `at_most_ounce`; did you mean `at_most_once`"):
        wrap(at_most_ounce=True)
    with pytest.raises(perdure.BadInput, match="a tool has no option `timeout`"):
        wrap(timeout=5)


def test_the_loop_applies_each_calls_options(agent, home):
    @loop.tool(
        expect=lambda name: checks.File(name),
        intent=lambda name: f"Reserve {name}",
        ensure=True,
        approve=lambda name: name == "root",
    )
    def reserve(name: str) -> None:
        """Reserve a name."""
        (home / name).write_text("new")

    (home / "ada").write_text("old")
    (home / "task.toml").write_text('goal = "Reserve"\ndone = [{ file = "root" }]\n[policy]\nallow = ["reserve"]')
    script = [{"tool": "reserve", "name": name} for name in ("ada", "bob", "root")]
    loop.run(home, model=loop.Scripted(script), functions=[reserve], agent=agent.name)
    assert [(action.intent, action.status) for action in agent.actions()] == [
        ("(simulated) Reserve ada", "verified"),
        ("(simulated) Reserve bob", "verified"),
        ("(simulated) Reserve root", "blocked"),
    ]
    assert [(home / name).read_text() for name in ("ada", "bob")] == ["old", "new"] and not (home / "root").exists()


def test_a_frameworks_approval_is_bound_as_in_the_first_release(agent):
    """The binding covers the bytecode of the adapter's inner function, so this is a copy of the released one."""
    self = function = awaited = None

    def attempt(**_):
        with self._noting_failure():
            value = function()
        if inspect.isawaitable(value):
            return awaited(value)
        self._returned.append(value)
        return value

    attempt.__name__ = "send"
    call = Call(agent._ctx, Verified(), "send", {"to": "ada"}, Run(), None)
    assert Function(call._attempt(print)).identity() == Function(functools.partial(attempt, to="ada")).identity()


USES = """
import perdure
from perdure import loop
from perdure.integrations import langgraph, openai_agents
from perdure.integrations.pydantic_ai import Verified
from perdure.store.tables.actions import ActionRow

async def uses(agent: perdure.Agent, row: ActionRow) -> None:
    agent.tool(approve=lambda amount: amount > 100, undo=["rm", "x"], wait="5s")
"""
OPTION_USES = """\
    agent.act("Pay", print, expect=[], OPTION=True)
    await agent.aio.act("Pay", print, expect=[], OPTION=True)
    agent.tool(OPTION=True)
    agent.aio.tool(OPTION=True)
    loop.tool(OPTION=True)
    langgraph.verified(agent, OPTION=True)
    openai_agents.verified(agent, OPTION=True)
    Verified(OPTION=True)
    print(row.terms.OPTION)
"""


@pytest.mark.slow
def test_a_misspelt_option_fails_mypy(tmp_path):
    text = USES + OPTION_USES.replace("OPTION", "at_most_once") + OPTION_USES.replace("OPTION", "at_most_ounce")
    (tmp_path / "uses.py").write_text(text)
    ran = run([sys.executable, "-m", "mypy", "--strict", str(tmp_path / "uses.py")], ROOT)
    reported = {int(number) for number in re.findall(r"uses\.py:(\d+): error", ran.out)}
    assert reported == {number for number, line in enumerate(text.split("\n"), 1) if "ounce" in line}, ran.out
