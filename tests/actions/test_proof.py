"""No verdict, repeat or undo without proof: attempts that were cut off, and other actions on the same probe."""

import asyncio
import contextlib
import shutil
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import Future

import httpx2
import pytest

import perdure
from perdure.checks import Env, File, Http, Sql

import postgres
from support import Appender, eventually, fail, python

SENT = [File("outbox", contains="sent")]


def verdict(action):
    return action.status, action.reason


def times_out():
    raise TimeoutError


def dies(after=lambda: None):
    """An interrupt leaves the action running with no owner, exactly as a kill does."""

    def tool():
        after()
        raise KeyboardInterrupt

    return tool


def interrupt(agent, tool, **options):
    with pytest.raises(KeyboardInterrupt):
        agent.act("Cut off", tool, **options)


@pytest.fixture
def send(home):
    return Appender(home / "outbox")


@pytest.fixture
def version(site):
    """Sets what a service answers, and counts how often it was set to each value."""

    def publish(value):
        publish.made.append(value)
        site.pages["/v"] = (200, str(value))

    site.pages["/v"], publish.made = (200, "41"), []
    publish.shows = lambda value: [Http(site.url + "/v", equals=value)]
    return publish


# An unreadable baseline


@pytest.mark.parametrize(
    ("tool", "options", "expected"),
    [
        (fail, {}, ("unknown", "unreadable")),
        (bool, {"must_change": True}, ("unknown", "unreadable")),
        (bool, {}, ("verified", None)),
    ],
)
def test_what_held_all_along_behind_an_outage_is_not_a_change(site, agent, tool, options, expected):
    site.pages["/health"] = (503, "")

    def after_the_outage():
        site.pages["/health"] = (200, "ok")
        tool()

    def call():
        return agent.act("Mend", after_the_outage, expect=[Http(site.url + "/health", equals="ok")], key="k", **options)

    assert verdict(call()) == verdict(again := call()) == expected
    assert not again.changed and again.attempts == 1


def test_a_failure_with_no_baseline_is_neither_repeated_nor_undone(site, agent, send):
    site.pages["/v"] = (503, "")

    def deploy():
        site.pages["/v"] = (200, "41")
        fail()

    for _ in range(2):
        action = agent.act("Deploy", deploy, expect=[Http(site.url + "/v", equals=42)], key="k", undo=send)
        assert (*verdict(action), action.attempts, send.calls) == ("refuted", "incomplete", 1, 0)


@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({"at": "[-1].id", "equals": 9}, '[{"id": 1}, {"id": 2}]'),
        ({"at": "0.id", "equals": 9}, '[{"id": 2}, {"id": 1}]'),
        ({"where": {"id": 9}}, '[{"id": 1}, {"i'),
    ],
)
def test_another_writers_row_is_no_ground_for_an_undo(home, agent, send, options, theirs):
    (path := home / "rows.json").write_text('[{"id": 1}]')
    action = agent.act("Add", lambda: (path.write_text(theirs), fail()), expect=File(path, **options), undo=send)
    assert (action.status, send.calls) == ("refuted", 0)


def test_a_list_that_grows_later_does_not_verify_what_it_held_before(agent, send):
    send()
    assert agent.act("Send", fail, expect=SENT, key="k").status == "unknown"
    Appender(send.path, "something else")()
    assert agent.act("Send", fail, expect=SENT, key="k").status == "unknown"


# Attempts that were cut off


def test_a_call_that_timed_out_sees_its_effect_land(agent, version):
    def deploy():
        threading.Timer(0.1, version, [42]).start()
        raise TimeoutError

    action = agent.act("Deploy", deploy, expect=version.shows(42), key="k")
    assert (*verdict(action), action.replayed, version.made) == ("verified", "late", False, [42])


def test_a_key_in_flight_is_not_repeated_or_undone_until_its_time_has_passed(agent, version, send):
    options = {"expect": version.shows(42), "key": "k", "undo": send, "wait": 0}
    first = agent.act("Deploy", times_out, in_flight=3600, **options)
    again = agent.act("Deploy", lambda: version(42), in_flight=0, **options)  # a later call cannot shorten it
    assert verdict(first) == verdict(again) == ("unknown", "in_flight")
    assert "may still take effect" in agent.wake().text
    assert (version.made, send.calls) == ([], 0)
    with pytest.raises(perdure.WrongState):
        agent.undo(first, send)
    version(42)
    assert [verdict(one) for one in agent.actions()] == [("verified", "late")]


def test_after_its_time_an_unchanged_world_frees_the_key(agent, version):
    options = {"expect": version.shows(42), "key": "k", "in_flight": 0.1}
    assert verdict(agent.act("Deploy", times_out, **options)) == ("refuted", "unchanged")
    interrupt(agent, dies(), **options)
    assert agent.act("Deploy", lambda: version(42), **options).attempts == 3 and version.made == [42]


def test_a_wake_does_not_wait_and_a_later_one_settles(agent, version):
    interrupt(agent, dies(), expect=version.shows(42), in_flight=3600, key="slow")
    interrupt(agent, dies(), expect=[File("f"), Http(version.shows(0)[0].target + "2")], in_flight=0.05, key="quick")
    agent.wake()
    eventually(lambda: agent.wake() and agent.actions("refuted"))
    assert {one.key: one.reason for one in agent.actions()} == {"slow": "in_flight", "quick": "unchanged"}


def test_actions_that_one_crash_cut_off_wait_together(site, agent):
    def call(name, tool, **options):
        return agent.act("Make", tool, expect=[Http(f"{site.url}/{name}")], key=name, in_flight=0.2, **options)

    for name in "abc":
        with pytest.raises(KeyboardInterrupt):
            call(name, dies())
    assert call("a", fail).attempts == 2
    assert [call(name, fail, wait=0.05).attempts for name in "bc"] == [2, 2]


def test_a_killed_attempt_on_local_files_waits_for_nothing(agent, send):
    interrupt(agent, dies(), expect=SENT, key="k", in_flight=3600)
    assert agent.act("Send", send, expect=SENT, key="k", wait=0).attempts == 2


def test_a_kill_during_a_servers_commit_does_not_double_it(home, site, agent, version):
    arrived, go_on = threading.Event(), threading.Event()
    site.pages["/deploy"] = lambda _: (arrived.set(), go_on.wait(20), version(42))
    program = f"""
import os, socket, perdure
def deploy():
    socket.create_connection(("127.0.0.1", {site.server_port})).sendall(b"GET /deploy HTTP/1.0\\r\\n\\r\\n")
    os.kill(os.getpid(), 9)
perdure.open("default").act("Deploy", deploy, expect={version.shows(42)[0].spec}, key="k")
"""
    assert python(program, home).code == -signal.SIGKILL and arrived.wait(20)
    options = {"expect": version.shows(42), "key": "k"}
    assert verdict(agent.act("Deploy", lambda: version(42), wait=0.1, **options)) == ("unknown", "in_flight")
    go_on.set()
    assert verdict(agent.act("Deploy", lambda: version(42), **options)) == ("verified", "recovered")
    assert version.made == [42]


@pytest.mark.slow
def test_a_database_that_an_env_names_is_another_system(agent, monkeypatch):
    if why := postgres.why_unavailable():
        pytest.skip(why)
    with postgres.Server(durable=False) as server:
        server.sql("CREATE TABLE orders (ref int)", user="perdure")
        monkeypatch.setenv("ORDERS", server.url())
        options = {"expect": Sql(Env("ORDERS"), query="SELECT ref FROM orders"), "key": "k", "in_flight": 600}
        interrupt(agent, dies(), **options)
        assert verdict(agent.act("Order", fail, wait=0, **options)) == ("unknown", "in_flight")
        server.sql("INSERT INTO orders VALUES (7)")
        assert verdict(agent.act("Order", fail, wait=0, **options)) == ("verified", "recovered")


def test_a_thread_that_outlives_its_cancelled_task_is_waited_for(agent, send):
    started, go_on = threading.Event(), threading.Event()

    async def post():
        await asyncio.to_thread(lambda: (started.set(), go_on.wait(20), send()))

    async def main():
        first = asyncio.create_task(agent.aio.act("Send", post, expect=SENT, key="k"))
        await asyncio.to_thread(started.wait, 20)
        first.cancel()
        await asyncio.wait([first])
        assert verdict(await agent.aio.act("Send", post, expect=SENT, key="k", wait=0.1)) == ("unknown", "in_flight")
        go_on.set()
        return await agent.aio.act("Send", post, expect=SENT, key="k")

    assert asyncio.run(main()).status == "verified" and send.calls == 1


def wrapped(url):
    try:
        httpx2.get(url, timeout=0.05, trust_env=False)
    except httpx2.HTTPError as error:
        raise RuntimeError("the order failed") from error


@pytest.mark.parametrize("path", ["/hangs", "/drops"])
@pytest.mark.parametrize(
    "client",
    [
        lambda url: httpx2.get(url, timeout=0.05, trust_env=False),
        lambda url: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=0.05),
        wrapped,
        "curl",
    ],
    ids=["httpx", "urllib", "wrapped", "curl"],
)
def test_real_clients_timeouts_and_lost_connections_are_known(site, agent, client, path):
    done = threading.Event()
    site.pages |= {"/hangs": lambda _: done.wait(20), "/drops": lambda _: None}
    url = site.url + path
    tool = f"curl -sS --noproxy '*' -m 0.05 {url} || exit 1" if client == "curl" else lambda: client(url)
    action = agent.act("Order", tool, expect=SENT, wait=0)
    done.set()
    assert verdict(action) == ("unknown", "in_flight"), action.error


@pytest.mark.parametrize(
    ("status", "client"),
    [
        (None, lambda url: subprocess.run(["curl", "-s", "--noproxy", "*", url], check=True)),
        (None, lambda url: subprocess.run(["curl", "-s", "--noproxy", "*", url])),
        (504, lambda url: subprocess.check_output(["curl", "-fsS", "--noproxy", "*", url], stderr=subprocess.PIPE)),
        (504, "-s"),
        (None, "-sS"),
        (504, lambda url: httpx2.get(url, trust_env=False)),
        (202, lambda url: httpx2.get(url, trust_env=False)),
        (524, lambda url: httpx2.get(url, trust_env=False).raise_for_status()),
        (None, lambda _: Future()),
    ],
    ids=["checked", "unchecked", "stderr", "printed", "piped", "returned", "accepted", "raised", "future"],
)
def test_work_that_a_tool_left_unfinished_has_its_time_to_land(site, agent, send, status, client):
    site.pages["/o"] = (status, "<h1>504 Gateway Time-out</h1>") if status else lambda _: None
    tool = (lambda: client(site.url + "/o")) if callable(client) else f"curl {client} --noproxy '*' {site.url}/o | cat"

    def call():
        return agent.act("Order", tool, expect=SENT, key="k", wait=0, in_flight=600)

    assert verdict(call()) == verdict(call()) == ("unknown", "in_flight")
    send()
    assert (call().status, call().attempts) == ("verified", 1)


def test_an_answer_or_a_refused_connection_is_not_waited_for(site, agent):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        tools = [
            fail,
            "exit 1",
            lambda: subprocess.run("false", check=True),
            lambda: subprocess.run("true"),
            lambda: httpx2.get(site.url, trust_env=False),
            lambda: httpx2.get(site.url, trust_env=False).raise_for_status(),
            lambda: httpx2.get(f"http://127.0.0.1:{closed.getsockname()[1]}", trust_env=False),
        ]
        assert {verdict(agent.act("Order", tool, expect=SENT, wait=0)) for tool in tools} == {("refuted", "unchanged")}


def test_a_clock_that_steps_ahead_takes_no_time_from_an_attempt(agent, send, monkeypatch):
    agent.act("Send", times_out, expect=SENT, key="k", wait=0, in_flight=600)
    agent.intend("Export", expect=[File("report")], deadline=600)
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert {one.intent: one.status for one in agent.actions()} == {"Send": "unknown", "Export": "running"}


def test_a_counter_keeps_its_turn_while_in_flight(home, agent):
    expect = [File("n", changes_by=1)]
    agent.act("First", times_out, expect=expect, key="first", wait=0)
    assert verdict(agent.act("Second", fail, expect=expect, wait=0.05)) == ("blocked", "busy")
    (home / "n").write_text("1")
    assert agent.act("Second", lambda: (home / "n").write_text("2"), expect=expect)
    assert agent.act("First", fail, expect=expect, key="first").reason == "late"


def test_an_effect_that_is_found_late_is_not_set_aside_from_a_baseline_that_had_it(home, agent):
    def add(key, amount):
        return agent.act("Add", lambda: None, expect=[File("n", changes_by=amount)], key=key)

    add("up", 10)
    (home / "n").write_text("10")  # it lands
    add("down", -10)
    assert (add("up", 10).reason, add("down", -10).status) == ("late", "refuted")


# Other actions on the same probe


@pytest.mark.parametrize("who", ["the same", "a scope", "another agent"])
def test_a_rollback_does_not_hide_a_deploy_that_was_interrupted(agent, version, who):
    interrupt(agent, dies(lambda: version(42)), expect=version.shows(42), key="deploy", in_flight=0)
    with perdure.open("other", store=agent.store, embedder=None) as other:
        rolling = {"the same": agent, "a scope": agent.scoped("ops"), "another agent": other}[who]
        assert rolling.act("Roll back", lambda: version(41), expect=version.shows(41))
    again = agent.act("Deploy", lambda: version(42), expect=version.shows(42), key="deploy")
    assert (*verdict(again), version.made) == ("verified", "recovered", [42, 41])


def test_a_world_that_another_action_may_have_put_back_frees_no_key(agent, version):
    def deploy():
        version(42)
        assert agent.act("Roll back", lambda: version(41), expect=version.shows(41))
        fail()

    for _ in range(2):
        assert verdict(agent.act("Deploy", deploy, expect=version.shows(42), key="k")) == ("unknown", "overlap")
    assert version.made == [42, 41]


def test_another_actions_effect_is_not_taken_for_ones_own(agent, version):
    assert verdict(agent.act("Mine", fail, expect=version.shows(42), key="k")) == ("refuted", "unchanged")
    assert agent.act("Theirs", lambda: version(42), expect=version.shows(42))
    assert verdict(agent.act("Mine", fail, expect=version.shows(42), key="k")) == ("unknown", "overlap")


def charge(name):
    return [File("ledger", contains=f"charged {name}")]


@pytest.mark.parametrize("through_perdure", [True, False])
def test_no_refund_follows_a_charge_that_failed_while_the_ledger_grew(home, agent, send, through_perdure):
    other = Appender(home / "ledger", "charged bob")

    def fails():
        agent.act("Charge Bob", other, expect=charge("bob")) if through_perdure else other()
        fail()

    for _ in range(2):
        action = agent.act("Charge Ann", fails, expect=charge("ann"), key="ann", undo=send)
        assert verdict(action) == (("unknown", "overlap") if through_perdure else ("refuted", "diverged"))
    assert (action.attempts, send.calls) == (1, 0)


def test_a_change_after_an_attempt_that_left_no_trace_is_not_undone(home, agent, send):
    options = {"expect": [File("f", equals="new")], "key": "k", "undo": send}
    assert verdict(agent.act("Write", bool, **options)) == ("refuted", "unchanged")
    (home / "f").write_text("somebody's")
    assert verdict(agent.act("Write", bool, **options)) == ("refuted", "diverged") and send.calls == 0


def test_other_actions_rows_neither_stop_a_retry_nor_cost_a_recovery(home, agent):
    def charging(name):
        return Appender(home / "ledger", f"charged {name}")

    assert not agent.act("Charge", fail, expect=charge("ann"), key="ann")
    for name in ("bob", "cyd"):
        assert agent.act("Charge", charging(name), expect=charge(name))
    assert agent.act("Charge", charging("ann"), expect=charge("ann"), key="ann").attempts == 2

    def beside_another():
        charging("dee")()
        agent.act("Charge", charging("eve"), expect=charge("eve"))

    interrupt(agent, dies(beside_another), expect=charge("dee"), key="dee")
    assert verdict(agent.act("Charge", fail, expect=charge("dee"), key="dee")) == ("verified", "recovered")


@pytest.mark.parametrize("ending", [KeyboardInterrupt, TimeoutError])
def test_a_row_in_another_state_is_the_same_row(home, agent, ending):
    (path := home / "tickets.json").write_text('[{"id": 7, "state": "open"}]')
    made = []

    def put(state, error=None, **options):
        def tool():
            made.append(state)
            if error is not TimeoutError:
                path.write_text(f'[{{"id": 7, "state": "{state}"}}]')
            if error:
                raise error

        return agent.act("Set", tool, expect=File(path, where={"id": 7, "state": state}), key=state, **options)

    with contextlib.suppress(KeyboardInterrupt):
        put("closed", ending, wait=0, in_flight=600)
    path.write_text('[{"id": 7, "state": "closed"}]')
    assert put("open").status == put("closed", wait=0).status == "verified"
    assert made == ["closed", "open"]


def test_actions_on_other_parts_of_a_document_do_not_overlap(home, agent):
    (home / "c.json").write_text('{"a": 1, "b": 1}')

    def beside_another():
        agent.act("Set b", lambda: (home / "c.json").write_text('{"a": 1, "b": 2}'), expect="file c.json at=b equals=2")
        fail()

    assert verdict(agent.act("Set a", beside_another, expect="file c.json at=a equals=2")) == ("refuted", "unchanged")


def test_a_measured_change_that_another_action_explains_is_not_verified(home, agent):
    def lies():
        agent.act("Set", lambda: (home / "n").write_text("1"), expect=[File("n", equals=1)])

    assert verdict(agent.act("Add", lies, expect=[File("n", changes_by=1)])) == ("unknown", "overlap")


def test_a_made_thing_that_only_the_result_locates_is_still_undone(home, agent):
    def create():
        (home / "7").write_text("wrong")
        return {"id": 7}

    agent.act("Create", create, expect=[File("{result.id}", equals="right")], undo=(home / "7").unlink)
    assert not (home / "7").exists()


def test_a_change_that_is_wanted_has_its_time_to_show(home, agent, send):
    send()
    late = threading.Timer(0.1, send).start
    assert agent.act("Send", late, expect=[File("outbox", contains="sent", within=20)], must_change=True).changed


# A store that is behind the world


@pytest.mark.sqlite
def test_a_backup_that_is_put_back_does_not_pay_again(home, send):
    def pay(key="pay", expect=SENT, **options):
        with perdure.open("default", store=home / ".perdure", embedder=None) as agent:
            return agent.act("Pay", send, expect=expect, key=key, **options)

    def operator(call, *words):
        with perdure.open("default", store=home / ".perdure", embedder=None) as agent:
            return getattr(agent, call)(*words)

    operator("backup", home / "backup")
    assert pay()
    shutil.rmtree(home / ".perdure")
    (home / "backup").rename(home / ".perdure")
    assert verdict(pay()) == verdict(pay()) == ("unknown", "behind") and send.calls == 1
    assert operator("resolve", pay().id, True) and pay().replayed and send.calls == 1

    assert pay("new", [File("outbox", equals="sent\nsent")]) and send.calls == 2
    operator("resolve", pay("another").id, False)
    operator("approve", pay("another", approve=True).id)
    assert pay("another") and send.calls == 3
