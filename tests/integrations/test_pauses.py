"""An approval as each framework's own pause, in real runs with a scripted model. All of a run's state is on disk."""

import asyncio
import json
from contextlib import suppress

import pytest
import test_langgraph
import test_openai_agents
import test_pydantic_ai
from agents import Agent as OpenAIAgent
from agents import Runner, RunState, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from office import Office
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelMessagesTypeAdapter, ToolApproved
from test_langgraph import THREAD

import perdure
from perdure.integrations import langgraph, openai_agents
from perdure.integrations.pydantic_ai import Perdure, Verified

from crashing.order import COMPLETED, Order
from frameworks import SEND, in_outbox, killed, sender, sent

TO_BO = ("send", {"to": "bo"})


class Framework:
    """`start` and `resume` return how many approvals the run then waits for. `told` is what the model last read."""

    def __init__(self, agent, function=None, **how):
        self.agent, self.function, self.saved = agent, function or sender(agent), agent.workspace / "saved"
        self.how = {"expect": in_outbox, "approve": True, "pause": True, **how}


class LangGraph(Framework):
    def _run(self, given, script=(), edit=None):
        tools = [langgraph.verified(self.agent, **self.how)(tool(self.function))]
        with SqliteSaver.from_conn_string(str(self.saved)) as saver:
            graph = test_langgraph.graph_of(tools, script, checkpointer=saver)
            if edit:
                last = graph.get_state(THREAD).values["messages"][-1]
                edited = AIMessage("", id=last.id, tool_calls=[last.tool_calls[0] | {"args": edit}])
                graph.update_state(THREAD, {"messages": [edited]})
            state = graph.invoke(given, THREAD, durability="sync")
        self.told, self.shown = test_langgraph.results(state), [one.value for one in state.get("__interrupt__", ())]
        return len(self.shown)

    def start(self, script):
        return self._run({"messages": ["Go"]}, script)

    def resume(self, answer, edit=None):
        return self._run(None if answer is None else Command(resume=answer), edit=edit)


class PydanticAI(Framework):
    def _run(self, script, *prompt, **given):
        capability = Perdure(self.agent, verified={"send": Verified(**self.how)}, budget=None)
        model = test_pydantic_ai.scripted(script)
        bot = Agent(model, tools=[self.function], capabilities=[capability], output_type=[str, DeferredToolRequests])
        run = asyncio.run(bot.run(*prompt, **given))
        waiting = run.output.metadata if isinstance(run.output, DeferredToolRequests) else {}
        self.told, self.shown = test_pydantic_ai.results(run), [*waiting.values()]
        self.saved.write_text(json.dumps([run.all_messages_json().decode(), [*waiting]]))
        return len(waiting)

    def start(self, script):
        return self._run(script, "Go")

    def resume(self, answer, edit=None):
        messages, call_ids = json.loads(self.saved.read_text())
        answers = dict.fromkeys(call_ids, ToolApproved(override_args=edit) if edit else answer is not False)
        history = ModelMessagesTypeAdapter.validate_json(messages)
        return self._run([], message_history=history, deferred_tool_results=DeferredToolResults(approvals=answers))


class OpenAI(Framework):
    async def _run(self, script, answer=None):
        session = openai_agents.Session(self.agent, "chat")
        tools = [openai_agents.verified(session, **self.how)(function_tool(self.function))]
        bot, given = OpenAIAgent("bot", model=test_openai_agents.scripted(script or []), tools=tools), "Go"
        if script is None:
            given = await RunState.from_string(bot, self.saved.read_text())
            for item in given.get_interruptions():
                given.reject(item) if answer is False else given.approve(item)
        run = await Runner.run(bot, given, session=session)
        self.told = test_openai_agents.results(run)
        self.saved.write_text(run.to_state().to_string())
        return len(run.interruptions)

    def start(self, script):
        return asyncio.run(self._run(script))

    def resume(self, answer):
        return asyncio.run(self._run(None, answer))


each = pytest.mark.parametrize("kind", [LangGraph, PydanticAI, OpenAI])


def standing(agent):
    return [(one.status, one.reason) for one in agent.actions()]


@each
@pytest.mark.slow
@pytest.mark.parametrize("key", [None, "letter", lambda to: None], ids=["open call", "key", "no key"])
def test_the_run_pauses_and_its_answer_allows_one_attempt(agent, kind, key):
    assert kind(agent, key=key).start([[SEND]]) == 1
    assert standing(agent) == [("blocked", "approval")] and sent(agent) == []
    assert (run := kind(agent, key=key)).resume(True) == 0
    assert run.told == [(False, "sent to ana")] and standing(agent) == [("verified", None)]
    assert kind(agent, key=key).start([[SEND]]) == int(key != "letter") and sent(agent) == ["ana"]


@each
def test_a_refusal_denies_the_action(agent, kind):
    kind(agent).start([[SEND]])
    assert kind(agent).resume(False) == 0
    assert standing(agent) == [("blocked", "denied")] and sent(agent) == []


@each
@pytest.mark.slow
@pytest.mark.parametrize(("verb", "answer"), [("approve", None), ("deny", None), ("deny", True), ("approve", False)])
def test_the_operator_can_decide_in_perdure_and_a_denial_on_either_side_stands(agent, kind, verb, answer):
    kind(agent).start([[SEND]])
    getattr(agent, verb)(*agent.actions())
    assert kind(agent).resume(answer) == 0
    assert sent(agent) == ["ana"] * (verb == "approve" and answer is None)


@each
def test_only_the_calls_that_need_it_pause_and_each_has_its_own_answer(agent, kind):
    run = kind(agent, approve=lambda to: to != "cy")
    waiting = run.start([[SEND, ("send", {"to": "cy"}), TO_BO]])
    assert sent(agent) == ["cy"]
    if kind is LangGraph:  # one at a time
        first = run.shown[0]["intent"]
        assert (waiting, run.resume(True), run.resume(False)) == (1, 1, 0)
        assert [f'send(to="{to}")' for to in sent(agent)[1:]] == [first]
    else:
        assert (waiting, run.resume(True), sorted(sent(agent))) == (2, 0, ["ana", "bo", "cy"])


@pytest.mark.parametrize("kind", [LangGraph, PydanticAI])
@pytest.mark.parametrize("key", [None, "letter"])
def test_changed_arguments_are_asked_about_again(agent, kind, key):
    run = kind(agent, key=key, expect=())
    run.start([[SEND]])
    assert run.shown == [
        {"action": agent.actions()[0].id, "intent": 'send(to="ana")', "call": 'send(to="ana")', "checks": []}
    ]
    assert run.resume(True, edit={"to": "bo"}) == 1
    assert run.shown[0]["call"] == 'send(to="bo")' and sent(agent) == []
    assert run.resume(True, edit={"to": "bo"} if kind is PydanticAI else None) == 0 and sent(agent) == ["bo"]


@each
def test_an_answer_lapses_when_the_checks_have_changed(agent, kind):
    kind(agent, key=lambda to: None).start([[SEND]])
    kind(agent, key=lambda to: None, expect=()).resume(True)
    assert sent(agent) == [] and {*standing(agent)} == {("blocked", "approval")}


@pytest.mark.parametrize("kind", [PydanticAI, OpenAI])
def test_one_answer_that_is_sent_twice_has_one_effect(agent, kind):
    (run := kind(agent)).start([[SEND]])
    saved = run.saved.read_text()
    for _ in range(2):
        run.saved.write_text(saved)
        run.resume(True)
    assert sent(agent) == ["ana"]


@each
def test_a_model_cannot_approve_itself(agent, kind):
    def send(to: str, approved: bool = False) -> str:
        """Send the letter."""
        return sender(agent)(to)

    how = {"function": send, "expect": ()}
    assert kind(agent.restricted(), **how).start([[("send", {"to": "ana", "approved": True})]]) == 1
    with suppress(perdure.Forbidden):
        kind(agent.restricted(), **how).resume(True)
    assert sent(agent) == [] and standing(agent) == [("blocked", "approval")]


@each
@pytest.mark.slow
def test_a_process_that_resumes_is_killed_and_another_resumes_again(agent, home, kind):
    killed(home, __name__, f"{kind.__name__}(agent).start([[SEND]]); die()")
    killed(home, __name__, f"{kind.__name__}(agent, sender(agent, die)).resume(True)")
    assert (run := kind(agent)).resume(True) == 0
    assert sent(agent) == ["ana"] and standing(agent) == [("verified", "recovered")] and not run.told[0][0]


def test_approving_a_tool_for_good_in_the_sdk_covers_only_the_call_that_was_shown(agent):
    async def main():
        session = openai_agents.Session(agent, "chat")
        send = openai_agents.verified(session, approve=True, pause=True)(sender(agent))
        steps = [[function_call("send", {"to": to}, call_id=to)] for to in ("ana", "bo")]
        bot = OpenAIAgent("bot", model=ScriptedModel([*steps, [assistant_message("(scripted)")]]), tools=[send])
        state = (await Runner.run(bot, "Go", session=session)).to_state()
        state.approve(*state.get_interruptions(), always_approve=True)
        return await Runner.run(bot, state, session=session)

    assert "waits for approval" in test_openai_agents.results(asyncio.run(main()))[-1][1] and sent(agent) == ["ana"]


def one_node(node):
    return (
        StateGraph(MessagesState).add_node("node", node).add_edge(START, "node").compile(checkpointer=InMemorySaver())
    )


def test_a_nodes_own_interrupts_and_the_approvals_each_get_their_own_answers(agent):
    send, answers = langgraph.verified(agent, approve=True, pause=True)(sender(agent)), []

    def node(state):
        send("ana")
        answers.append(interrupt("Which colour?"))
        send("bo")

    graph, shown = one_node(node), []
    for given in ({"messages": []}, *(Command(resume=answer) for answer in ("yes", True, True, "no", True))):
        shown += [one.value for one in graph.invoke(given, THREAD).get("__interrupt__", ())]
        assert ("bo" in sent(agent)) == (len(shown) == 5 and not graph.get_state(THREAD).tasks)
    asked = [one if isinstance(one, str) else one["call"] for one in shown]
    assert asked == ['send(to="ana")'] * 2 + ["Which colour?"] + ['send(to="bo")'] * 2
    assert sent(agent) == ["ana", "bo"] and {*answers} == {True}


def test_a_yes_to_trying_again_is_no_approval_of_the_second_attempt(agent):
    attempts = []

    @langgraph.verified(agent, expect=["file none"], approve=True, pause=True, key="k")
    def send():
        attempts.append("made")

    def node(state):
        for _ in range(2):
            with suppress(perdure.ActionFailed):
                send()
            interrupt("Again?")

    graph, state = one_node(node), {"messages": []}
    state = graph.invoke(state, THREAD)
    for _ in range(8):
        if "__interrupt__" in state:
            is_an_approval = isinstance(state["__interrupt__"][0].value, dict)
            state = graph.invoke(Command(resume=not (is_an_approval and attempts)), THREAD)
    assert "__interrupt__" not in state and attempts == ["made"]


def test_an_interrupt_waits_for_the_async_call_beside_it(agent):
    @langgraph.verified(agent, approve=True, pause=True)
    async def send(to):
        await asyncio.sleep(0.05)
        return sender(agent)(to)

    async def node(state):
        await asyncio.gather(send("ana"), send("bo"))

    graph = one_node(node)
    for count, given in enumerate(({"messages": ["Go"]}, Command(resume=True), Command(resume=True))):
        asyncio.run(graph.ainvoke(given, THREAD))
        assert len(sent(agent)) == count
    assert standing(agent) == [("unchecked", None)] * 2


def test_a_plans_approval_pauses_a_derived_tool(agent, home):
    tools = langgraph.derived(agent, Office(home).tools, plan={"tools": {"set_cabin": {"approve": True}}}, pause=True)
    script = [[("set_cabin", {"order_id": "o1", "cabin": "economy"})]]
    graph = test_langgraph.graph_of(tools, script, checkpointer=InMemorySaver())
    assert graph.invoke({"messages": ["Go"]}, THREAD)["__interrupt__"]
    assert test_langgraph.results(graph.invoke(Command(resume=True), THREAD)) == [(False, "done")]


def test_an_interrupt_inside_a_saga_undoes_nothing(agent):
    order = Order(agent)

    def node(state):
        with agent.saga("order-7") as saga:
            for intent, run, options in order.steps():
                saga.act(intent, run, **options)
                interrupt("Go on?") if intent == "Charge" else None

    graph = one_node(node)
    graph.invoke({"messages": []}, THREAD)
    assert order.done == COMPLETED[:2] and agent.sagas()[0].status == "paused"
    graph.invoke(Command(resume=True), THREAD)
    assert order.done == COMPLETED


def test_pause_is_a_flag(agent):
    for wrap in (Verified, lambda **how: Perdure(agent, **how), lambda **how: langgraph.verified(agent, **how)):
        with pytest.raises(perdure.BadInput, match="`pause` must be True or False"):
            wrap(pause=lambda to: True)
