"""What is PostgreSQL's own. `pytest --store postgres` runs the rest of the suite on it too."""

import contextvars
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

import perdure
from perdure import checks
from perdure.authority.policy import Policy
from perdure.checks import permissions, runner
from perdure.store import health, lease_holders, location, migrations
from perdure.system import threads

import postgres
from postgres import PASSWORD
from support import PERDURE, Appender, eventually, python, run, store_bytes

pytestmark = [pytest.mark.slow, pytest.mark.any_store]

# An owner that stops itself before or after its effect, and says how its call ended.
OWNER = """
import os, signal, sys, perdure
from perdure import checks

def send():
    if sys.argv[2] == "before":
        os.kill(os.getpid(), signal.SIGSTOP)
    print("sent", file=open("mail", "a"), flush=True)
    if sys.argv[2] == "after":
        os.kill(os.getpid(), signal.SIGSTOP)

try:
    agent = perdure.open("default", store=sys.argv[1])
    print(agent.act("Send", send, key="k", expect=[checks.File("mail", contains="sent")]).status)
except perdure.Error as error:
    print(error.code)
"""
SENT = [checks.File("mail", contains="sent")]


@pytest.fixture
def url(server):
    return server.new_store()


def opened(url, home, name="default"):
    return perdure.open(name, store=url, workspace=home, embedder=None)


def assert_whole(agent):
    assert all(finding.ok for finding in health.records(agent._ctx.store))


@contextmanager
def stopped_owner(url, home, when, env=None):
    command = [sys.executable, "-c", OWNER, url, when]
    with subprocess.Popen(command, cwd=home, env=os.environ | (env or {}), stdout=subprocess.PIPE, text=True) as owner:
        try:
            os.waitid(os.P_PID, owner.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            yield owner
        finally:
            owner.kill()


def other_host(tmp_path):
    """Processes that share no folder of locks can tell nothing of each other."""
    return {"TMPDIR": str(tmp_path)}


@pytest.mark.parametrize("how", ["request", "reply", "unnoticed"])
def test_a_connection_lost_at_any_round_trip_of_an_action_loses_and_doubles_nothing(server, home, how):
    with postgres.Proxy(server.port) as proxy, opened(server.new_store(port=proxy.port), home) as agent:
        for number in itertools.count(1):
            tool, before = Appender(home / f"f{number}"), proxy.broken
            expect = [checks.File(f"f{number}", equals="sent", fact=f"fact{number}")]
            proxy.break_at(number, how)
            action = agent.act(f"Send {number}", tool, key=f"k{number}", expect=expect)
            assert (action.status, action.replayed, tool.calls) == ("verified", False, 1)
            if proxy.broken == before:
                break
        proxy.break_at(0, how)
        kinds = [event.kind for event in agent.log(limit=1000)]
        assert number > 5 and kinds.count("action.started") == kinds.count("action.verified") == number
        assert len(list(agent.memories())) == 2 * number and len(agent.recall("Send", limit=100)) >= number
        assert_whole(agent)


@pytest.mark.parametrize("how", ["request", "reply", "unnoticed"])
def test_a_write_with_no_key_is_made_once_whichever_round_trip_is_lost(server, home, how):
    with postgres.Proxy(server.port) as proxy, opened(server.new_store(port=proxy.port), home) as agent:
        for number in range(1, 6):
            proxy.break_at(number, how)
            agent.send(f"note {number}")
        proxy.break_at(0, how)
        assert proxy.broken >= 2 and [one.text for one in agent.inbox()] == [f"note {n}" for n in range(1, 6)]
        assert_whole(agent)


def test_an_action_takes_four_round_trips_and_leaves_no_lease(server, home):
    """The lease with its row, the other attempts on what its check reads, the intent, and the verdict."""
    with postgres.Proxy(server.port) as proxy, opened(server.new_store(port=proxy.port, lease=3600), home) as agent:
        for name in "ab":
            before = proxy.requests
            assert agent.act("Send", Appender(home / name), key=name, expect=[checks.File(name, equals="sent")])
        assert proxy.requests - before == 4 and not agent._ctx.store.query("SELECT name FROM leases")


def test_waiting_for_an_owner_on_this_host_leaves_the_server_alone(server, home):
    with postgres.Proxy(server.port) as proxy, opened(server.new_store(port=proxy.port, lease=3600), home) as agent:
        store = agent._ctx.store
        with store.lease("turn"):
            before = proxy.requests
            assert store.lease("turn", 0.3) is None and proxy.requests - before == 1


def test_a_transaction_that_another_overtook_while_its_connection_was_lost_keeps_nothing(server, url, home):
    with opened(url, home) as agent:
        with pytest.raises(perdure.StoreError, match="another process wrote first"), agent._ctx.store.transaction():
            agent.remember("mine")
            server.sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE state LIKE 'idle in tr%'")
            with ThreadPoolExecutor() as pool:
                pool.submit(agent.remember, "theirs").result()
        assert [memory.text for memory in agent.memories()] == ["theirs"]
        assert_whole(agent)


def test_agents_at_work_through_crashes_of_the_server_do_each_thing_once(home):
    done, enough = [], threading.Event()

    def work(name):
        with opened(url, home, name) as agent:
            for number in itertools.takewhile(lambda _: not enough.is_set(), itertools.count()):
                tool = Appender(path := home / f"{name}{number}")
                assert agent.act("Send", tool, key=path.name, expect=[checks.File(path.name)])
                done.append(tool)
            assert [one.status for one in agent.actions()] == ["verified"] * (number + 1)
            assert_whole(agent)

    with postgres.Server() as server, ThreadPoolExecutor() as pool:
        url = server.new_store()
        workers = [pool.submit(work, name) for name in "abc"]
        try:
            for crash in (server.restart, server.restart, enough.set):
                target = len(done) + 20
                eventually(lambda target=target: len(done) > target or any(one.done() for one in workers), 60)
                crash()
        finally:
            enough.set()
        for worker in workers:
            worker.result()
        assert {tool.calls for tool in done} == {1}

        with closing(location.find(url).open(wait=0.5)) as store:
            server.stop()
            with pytest.raises(perdure.StoreError, match=r"cannot reach the store .* refused"):
                store.scalar("SELECT 1")
            server.start()
            assert store.scalar("SELECT count(*) FROM actions") == len(done)


@pytest.mark.parametrize(("when", "status"), [("before", "unknown"), ("after", "verified")])
def test_a_paused_owner_that_wakes_after_a_takeover_cannot_commit(server, home, when, status):
    url, tool = server.new_store(lease=1), Appender(home / "mail")
    with stopped_owner(url, home, when) as owner, opened(url, home) as agent:
        assert agent.act("Send", tool, key="k", expect=SENT).status == status
        assert agent.act("Send", tool, key="k", expect=SENT).status == status and tool.calls == (when == "after")
        entries = agent.log()
        owner.send_signal(signal.SIGCONT)
        assert owner.stdout.read() == "lease_lost\n" and agent.log() == entries
        assert agent.act("Send", tool, key="k", expect=SENT) and tool.calls == 1


def test_an_owner_paused_inside_a_transaction_holds_nobody_up_and_commits_nothing(server, home):
    url = server.new_store(lease=1)
    pausing = f"""import os, signal, perdure
agent = perdure.open("default", store={url!r})
with agent._ctx.store.lease("work"), agent._ctx.store.transaction():
    agent.remember("stale")
    os.kill(os.getpid(), signal.SIGSTOP)"""
    with subprocess.Popen([sys.executable, "-c", pausing], cwd=home, stderr=subprocess.PIPE, text=True) as owner:
        try:
            os.waitid(os.P_PID, owner.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            with opened(url, home) as agent, agent._ctx.store.lease("work", 20):
                agent.remember("fresh")
                owner.send_signal(signal.SIGCONT)
                assert "LeaseLost" in owner.stderr.read() and [one.text for one in agent.memories()] == ["fresh"]
        finally:
            owner.kill()


def test_a_live_owner_keeps_its_lease_for_many_terms(server, home):
    with opened(server.new_store(lease=2), home) as agent, ThreadPoolExecutor() as pool:
        store = agent._ctx.store
        with store.lease("work"):
            assert pool.submit(store.lease, "work", 5).result() is None and store.is_leased("work")
        assert not store.is_leased("work")


def test_a_lease_fences_its_caller_on_any_thread_and_nobody_else_on_the_thread_that_took_it(server, home):
    call = contextvars.copy_context()
    call.run(threads.acting.set, object())
    with opened(server.new_store(), home) as agent, ThreadPoolExecutor() as pool:
        store = agent._ctx.store
        with call.run(store.lease, "work"):
            assert store.holder("work") is None and pool.submit(call.run, store.holder, "work").result()
            store.query("DELETE FROM leases")
            assert agent.remember("Another caller's")
            with pytest.raises(perdure.LeaseLost):
                pool.submit(call.run, agent.remember, "Stale").result()


def test_many_leases_share_a_descriptor_and_are_renewed_together(server, home):
    with opened(server.new_store(lease=2), home) as agent, ExitStack() as held:
        store = agent._ctx.store
        before = len(os.listdir("/proc/self/fd"))
        leases = [held.enter_context(store.lease(f'"work\\{number}')) for number in range(200)]
        assert len(os.listdir("/proc/self/fd")) < before + 20
        leases[7].release()
        assert [lease_holders.has_ended(lease.mark) for lease in leases[6:9]] == [False, True, False]
        eventually(lambda: store.query("SELECT count(*), count(DISTINCT xmin::text) FROM leases") == [(199, 1)])


def test_an_owner_that_died_on_this_host_is_replaced_at_once(server, home):
    url, tool = server.new_store(lease="1h"), Appender(home / "mail")
    with stopped_owner(url, home, "before") as owner, opened(url, home) as agent:
        assert agent.act("Send", tool, key="k", expect=SENT, wait=0).status == "running"
        owner.kill()
        owner.wait()
        assert agent.act("Send", tool, key="k", expect=SENT, wait=0) and tool.calls == 1


def test_an_attempt_on_another_host_is_not_repeated_without_the_operators_word(server, home, tmp_path):
    url, tool = server.new_store(lease=1), Appender(home / "mail")
    with stopped_owner(url, home, "before", other_host(tmp_path)) as owner, opened(url, home) as agent:
        owner.kill()
        owner.wait()
        for _ in range(2):
            action = agent.act("Send", tool, key="k", expect=SENT)
            assert (action.status, action.reason, tool.calls) == ("unknown", "cannot_tell", 0)
        agent.resolve(action.id, happened=False)
        assert agent.act("Send", tool, key="k", expect=SENT) and tool.calls == 1


def test_agents_write_side_by_side_unless_a_grant_ties_them(url, home):
    def can_write(name):
        with closing(location.find(url).open(wait=0.3)) as store:
            try:
                with store.acting_for(numbers[name]).transaction():
                    return bool(store.scalar("SELECT 1"))
            except perdure.StoreError as error:
                assert "locked by another process" in str(error)
                return False

    with opened(url, home, "a") as a, opened(url, home, "b") as b, opened(url, home, "c") as c:
        numbers = {one.name: one._ctx.agent.n for one in (a, b, c)}
        a.scoped("alice").grant("c")
        with a._ctx.store.transaction():
            a.remember("under way")
            assert [can_write(name) for name in "abc"] == [False, True, False]


def test_checkpoints_of_different_workspaces_share_the_contents_and_a_deletion_has_them_alone(url):
    with closing(location.find(url).open()) as store:
        with store.lease_part("blobs", "/a", 0), store.lease_part("blobs", "/b", 0):
            assert store.lease_part("blobs", "/a", 0) is None and store.lease_part("blobs", None, 0) is None
        with store.lease_part("blobs", None, 0):
            assert store.lease_part("blobs", "/a", 0) is None


def test_many_processes_create_and_migrate_one_store_at_once(url, home):
    step = "CREATE TABLE later (n INTEGER PRIMARY KEY, note TEXT) STRICT; INSERT INTO later (note) VALUES ('once');"
    for steps in ((), (step,)):
        code = f"""import os, perdure, psycopg; from perdure.store import migrations
migrations.STEPS += {steps!r}
children = [os.fork() or perdure.open("default", store={url!r}).send("hi") and os._exit(0) for _ in range(6)]
print(sum(os.waitpid(child, 0)[1] for child in children))"""
        ran = python(code, home)
        assert ran.out == "0\n", ran.err
    with pytest.raises(perdure.StoreTooNew):
        opened(url, home)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(migrations, "STEPS", (*migrations.STEPS, step))
        with opened(url, home) as agent:
            assert len(agent.inbox()) == 12 and agent._ctx.store.query("SELECT note FROM later") == [("once",)]
            assert_whole(agent)


def test_stores_in_one_database_share_nothing(server, home):
    with opened(server.new_store(), home) as one, opened(server.new_store(), home) as other:
        one.remember("Only in the first")
        with one._ctx.store.lease("blobs"), other._ctx.store.lease("blobs"):
            assert other.recall("first") == [] and one.id != other.id


def test_recall_by_meaning_ranks_as_it_does_in_sqlite(url, home):
    def letters(texts):
        return [[text.count(letter) - 0.5 for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts]

    texts = [" ".join(words) for words in itertools.combinations(["amber", "fjord", "quill", "zinc", "moth"], 2)]
    found = []
    for store in (url, home / ".perdure"):
        with perdure.open("default", store=store, workspace=home, embedder=letters) as agent:
            agent.remember_many([{"text": text} for text in texts])
            found.append([[one.text for one in agent.recall(query, limit=3)] for query in ("zinky", "fjords", "mot")])
    assert found[0] == found[1] and all(found[0])


def test_forget_leaves_nothing_that_a_query_can_read_and_says_what_it_cannot_reach(server, url, home):
    with opened(url, home) as agent:
        note = agent.remember("The zebra lives on Elm Street")
        server.sql("ANALYZE")
        assert any("write-ahead log" in line for line in agent.forget(note.id).cannot_reach)
        assert b"zebra" not in store_bytes(url) and not server.sql("SELECT FROM pg_stats s WHERE s::text ~ 'zebra'")


def test_a_child_reaches_the_store_and_no_password_is_inherited_stored_or_shown(url, home, cli):
    script = f'env > seen; {" ".join(PERDURE)} remember "From the child" && echo done'
    ran = [cli("do", "Look", "--expect", "file seen", "--", "sh", "-c", script, env={"PERDURE_STORE": url})]
    ran += [cli(*words, "--store", url) for words in (["recall", "child"], ["status"], ["doctor", "--json"])]
    assert [one.code for one in ran] == [0] * 4 and "From the child" in ran[1].out
    assert "PERDURE_STORE=postgresql://perdure@" in (seen := (home / "seen").read_text())
    assert PASSWORD not in repr(ran) + seen + repr(store_bytes(url)) and not (home / ".perdure").exists()


def test_an_installed_hook_takes_the_url_from_its_environment_and_outlives_the_server(server, url, home, cli):
    assert cli("install", "claude-code", env={"PERDURE_STORE": url}).code == 0
    assert not any(PASSWORD in path.read_text() for path in home.rglob("*") if path.is_file())
    with opened(url, home) as agent:
        agent.tell("Never deploy on a Friday")
    [hook] = json.loads(next(home.glob(".claude/settings*")).read_text())["hooks"]["SessionStart"][0]["hooks"]

    def answer(store, **event):
        return run(["sh", "-c", hook["command"]], "/", {"PERDURE_STORE": store}, json.dumps(event | {"cwd": "/"}))

    assert "Never deploy on a Friday" in answer(url, hook_event_name="SessionStart").out
    away = server.url(port=postgres.free_port())
    warned = answer(away, hook_event_name="SessionStart")
    assert warned.code == 0 and "cannot reach" in warned.json["systemMessage"] and PASSWORD not in warned.out
    denied = answer(away, hook_event_name="PreToolUse", tool_name="Bash", tool_input={"command": "perdure tell x"})
    assert denied.json["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_a_check_is_run_where_it_was_made_from_whatever_folder(url, home, tmp_path, cli):
    (home / "V").write_text("1")
    assert cli("remember", "V is 1", "--key", "v", "--check", "file V equals=1", "--store", url).code == 0
    assert cli("recheck", "--json", "--store", url, cwd=tmp_path).json == []
    (moved := tmp_path / "on another host").mkdir()
    (moved / "V").write_text("2")
    with perdure.open("default", store=f"{url}&home={moved}") as agent:
        assert agent.workspace == moved and agent.recheck() and agent.get("v").value == "2"


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ("postgresql://u:{password}@127.0.0.1:{closed}/db", "refused"),
        ("postgresql://u@127.0.0.1:{closed}/db?password={password}", "refused"),
        ("postgresql://perdure:not-{password}@{host}/perdure", "password authentication failed"),
        ("postgresql://perdure:{password}@{host}/nowhere", 'database "nowhere" does not exist'),
        ("postgresql://perdure:{password}@{host}/perdure?shema=x", "shema"),
        ("postgresql://perdure:{password}@{host}/perdure?schema=A;B", "`schema`"),
        ("postgresql://perdure:{password}@{host}/perdure?lease=soon", "`lease`"),
        ("postgresql://perdure:x@{password}@{host}/perdure", "%40"),
        ("postgresql://perdure:x/{password}@{host}/perdure", "%2F"),
        ("postgresql://perdure:{password}", "HOST:PORT"),
        ("postgresql:/perdure:{password}@{host}/perdure", "USER@HOST"),
        ("mysql://perdure:{password}@{host}/perdure", "postgresql://"),
        ("host=127.0.0.1 password={password}", "postgresql://"),
    ],
)
def test_a_wrong_url_gets_one_line_with_no_password(server, home, monkeypatch, wrong, cause):
    monkeypatch.chdir(home)
    store = wrong.format(password=PASSWORD, host=f"127.0.0.1:{server.port}", closed=postgres.free_port())
    with pytest.raises(perdure.Error, match=cause) as caught:
        perdure.open("default", store=store)
    assert PASSWORD not in str(caught.value) and "\n" not in str(caught.value) and not os.listdir(home)


def test_a_missing_extension_is_named_and_nothing_is_made(server, cli):
    server.sql("CREATE DATABASE bare OWNER perdure")
    ran = cli("remember", "x", "--store", server.url(database="bare"), env={"PERDURE_DEBUG": ""})
    assert ran.code == 5 and "CREATE EXTENSION vector" in ran.err and ran.err.count("\n") == 1
    assert PASSWORD not in ran.err and not server.sql(
        "SELECT FROM pg_namespace WHERE nspname = 'perdure'", database="bare"
    )


def test_sqlite_never_imports_the_driver(home):
    code = "import sys, perdure; a = perdure.open('a'); a.remember('x'); a.recall('x'); print('psycopg' in sys.modules)"
    assert python(code, home).out == "False\n"


def lived_in(home):
    with opened(home / ".perdure", home) as agent, opened(home / ".perdure", home, "other") as other:
        expect = [checks.File("V", equals=1, fact="version")]
        assert agent.act("Publish", "echo 1 | tee V", key="k", expect=expect)
        agent.scoped("alice").remember("Likes quinces")
        agent.forget(agent.remember("A zebra").id)
        other.send("Hello", to="default")
        return agent.checkpoint("one").id, expect


def test_migrate_moves_a_whole_store_there_and_back(url, home, cli):
    checkpoint, expect = lived_in(home)
    with opened(home / ".perdure", home) as left_open:
        there = cli("migrate", "--to", url, "--json")
        assert there.code == 0 and PASSWORD not in there.out and there.json["rows"]["agents"] == 2
        with pytest.raises(perdure.StoreError, match="has moved to postgresql://perdure@"):
            left_open.remember("Too late")
    with opened(url, home) as agent:
        action = agent.act("Publish", "false", key="k", expect=expect)
        assert action.replayed and agent._ctx.store.output(action.id, 10) == b"1\n"
        assert agent.scoped("alice").recall("quince") and [one.text for one in agent.inbox()] == ["Hello"]
        (home / "V").unlink()
        agent.restore(checkpoint)
        agent.remember("Learned in the fleet")
        assert agent.get("version").value == "1" == (home / "V").read_text().strip()
        back = cli("migrate", "--store", url, "--to", ".perdure")
        assert back.code == 0 and "every chain verifies" in back.out
        with pytest.raises(perdure.StoreError, match="has moved"):
            agent.remember("Too late")
    with opened(home / ".perdure", home) as agent:
        assert agent.recall("fleet") and agent.remember("Home again") and cli("doctor").code == 0


@pytest.mark.parametrize("point", ["migrate.table:5", "migrate.writing"])
def test_a_move_that_was_killed_leaves_no_two_stores_acting_and_can_be_run_again(url, home, cli, point):
    lived_in(home)
    assert cli("migrate", "--to", url, env={"PERDURE_CRASH_AT": point}).code == -9
    assert perdure.agents(url) == [] and cli("remember", "x").code == 5
    assert cli("migrate", "--to", url).code == 0 and len(perdure.agents(url)) == 2


def test_migrate_refuses_what_would_lose_or_spread_anything(server, url, home, cli):
    lived_in(home)
    with opened(url, home) as theirs, opened(home / ".perdure", home) as agent:
        assert "records of its own" in cli("migrate", "--to", url).err and perdure.agents(url)[0].id == theirs.id
        assert "the store being moved" in cli("migrate", "--to", ".perdure").err
        assert cli("migrate", "--to", url, env={"PERDURE_ROLE": "agent"}).code == 4
        new = server.new_store()
        assert "being attempted" in agent.act("Wait", lambda: cli("migrate", "--to", new).err, expect=[]).result
        agent._ctx.store.query("UPDATE journal SET payload = '{}' WHERE kind = 'action.started'")
        assert "does not verify" in cli("migrate", "--to", new).err and perdure.agents(new) == []
        assert agent.remember("Still in use")


def test_a_backup_of_a_store_in_postgresql_is_a_sqlite_store(url, home, cli):
    with opened(url, home) as agent:
        agent.remember("Likes quinces")
        with opened(agent.backup(home / "copy"), home) as copy:
            assert copy.recall("quince") and copy.id == agent.id and cli("doctor", "--store", copy.store).code == 0


@pytest.fixture(scope="module")
def shop(server):
    """A database with no store in it, and a role that has nothing to do with one."""
    server.sql(f"CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'")
    server.sql("CREATE DATABASE shop OWNER clerk")
    orders = """CREATE TABLE orders (id serial, item text, price numeric, day date, extra jsonb);
    INSERT INTO orders VALUES (1, 'tea?', 2.50, '2025-05-31', '{"gift": true}'), (2, 'jam', 4, NULL, '{}')"""
    server.sql(orders, database="shop", user="clerk")
    return f"postgresql://clerk@127.0.0.1:{server.port}/shop"


def look(agent, check):
    return runner.run(check, permissions.place_of(agent._ctx, ".")).evidence


@pytest.mark.parametrize(
    ("query", "options", "outcome"),
    [
        ("SELECT count(*) FROM orders;", {"equals": 2}, "held"),
        ("SELECT price FROM orders WHERE item = 'tea?' AND id = ?", {"params": ["1"], "equals": 2.5}, "held"),
        ("SELECT day::text, id FROM orders WHERE id = :id", {"params": {"id": 1}, "at": "id", "equals": 1}, "held"),
        ("SELECT day FROM orders WHERE extra ? $1", {"params": ["gift"], "equals": "2025-05-31"}, "held"),
        ("SELECT extra FROM orders WHERE item LIKE 't%'", {"at": "extra.gift", "equals": True}, "held"),
        ("SELECT id FROM orders WHERE id = 3", {}, "failed"),
        ("SELECT * FROM refunds", {}, "failed"),
        ("SELECT nonsense FROM orders", {}, "unreadable"),
        ("SELECT 1; COMMIT; DELETE FROM orders", {}, "unreadable"),
        ("WITH gone AS (DELETE FROM orders RETURNING 1) SELECT * FROM gone", {}, "unreadable"),
        ("SELECT nextval('orders_id_seq')", {}, "unreadable"),
        ("SELECT generate_series(1, 100000)", {}, "unreadable"),
        ("SELECT pg_sleep(60)", {"timeout": 0.5}, "unreadable"),
    ],
)
def test_the_sql_check_reads_and_never_writes(server, shop, agent, monkeypatch, query, options, outcome):
    monkeypatch.setenv("SHOP", server.url(user="clerk", database="shop"))
    evidence = look(agent, checks.Sql(checks.Env("SHOP"), query=query, **options))
    assert evidence["outcome"] == outcome and PASSWORD not in repr(evidence), evidence
    assert server.sql("SELECT count(*) FROM orders", database="shop") == [(2,)]


def test_a_sql_check_keeps_no_password_and_a_dead_server_is_unreadable(server, agent):
    with pytest.raises(perdure.SecretRefused) as caught:
        checks.Sql(server.url(), query="SELECT 1")
    dead = checks.Sql(f"postgresql://u@127.0.0.1:{postgres.free_port()}/db", query="SELECT 1")
    assert PASSWORD not in str(caught.value) and look(agent, dead)["outcome"] == "unreadable"


def test_a_models_sql_check_needs_the_host_allowed_and_cannot_reach_a_store(server, shop, url, home, monkeypatch):
    def as_model(target, policy):
        check = checks.Sql(target, query="SELECT 1")
        permissions.admit(agent._ctx.under(policy), [check])
        return look(agent, check)

    host = f"127.0.0.1:{server.port}"
    allowing = Policy(allow=[{"host": host}])
    with opened(url, home) as agent:
        with pytest.raises(perdure.Forbidden, match=f"no rule allows the host {host}"):
            as_model(shop, Policy())
        for elsewhere in (f"{shop}?port={server.port}", shop.replace(host, f"{host},{host}"), "postgresql:///shop"):
            with pytest.raises(perdure.BadInput, match="one host"):
                as_model(elsewhere, allowing)
        monkeypatch.setenv("PGPASSFILE", str(passwords := Path(home.parent, "pgpass")))
        monkeypatch.setenv("PGPASSWORD", PASSWORD)
        assert "no password supplied" in as_model(shop, allowing)["seen"]
        passwords.touch(mode=0o600)
        passwords.write_text(f"{host}:*:*:{PASSWORD}\n")
        assert as_model(shop, allowing)["outcome"] == "held"
        assert "holds a perdure store" in as_model(f"postgresql://clerk@{host}/perdure", allowing)["seen"]
        assert "a perdure store uses" in as_model(f"postgresql://perdure@{host}/shop", allowing)["seen"]
        assert "the whole server" in as_model(f"postgresql://postgres@{host}/shop", allowing)["seen"]
