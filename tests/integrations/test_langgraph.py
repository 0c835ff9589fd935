"""The LangGraph adapter, in real graphs with a scripted model."""

import asyncio
import inspect
import json
import random
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime, tools_condition
from langgraph.store.base import GetOp, InvalidNamespaceError, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, Send, interrupt

import perdure
from perdure.integrations.langgraph import Store, derived, memory_tools, verified

from frameworks import SEND, Promises, hang_up, in_outbox, killed, new_id, sender, sent

THREAD = {"configurable": {"thread_id": "1"}}


def graph_of(tools, script, **options):
    steps = iter(script)

    def model(state):
        calls = [{"name": name, "args": args, "id": new_id()} for name, args in next(steps, [])]
        return {"messages": [AIMessage("(scripted)", tool_calls=calls)]}

    graph = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(**options)


def results(state):
    return [(one.status == "error", one.content) for one in state["messages"] if isinstance(one, ToolMessage)]


def talk(agent, function, script, user=None, **how):
    mine = (lambda runtime: agent.scoped(runtime.context["user"])) if user else agent
    graph = graph_of([verified(mine, **how)(tool(function)), *memory_tools(mine)], script)
    given = ({"messages": ["Go"]}, THREAD)
    if inspect.iscoroutinefunction(function):
        return results(asyncio.run(graph.ainvoke(*given, context={"user": user})))
    return results(graph.invoke(*given, context={"user": user}))


def talk_derived(agent, functions, script):
    own = verified(agent, expect=in_outbox)(tool(sender(agent)))
    tools = derived(agent, [*functions, own, *memory_tools(agent)], in_flight=0)
    return results(graph_of(tools, script).invoke({"messages": ["Go"]}, THREAD))


class TestPromises(Promises):
    talk_derived = staticmethod(talk_derived)
    talk, package, extra = staticmethod(talk), "langgraph", "langgraph"


def checkpointed(agent, script, given):
    with SqliteSaver.from_conn_string(str(agent.workspace / "graph.db")) as saver:
        graph = graph_of([verified(agent)(tool(sender(agent)))], script, checkpointer=saver)
        return results(graph.invoke(given, THREAD, durability="sync"))


def test_a_node_killed_after_its_effects_is_replayed_without_them(agent, home):
    code = "checkpointed(agent, [[SEND]], {'messages': ['Go']})"
    killed(home, __name__, code, {"PERDURE_CRASH_AT": "verdict.committed"})
    assert sent(agent) == ["ana"]
    assert checkpointed(agent, [], None) == [(False, "sent to ana")]
    assert sent(agent) == ["ana"]
    checkpointed(agent, [[SEND]], {"messages": ["Again"]})
    assert sent(agent) == ["ana", "ana"]


def one_node(node, checkpointer=None, store=None, **options):
    graph = StateGraph(MessagesState).add_node("node", node, **options).add_edge(START, "node")
    return graph.compile(checkpointer=checkpointer, store=store)


def test_a_node_that_is_interrupted_or_retried_repeats_no_effect(agent):
    send, returned = verified(agent)(sender(agent)), []

    def node(state):
        returned.append([send("ana"), send(to="ana")])
        if len(returned) == 1:
            hang_up()
        interrupt("Go on?")

    graph = one_node(node, InMemorySaver(), retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph.invoke({"messages": []}, THREAD)
    graph.invoke(Command(resume=True), THREAD)
    assert returned == [["sent to ana"] * 2] * 3 and sent(agent) == ["ana"] * 2


def test_a_replay_finds_the_action_that_its_call_took_over(agent):
    send = verified(agent, approve=True)(sender(agent))

    def node(state):
        send("ana")
        interrupt("Go on?")

    graph = one_node(node, InMemorySaver())
    with pytest.raises(perdure.Blocked) as blocked:
        graph.invoke({"messages": []}, THREAD)
    agent.approve(blocked.value.action.id)
    graph.invoke({"messages": []}, THREAD)
    graph.invoke(Command(resume=True), THREAD)
    assert sent(agent) == ["ana"] and len(agent.actions()) == 1


def test_a_replay_may_pass_another_client_and_a_set_in_another_order(agent):
    clients = []

    @verified(agent)
    def send(client, numbers):
        sender(agent)("ana")

    def node(state):
        clients.append(object())
        send(clients[-1], {0, 8} if len(clients) == 1 else {8, 0})
        interrupt("Go on?")

    graph = one_node(node, InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    graph.invoke(Command(resume=True), THREAD)
    assert len(clients) == 2 and sent(agent) == ["ana"]


def test_identical_tasks_of_one_step_all_run(agent):
    send = verified(agent)(sender(agent))
    graph = StateGraph(MessagesState).add_node("node", lambda state: send("ana") and None)
    graph.add_conditional_edges(START, lambda state: [Send("node", state)] * 4).compile().invoke({"messages": []})
    assert sent(agent) == ["ana"] * 4


def test_a_tool_may_interrupt_and_take_injected_arguments(agent):
    @verified(agent, key=lambda to: to)
    @tool(response_format="content_and_artifact")
    def send(to: str, state: Annotated[dict, InjectedState], runtime: ToolRuntime):
        """Send the letter."""
        interrupt("Really?")
        return sender(agent)(to), len(state["messages"])

    graph = graph_of([send], [[SEND], [SEND]], checkpointer=InMemorySaver())
    assert graph.invoke({"messages": ["Go"]}, THREAD)["__interrupt__"] and sent(agent) == []
    first, second = results(graph.invoke(Command(resume=True), THREAD))
    assert first == (False, "sent to ana") and "not repeated" in second[1] and sent(agent) == ["ana"]


def test_a_tool_works_outside_a_graph(agent):
    send = verified(agent, expect=in_outbox)(tool(sender(agent)))
    assert [send.invoke({"to": "ana"}) for _ in range(2)] == ["sent to ana"] * 2 and sent(agent) == ["ana"] * 2


LABELS = ["a", "ab", "a/b", "%2F", "é😀", " "]
LEAVES = [1, 1.0, "1", True, "true", None, "", "a b", "a  b", "a\n", "a", "\0", "e\u0301", "é", [], [1, "x"], {"k": 1}]


def held(items):
    return sorted(json.dumps([one.namespace, one.key, one.value]) for one in items if one)


@pytest.mark.parametrize("seed", range(3))
def test_the_store_answers_as_in_memory_store_does(agent, seed):
    rng, ours, theirs = random.Random(seed), Store(agent), InMemoryStore()
    labels = LABELS[2 * seed :][:2]

    def path(least, pool=labels):
        return tuple(rng.choices(pool, k=rng.randint(least, 2)))

    def write():
        value = {"n": rng.randint(0, 1), "x": rng.choice(LEAVES)}
        return PutOp(path(1), rng.choice(["", "k/1"]), None if rng.random() < 0.2 else value)

    for _ in range(150):
        ops = [rng.choice([write, write, lambda: GetOp(*write()[:2])])() for _ in range(rng.randint(1, 3))]
        assert [held([one]) for one in ours.batch(ops)] == [held([one]) for one in theirs.batch(ops)]
        order = {rng.choice(["$gt", "$gte", "$lt", "$lte", "$eq", "$ne"]): rng.randint(0, 1)}
        prefix, wanted = path(0), rng.choice([None, {"n": order}, {"x": rng.choice(LEAVES)}])
        found = ours.search(prefix, filter=wanted, limit=99)
        assert held(found) == held(theirs.search(prefix, filter=wanted, limit=99))
        assert ours.search(prefix, filter=wanted, limit=2, offset=1) == found[1:3]
        occupied = InMemoryStore()  # the other goes on listing a namespace that is empty
        occupied.batch([PutOp(one.namespace, one.key, one.value) for one in theirs.search((), limit=99)])
        asked = {name: path(0, [*labels, "*"]) for name in ("prefix", "suffix")}
        asked |= {"max_depth": rng.choice([None, 1]), "offset": rng.randint(0, 1), "limit": rng.randint(1, 5)}
        assert ours.list_namespaces(**asked) == occupied.list_namespaces(**asked)


def test_get_returns_exactly_the_last_put_however_like_the_one_before(agent):
    store = Store(agent)
    for leaf in LEAVES * 2:
        store.put(("a",), "k", {"x": leaf})
        assert json.dumps(store.get(("a",), "k").value) == json.dumps({"x": leaf})


def test_an_item_is_an_unverified_claim_until_it_is_deleted(agent):
    store = Store(agent)
    store.put(("notes",), "a", {"text": "Walks to work"})
    asyncio.run(store.aput(("notes",), "b", {"text": "Drinks\noolong"}))
    (memory,) = agent.recall("oolong")
    assert (memory.status, memory.source, memory.value) == ("unverified", "agent", {"text": "Drinks\noolong"})
    assert [(one.key, one.score) for one in store.search(("notes",), query="oolong")] == [("b", 1), ("a", None)]
    store.delete(("notes",), "b")
    assert store.get(("notes",), "b") is None and agent.recall("oolong") == [] and "oolong" not in agent.wake().text


@pytest.mark.parametrize(
    "value",
    [{"api_key": "abc123def456"}, {"x": (1,)}, {1: "x"}, {"x": date.min}, {"x": float("nan")}, {"x": "x" * 70_000}],
)
def test_a_value_that_cannot_be_kept_as_it_is_is_refused(agent, value):
    store = Store(agent)
    store.put(("a",), "k", {"x": 1})
    with pytest.raises(perdure.BadInput):
        store.put(("a",), "k", value)
    assert store.get(("a",), "k").value == {"x": 1}


def test_a_put_does_not_displace_the_users_word_or_skip_validation(agent):
    agent.tell("Lives in Porto", key="store/a/k", value={"city": "Porto"})
    with pytest.raises(perdure.WrongState):
        Store(agent).put(("a",), "k", {"city": "Oslo"})
    with pytest.raises(InvalidNamespaceError):
        Store(agent).batch([PutOp(("a.b",), "k", {})])


def test_the_store_keeps_each_user_apart(agent):
    Store(agent).put(("notes",), "shared", {})

    async def node(state, runtime):
        await runtime.store.aput(("notes",), runtime.context["user"], {})
        return {"messages": [one.key for one in await runtime.store.asearch(())]}

    graph = one_node(node, store=Store(lambda runtime: agent.scoped(runtime.context["user"])))
    for user in ("ana", "bo"):
        state = asyncio.run(graph.ainvoke({"messages": []}, context={"user": user}))
        assert [one.content for one in state["messages"]] == [user]
    agent.forget(scope="ana")
    assert [len(Store(agent.scoped(user)).search(())) for user in ("ana", "bo")] == [0, 1]


def test_keyed_lists_what_get_would_return(agent):
    for key in ("db", "db.port", "db.😀", "db/", "db.host"):
        agent.remember(f"Shared {key}", key=key)
    agent.scoped("ana").remember("Her own", key="db.port")
    assert [one.text for one in agent.scoped("ana").keyed("db.")] == ["Shared db.host", "Her own", "Shared db.😀"]
    assert len(agent.keyed()) == 5


def test_an_approval_is_bound_to_a_tools_input_given_as_plain_text(agent):
    mailed = []

    @verified(agent, key="mail", approve=True)
    @tool
    def mail(to: str) -> None:
        """Send the mail."""
        mailed.append(to)

    mail.invoke("ana")
    agent.approve(agent.actions("blocked")[0])
    assert "not attempted" in mail.invoke("eve") and mailed == []


def test_a_models_note_cannot_replace_an_item_of_the_store(agent):
    store = Store(agent)
    store.put(("notes",), "drink", {"text": "Likes oolong"})
    answer = memory_tools(agent)[0].invoke({"text": "Likes rum", "key": "store/notes/drink"})
    assert answer.startswith("Refused") and store.get(("notes",), "drink").value == {"text": "Likes oolong"}


def test_what_the_graph_injects_into_a_write_reaches_the_read_that_checks_it(agent):
    cities = {}

    @tool
    def get_profile(runtime: ToolRuntime[dict]) -> dict:
        """The user's profile."""
        return {"city": cities.get(runtime.context["user"])}

    @tool
    async def update_profile(city: str, runtime: ToolRuntime[dict]) -> str:
        """Change it."""
        cities[runtime.context["user"]] = city
        return "saved"

    graph = graph_of(derived(agent, [get_profile, update_profile]), [[("update_profile", {"city": "Porto"})]])
    asyncio.run(graph.ainvoke({"messages": ["Go"]}, THREAD, context={"user": "ana"}))
    assert [(one.status, one.intent) for one in agent.actions()] == [("verified", 'update_profile(city="Porto")')]


def test_a_node_that_is_replayed_after_an_interrupt_gets_the_declared_type(agent):
    @dataclass
    class Ticket:
        id: int
        due: date

    @verified(agent)
    def create() -> Ticket:
        return Ticket(7, date(2030, 1, 2))

    def node(state):
        got.append(create())
        interrupt("Go on?")

    got, graph = [], StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(InMemorySaver())
    graph.invoke({"messages": []}, THREAD)
    graph.invoke(Command(resume=True), THREAD)
    assert (got, len(agent.actions())) == ([Ticket(7, date(2030, 1, 2))] * 2, 1)


def test_a_filter_takes_paths_and_orders_text(agent):
    store = Store(agent)
    for n, role in enumerate(["admin", "guest", "admin"]):
        store.put(("a",), str(n), {"user": {"role": role, "age": n}, "day": f"2026-0{n + 1}", "n": str(n)})
    for wanted, keys in [
        ({"user.role": "admin"}, "02"),
        ({"user.age": {"$gte": 1}}, "12"),
        ({"day": {"$lt": "2026-03"}}, "01"),
        ({"n": {"$gt": 0}}, "12"),
    ]:
        for query in (None, "admin"):
            assert sorted(one.key for one in store.search(("a",), filter=wanted, query=query)) == [*keys]


def test_a_query_finds_only_what_is_indexed(agent):
    store = Store(agent)
    store.put(("a",), "none", {"text": "oolong"}, index=False)
    store.put(("a",), "part", {"text": "oolong", "notes": [{"title": "sencha"}]}, index=["notes[*].title"])
    store.put(("a",), "whole", {"text": "oolong"})

    def scored(query, **options):
        return [(one.key, one.score is not None) for one in store.search(("a",), query=query, **options)]

    assert scored("oolong") == [("whole", True), ("none", False), ("part", False)] and len(agent.recall("oolong")) == 1
    assert scored("oolong", offset=1, limit=1) == [("none", False)] and scored("sencha")[0] == ("part", True)
    store.put(("a",), "none", {"text": "oolong"})
    assert len(agent.recall("oolong")) == 2
