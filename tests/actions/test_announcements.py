"""Spans from the real SDK, log records, and `on_verdict`."""

import asyncio
import contextvars
import logging
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions

import perdure
from perdure.checks import Custom, File
from perdure.system import tracing

from looping import ONE_FILE, pursue, write
from support import Appender, fail, python

SENT = File("outbox", contains="sent")


@pytest.fixture
def send(home):
    return Appender(home / "outbox")


@pytest.fixture
def provider(monkeypatch):
    """The global one can be set only once in a process."""
    made = TracerProvider(shutdown_on_exit=False)
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: made)
    return made


@pytest.fixture
def spans(provider):
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    return lambda operation=None: [
        one for one in exporter.get_finished_spans() if operation in (None, one.attributes.get("perdure.operation"))
    ]


@pytest.fixture
def heard(agent):
    agent.on_verdict(lambda action: told.append((action.status, action.reason)))
    return (told := [])


def interrupt(agent, send, key="k"):
    def send_and_stop():
        send()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        agent.act("Send", send_and_stop, expect=SENT, key=key)


def is_child(span, parent):
    return span.parent.span_id == parent.context.span_id


def test_an_action_is_one_span_over_its_checks_and_its_tool(agent, send, provider, spans):
    own = provider.get_tracer("shop")

    @agent.tool(expect=SENT, key="k")
    def send_mail():
        with own.start_as_current_span("smtp"):
            send()

    with own.start_as_current_span("request"):
        send_mail()
        send_mail()
    before, smtp, after, action, replay, request = spans()
    assert action.name == "execute_tool send_mail"
    assert dict(action.attributes) == {
        conventions.GEN_AI_OPERATION_NAME: "execute_tool",
        conventions.GEN_AI_TOOL_NAME: "send_mail",
        conventions.GEN_AI_AGENT_NAME: "default",
        conventions.GEN_AI_AGENT_ID: agent.id,
        "perdure.operation": "action",
        "perdure.action.id": agent.actions()[0].id,
        "perdure.status": "verified",
        "perdure.attempts": 1,
        "perdure.replayed": False,
    }
    assert [one.attributes["perdure.status"] for one in (before, after)] == ["failed", "held"]
    assert all(is_child(one, action) for one in (before, smtp, after))
    assert is_child(action, request) and is_child(replay, request) and replay.attributes["perdure.replayed"]
    assert all(one.status.is_ok for one in spans())


def test_a_frameworks_tool_call_is_not_counted_twice(agent, send, provider, spans):
    with provider.get_tracer("framework").start_as_current_span(
        "execute_tool send", attributes={"gen_ai.operation.name": "execute_tool"}
    ):
        agent.act("Send", send, expect=SENT)
    [action] = spans("action")
    assert action.name == "perdure.action" and "gen_ai.operation.name" not in action.attributes


def test_no_span_or_record_holds_what_anyone_wrote(agent, home, spans, caplog):
    caplog.set_level(logging.DEBUG, "perdure")
    user = agent.scoped("zebra")

    def broken(text):
        raise ValueError(text)

    user.remember("A zebra", key="zebra", check=File("zebra", equals="zebra"))
    user.remember("The zebra is ill")
    user.tool(lambda text: text, key=lambda text: text)("zebra")
    user.act("Feed the zebra", lambda: broken("zebra"), expect=Custom(lambda: broken("zebra")))
    user.act("Call it", "echo zebra", expect=File("zebra"))
    assert user.recall("zebra")
    user.wake(about="zebra")
    with pytest.raises(perdure.BadInput, match="zebra"):
        user.wake(recheck_for="zebra")
    assert {one.attributes["perdure.operation"] for one in spans()} >= {"action", "check", "recall", "wake"}
    assert {one.perdure["event"] for one in caplog.records} == {"verdict", "check", "recall", "wake"}
    assert "zebra" not in "".join(one.to_json() for one in spans()) + str([vars(one) for one in caplog.records])
    failed = [one.attributes["error.type"] for one in spans() if not one.status.is_ok]
    assert {"unreadable", "unknown", "refuted", "BadInput"} == {*failed}
    recall = spans("recall")[0]
    assert recall.name == "search_memory" and recall.attributes["gen_ai.memory.record.count"] > 0


def test_concurrent_async_actions_keep_their_own_parents(agent, home, provider, spans):
    own = provider.get_tracer("shop")

    async def serve(name, both):
        async def tool():
            await both.wait()
            with own.start_as_current_span(f"tool {name}"):
                (home / name).touch()

        with own.start_as_current_span(f"request {name}"):
            assert await agent.aio.act(name, tool, expect=File(name))

    async def main():
        both = asyncio.Barrier(2)
        await asyncio.gather(serve("a", both), serve("b", both))

    asyncio.run(main())
    named = {one.name: one for one in spans()}
    for name in "ab":
        [action] = [one for one in spans("action") if is_child(one, named[f"request {name}"])]
        assert is_child(named[f"tool {name}"], action)
        assert sum(is_child(one, action) for one in spans("check")) == 2


def test_a_span_may_end_on_another_thread(spans, caplog):
    span = contextvars.copy_context().run(tracing.Span, "action", {})
    (thread := threading.Thread(target=span.end, args=({"perdure.status": "verified"},))).start()
    thread.join()
    assert [one.attributes["perdure.status"] for one in spans()] == ["verified"] and not caplog.records


def test_a_wake_holds_what_it_recovers_and_what_it_rechecks_in_threads(agent, send, site, spans):
    site.pages["/"] = 200, "up"
    agent.remember("It is up", key="up", check={"http": site.url, "recheck": True})
    interrupt(agent, send)
    assert spans("action")[0].attributes["error.type"] == "KeyboardInterrupt"
    earlier = len(spans())
    agent.wake(recheck_for=60)
    *inside, wake = spans()[earlier:]
    assert wake.name == "perdure.wake" and all(is_child(one, wake) for one in inside)
    assert "http" in [one.attributes.get("perdure.check.kind") for one in inside]
    assert [one.attributes["perdure.reason"] for one in spans("verdict")] == ["recovered"]


def test_each_tick_is_a_span(home, spans):
    assert pursue(home, ONE_FILE, write("a.txt", "1")).status == "done"
    first, *_, last = spans("tick")
    assert [one.attributes["perdure.status"] for one in (first, last)] == ["running", "done"]
    assert [one.name for one in spans("action") if is_child(one, first)] == ["execute_tool write"]


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_broken_tracer_changes_no_verdict(agent, send, provider, hook):
    provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: lambda *_, **__: fail()})())
    assert agent.act("Send", send, expect=SENT) and send.calls == 1
    assert not trace.get_current_span().get_span_context().is_valid


@pytest.mark.slow
def test_nothing_is_loaded_or_printed_unasked(home):
    ran = python(
        "import sys, perdure\n"
        "agent = perdure.open('a', embedder=None)\n"
        "agent.act('Send', lambda: None, expect='file outbox'), agent.wake(), agent.recall('send')\n"
        "assert not [name for name in sys.modules if name.startswith('opentelemetry')]\n"
        "import logging\n"
        "assert agent.act('Send', lambda: None, expect='file outbox').status == 'refuted'\n",
        home,
    )
    assert (ran.code, ran.out, ran.err) == (0, "", "")


def test_each_verdict_is_a_record(agent, send, caplog):
    caplog.set_level(logging.INFO, "perdure")
    refuted = agent.act("Send", fail, expect=SENT)
    agent.act("Send", send, expect=SENT)
    assert [(one.name, one.levelname, one.perdure["status"]) for one in caplog.records] == [
        ("perdure", "WARNING", "refuted"),
        ("perdure", "INFO", "verified"),
    ]
    assert f"action_id={refuted.id} status=refuted reason=unchanged" in caplog.messages[0]


def test_a_callback_finds_the_verdict_durable_and_hears_no_replay(agent, home, send):
    def look(action):
        with perdure.open("default", store=home / ".perdure", embedder=None) as other:
            seen.append([(one.id, one.status) for one in other.actions()] == [(action.id, "verified")])

    seen, stop = [], agent.on_verdict(look)
    for _ in range(2):
        agent.act("Send", send, expect=SENT, key="k")
    stop()
    agent.act("Look", None, expect=SENT)
    assert seen == [True]


@pytest.mark.parametrize("way", ["wake", "actions", "act"])
def test_a_callback_hears_of_a_recovery(agent, send, heard, way):
    interrupt(agent, send)
    assert heard == []
    agent.act("Send", send, expect=SENT, key="k") if way == "act" else getattr(agent, way)()
    assert heard == [("verified", "recovered")]


def test_a_callback_hears_of_every_other_way_to_a_verdict(agent, home, send, heard):
    intended = agent.intend("Send", expect=SENT)
    send()
    agent.settle(intended)
    agent.undo(intended, (home / "outbox").unlink)
    agent.resolve(agent.act("Call", fail, expect=()), True)
    for _ in range(2):
        agent.act("Pay", send, expect=SENT, approve=True)
    assert heard == [
        ("verified", None),
        ("verified", None),
        ("unknown", "cannot_tell"),
        ("verified", "resolved"),
        ("blocked", "approval"),
    ]


def test_a_callback_may_decide_about_its_action(agent, heard):
    agent.on_verdict(lambda action: action.status == "unknown" and agent.resolve(action, False))
    agent.act("Call", fail, expect=())
    assert heard == [("unknown", "cannot_tell"), ("refuted", "resolved")]


def test_an_action_inside_a_tool_is_heard_at_once(agent, send, heard):
    outer = agent.act("Both", lambda: agent.act("Send", send, expect=SENT) and len(heard), expect=SENT)
    assert outer.result == 1 and len(heard) == 2


def test_a_callback_that_raises_harms_nothing(agent, send, caplog):
    async def fails_later(_):
        fail()

    later = []
    for callback in (lambda _: fail(), fails_later, later.append):
        agent.on_verdict(callback)
    action = agent.act("Send", send, expect=SENT)
    assert action and [one.id for one in later] == [action.id]
    assert [one.exc_info[0] for one in caplog.records] == [RuntimeError] * 2
    with pytest.raises(perdure.BadInput, match="takes a function"):
        agent.on_verdict("print")


def test_a_scope_hears_only_its_own_and_the_operator_all(agent, send):
    heard = {"ann": [], "bob": [], "operator": [], "model": []}
    for name, view in zip(heard, (agent.scoped("ann"), agent.scoped("bob"), agent, agent.restricted()), strict=True):
        view.on_verdict(lambda action, name=name: heard[name].append(action.scope))
    agent.scoped("ann").act("Send", send, expect=SENT)
    assert heard == {"ann": ["ann"], "bob": [], "operator": ["ann"], "model": []}


def test_an_async_callback_runs_on_the_callers_loop(agent, send):
    async def main():
        async def note(_):
            loops.put_nowait(asyncio.get_running_loop())

        loops = asyncio.Queue()
        agent.aio.on_verdict(note)
        await agent.aio.act("Send", send, expect=SENT)
        agent.act("Look", None, expect=SENT)
        assert loops.get_nowait() is await loops.get() is asyncio.get_running_loop()

    asyncio.run(main())
