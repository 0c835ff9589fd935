"""The OpenAI Agents SDK adapter, in real runs with a scripted model."""

import asyncio
import random

import pytest
from agents import Agent, RunContextWrapper, Runner, SessionSettings, SQLiteSession, function_tool, set_tracing_disabled
from agents.memory import Session as SessionProtocol
from agents.testing import ScriptedModel, assistant_message, function_call

import perdure
from perdure.integrations.openai_agents import Session, derived, memory_tools, verified

from frameworks import SEND, Promises, in_outbox, killed, new_id, sender, sent
from support import store_bytes

set_tracing_disabled(True)


def scripted(script):
    steps = [[function_call(name, args, call_id=new_id()) for name, args in step] for step in script]
    return ScriptedModel([*steps, [assistant_message("(scripted)")]])


def results(run):
    outputs = [item.raw_item["output"] for item in run.new_items if item.type == "tool_call_output_item"]
    return [(text.startswith("Error."), text) for text in outputs]


def talk(agent, function, script, user=None, **how):
    session = Session(agent.scoped(user) if user else agent, "chat")
    mine = (lambda ctx: Session(agent.scoped(ctx.context), "chat")) if user else session
    tools = [verified(mine, **how)(function_tool(function)), *memory_tools(mine)]
    bot = Agent("bot", model=scripted(script), tools=tools)
    return results(asyncio.run(Runner.run(bot, "Go", session=session, context=user)))


def talk_derived(agent, functions, script):
    session = Session(agent, "chat")
    own = verified(session, expect=in_outbox)(sender(agent))
    bot = Agent(
        "bot", model=scripted(script), tools=derived(session, [*functions, own, *memory_tools(session)], in_flight=0)
    )
    return results(asyncio.run(Runner.run(bot, "Go", session=session)))


class TestPromises(Promises):
    talk_derived = staticmethod(talk_derived)
    talk, package, extra = staticmethod(talk), "agents", "openai-agents"


def test_killed_before_the_session_has_the_result_there_is_one_effect(agent, home):
    killed(home, __name__, "talk(agent, sender(agent), [[SEND], [SEND]])", {"PERDURE_CRASH_AT": "verdict.committed:2"})
    items = asyncio.run(Session(agent, "chat").get_items())
    assert sent(agent) == ["ana"] * 2 and [item.get("type") for item in items].count("function_call_output") == 1
    ((failed, text),) = talk(agent, sender(agent), [[SEND]])
    assert not failed and "not repeated" in text and sent(agent) == ["ana"] * 2


def test_streamed_and_nested_runs_close_their_calls(agent):
    session = Session(agent, "chat")
    send = verified(session)(sender(agent))

    async def stream():
        inner = Agent("inner", model=scripted([[SEND]]), tools=[send]).as_tool("ask", "Ask.")
        bot = Agent("bot", model=scripted([[SEND], [("ask", {"input": "Go"})]]), tools=[send, inner])
        async for _ in Runner.run_streamed(bot, "Go", session=session).stream_events():
            pass

    for _ in range(2):
        asyncio.run(stream())
    assert sent(agent) == ["ana"] * 4


def test_a_tool_keeps_its_name_its_context_and_its_approval(agent):
    session = Session(agent, "chat")

    @verified(session)
    @function_tool(name_override="post", needs_approval=True)
    def send(ctx: RunContextWrapper, to: str):
        return sender(agent)(f"{ctx.context['title']}-{to}")

    async def approve_and_go_on():
        bot = Agent("bot", model=scripted([[("post", {"to": "ana"})]]), tools=[send])
        paused = await Runner.run(bot, "Go", session=session, context={"title": "dr"})
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        await Runner.run(bot, state, session=session)

    for _ in range(2):
        asyncio.run(approve_and_go_on())
    assert sent(agent) == ["dr-ana"] * 2 and [one.intent for one in agent.actions()] == ['post(to="ana")'] * 2


def test_without_a_session_a_key_is_needed(agent):
    with pytest.raises(perdure.BadInput, match="`Session`, or `key=`"):
        verified(agent)
    bot = Agent("bot", model=scripted([[SEND], [SEND]]), tools=[verified(agent, key="once")(sender(agent))])
    asyncio.run(Runner.run(bot, "Go"))
    assert sent(agent) == ["ana"]


@pytest.mark.parametrize("default", [None, 2])
def test_the_session_answers_as_sqlite_session_does(agent, home, default):
    rng, settings = random.Random(default or 0), SessionSettings(limit=default)
    pairs = [
        (
            Session(agent, name, session_settings=settings),
            SQLiteSession(name, home / "theirs.db", session_settings=settings),
        )
        for name in ("a", "b")
    ]
    assert isinstance(pairs[0][0], SessionProtocol)

    def item():
        text = rng.choice(["", "same", "é😀\n\0", '{"a": 1}'])
        output = {"type": "function_call_output", "call_id": "c", "output": [{"text": text, "n": 1.5, "x": None}]}
        return rng.choice([{"role": "user", "content": text}, output])

    async def compare():
        for _ in range(300):
            asked = [
                ("add_items", [item() for _ in range(rng.randint(0, 3))]),
                ("get_items", rng.choice([None, -1, 0, 1, 3, 99])),
                ("pop_item",),
                ("clear_session",),
            ]
            (name, *arguments), (ours, theirs) = rng.choices(asked, [8, 8, 4, 1])[0], rng.choice(pairs)
            assert await getattr(ours, name)(*arguments) == await getattr(theirs, name)(*arguments)

    asyncio.run(compare())
    for _, theirs in pairs:
        theirs.close()


@pytest.mark.parametrize("way", ["clear", "scope", "agent"])
def test_the_items_are_erased_from_every_file(agent, way):
    ana, bo = (Session(agent.scoped(user), "chat") for user in ("ana", "bo"))
    asyncio.run(ana.add_items([{"role": "user", "content": "quokka"}]))
    assert asyncio.run(bo.get_items()) == [] and b"quokka" in store_bytes(agent.store)
    if way == "clear":
        asyncio.run(ana.clear_session())
    elif way == "scope":
        agent.forget(scope="ana")
    else:
        agent.delete(confirm=agent.delete().confirmation)
    assert b"quokka" not in store_bytes(agent.store)


def test_credentials_are_masked_and_a_batch_is_whole_or_nothing(agent):
    session = Session(agent, "chat")
    asyncio.run(session.add_items([{"role": "user", "content": "Use sk-abcdefghij0123456789ABCD"}]))
    with pytest.raises(perdure.TooLarge):
        asyncio.run(session.add_items([{"content": "small"}, {"content": "x" * 34_000_000}]))
    assert asyncio.run(Session(agent, "chat").get_items()) == [{"role": "user", "content": "Use [masked]"}]


def test_a_conversation_leaves_out_erased_entries_and_is_not_the_transcript(agent):
    chat = agent.conversation("chat")
    first, second, third = chat.extend(["one", "two", "three"])
    agent.forget(third.id)
    assert agent.conversation("other").pop(first.id) is None and agent.transcript.entries() == []
    assert asyncio.run(agent.aio.conversation("chat").entries(last=1)) == [second]
    assert [chat.pop(first.id), chat.pop(), chat.pop()] == [first, second, None]
