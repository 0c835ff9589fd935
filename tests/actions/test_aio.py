import asyncio
import inspect
import os
import threading

import pytest

import perdure
from perdure.checks import File

from support import Appender, eventually, is_running, mypy, python

SENT = [File("outbox", equals="sent")]


async def cancel(coroutine, once):
    task = asyncio.ensure_future(coroutine)
    while not once():
        await asyncio.sleep(0.005)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def settled(agent):
    eventually(lambda: not agent.actions("running"))
    return [action.status for action in agent.actions()]


def test_an_async_tool_runs_on_the_callers_loop_and_one_key_has_one_effect(home, agent):
    send = Appender(home / "outbox")

    async def main():
        loop = asyncio.get_running_loop()

        async def tool():
            await asyncio.sleep(0.01)
            assert asyncio.get_running_loop() is loop
            send()
            return perdure.current_action().key

        actions = await asyncio.gather(*(agent.aio.act("Send", tool, expect=SENT, key="k") for _ in range(20)))
        assert {(action.status, action.result) for action in actions} == {("verified", "k")}
        assert "Send" in (await agent.aio.wake()).text
        assert [memory.kind async for memory in await agent.aio.memories()] == ["event"]

    asyncio.run(main())
    assert send.calls == 1


def test_tools_that_wait_hold_no_thread_and_no_descriptor(home, agent, monkeypatch):
    monkeypatch.setattr("perdure.actions.stepping._AT_ONCE", 4)
    monkeypatch.setattr("perdure.actions.stepping._lanes", {})
    waiting, go_on = [], asyncio.Event()

    async def write(name):
        async def tool():
            waiting.append(name)
            await go_on.wait()
            (home / name).touch()

        return await agent.aio.act("Write", tool, expect=File(name), key=name)

    async def main():
        threads, descriptors = threading.active_count(), len(os.listdir("/dev/fd"))
        calls = asyncio.gather(*(write(f"file-{number}") for number in range(60)))
        while len(waiting) < 60:
            await asyncio.sleep(0.005)
        again = asyncio.gather(*map(write, waiting[:8]))  # these take every thread that begins an action
        assert await agent.aio.get("anything") is None
        assert threading.active_count() < threads + 20 and len(os.listdir("/dev/fd")) < descriptors + 20
        assert (await agent.aio.wake()) and len(await agent.aio.actions("running")) == 60
        go_on.set()
        assert all(await calls) and all(action.replayed and action for action in await again)

    asyncio.run(asyncio.wait_for(main(), 50))
    assert len(waiting) == 60


def test_undos_that_wait_hold_no_thread(home, agent, monkeypatch):
    monkeypatch.setattr("perdure.actions.stepping._AT_ONCE", 2)
    monkeypatch.setattr("perdure.actions.stepping._lanes", {})
    all_wait = asyncio.Barrier(5)

    async def write(name):
        async def undo():
            await asyncio.wait_for(all_wait.wait(), 30)
            (home / name).unlink()

        return await agent.aio.act("Write", (home / name).touch, expect=File(name, equals="text"), undo=undo)

    async def main():
        return await asyncio.gather(*map(write, "abcde"))

    assert all(action.undone for action in asyncio.run(main()))


def test_a_tool_whose_loop_is_closed_under_it_gets_a_verdict(home):
    program = """
import asyncio, pathlib, perdure
from perdure.checks import File
agent, loop, sent = perdure.open("a"), asyncio.new_event_loop(), asyncio.Event()
async def tool():
    pathlib.Path("outbox").write_text("sent")
    sent.set()
    await asyncio.sleep(600)
call = loop.create_task(agent.aio.act("Send", tool, expect=File("outbox", equals="sent")))
loop.run_until_complete(sent.wait())
loop.close()
while agent.actions("running"):
    pass
print(agent.actions()[0].status, agent.actions()[0].error)
"""
    ran = python(program, home)
    assert ran.out == "verified Cancelled: its event loop ended\n", ran.err


def test_many_tools_that_call_back_into_the_agent_all_finish(agent):
    @agent.tool(key=str)
    async def work(number):
        await agent.aio.get("anything")
        return number

    async def main():
        return await asyncio.wait_for(asyncio.gather(*map(work, range(300))), 100)

    assert asyncio.run(main()) == list(range(300))


@pytest.mark.parametrize(("when", "status"), [("before", "verified"), ("cleanup", "verified"), ("never", "refuted")])
def test_a_cancelled_tool_gets_the_verdict_that_the_world_shows(home, agent, when, status):
    send, started = Appender(home / "outbox"), threading.Event()

    async def tool():
        if when == "before":
            send()
        started.set()
        try:
            await asyncio.sleep(60)
        finally:
            if when == "cleanup":
                await asyncio.sleep(0.05)
                send()

    asyncio.run(cancel(agent.aio.act("Send", tool, expect=SENT, key="k", in_flight=0), started.is_set))
    assert settled(agent) == [status]
    assert agent.act("Send", send, expect=SENT, key="k", in_flight=0) and send.calls == 1


def test_a_blocking_tool_keeps_its_key_after_its_caller_is_cancelled(home, agent):
    send, started, go_on = Appender(home / "outbox"), threading.Event(), threading.Event()

    def tool():
        started.set()
        go_on.wait(30)
        send()

    asyncio.run(cancel(agent.aio.act("Send", tool, expect=SENT, key="k"), started.is_set))
    assert agent.act("Send", send, expect=SENT, key="k", wait=0).status == "running"
    go_on.set()
    assert settled(agent) == ["verified"] and send.calls == 1


def test_cancelling_ends_a_command(home, agent):
    pid = home / "pid"
    call = agent.aio.act("Wait", "echo $$ > pid; sleep 60", expect=SENT, in_flight=0)
    asyncio.run(cancel(call, lambda: pid.exists() and pid.read_text()))
    assert settled(agent) == ["refuted"] and not is_running(int(pid.read_text()))


def test_a_blocking_call_runs_an_async_tool_unless_that_would_block_a_loop(home, agent):
    async def tool():
        Appender(home / "outbox")()

    async def main():
        return agent.act("Send", tool, expect=SENT)

    assert "agent.aio.act" in asyncio.run(main()).error
    assert agent.act("Send", tool, expect=SENT)


@pytest.mark.parametrize("part", ["self", "state", "transcript", "conversation", "handoff"])
def test_every_call_has_an_awaitable_twin_with_its_parameters(agent, part):
    blocking, twin = (
        one if part == "self" else one.conversation("c") if part == "conversation" else getattr(one, part)
        for one in (agent, agent.aio)
    )
    for name in (name for name in dir(blocking) if name[0] != "_" and name != "aio"):
        assert hasattr(twin, name), f"add `{name}` to {type(twin).__name__} in aio.py"
        if callable(method := getattr(blocking, name)):
            assert inspect.signature(getattr(twin, name)).parameters == inspect.signature(method).parameters
            assert inspect.iscoroutinefunction(getattr(twin, name)) == (
                name not in ("scoped", "conversation", "tool", "tools", "on_verdict", "saga")
            )


@pytest.mark.slow
def test_a_users_mypy_sees_the_real_signatures(home):
    # Strict mypy fails on an ignore that nothing needs, so each one asserts that its mistake is caught.
    (home / "user.py").write_text(
        """
from typing import assert_type
import perdure

async def main(agent: perdure.AsyncAgent) -> None:
    assert_type(await agent.scoped("a").recall("q", limit=3), list[perdure.Memory])
    assert_type(await agent.act("Do", "true", expect=[], key="k"), perdure.Action)
    assert_type([one async for one in await agent.memories()], list[perdure.Memory])
    assert_type(await agent.state.names(), list[str])
    await agent.act("Do", "true")  # type: ignore[call-arg]
    await agent.recall("q", limit="3")  # type: ignore[arg-type]
    await agent.tell("x", speakr="a")  # type: ignore[call-arg]
    await agent.remembr("x")  # type: ignore[attr-defined]
    agent.remember("x")  # type: ignore[unused-coroutine]

    @agent.tool(key=str)
    async def double(number: int) -> int:
        return 2 * number

    assert_type(await double(2), int)
"""
    )
    checked = mypy("user.py", home)
    assert checked.code == 0, checked.out
