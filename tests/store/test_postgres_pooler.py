"""A store behind a real PgBouncer that pools by the transaction."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

import perdure
from perdure import checks
from perdure.checks import permissions, runner
from perdure.store import health, location

import postgres
from support import Appender

pytestmark = [
    pytest.mark.slow,
    pytest.mark.any_store,
    pytest.mark.skipif(not postgres.PGBOUNCER, reason="PgBouncer is not installed: source .ci/services"),
]

LEFT_BEHIND = """SELECT pg_backend_pid(),
    ARRAY(SELECT name || '=' || setting FROM pg_settings ORDER BY name),
    ARRAY(SELECT name FROM pg_prepared_statements), ARRAY(SELECT name FROM pg_cursors WHERE name != ''),
    ARRAY(SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""


@pytest.fixture(params=[1, 4])
def pooler(server, request):
    with server.pooler(request.param) as front:
        yield front


@pytest.fixture
def narrow(server):
    """Every client is served by the same process of the server."""
    with server.pooler(1) as front:
        front.sql("DO $$ BEGIN PERFORM '[1]'::vector; END $$", user="perdure")  # loads the extensions' settings
        yield front


def opened(url, home, **options):
    return perdure.open("default", store=url, workspace=home, **{"embedder": None} | options)


def letters(texts):
    return [[text.count(letter) - 0.5 for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts]


def assert_whole(agent):
    assert all(finding.ok for finding in health.records(agent._ctx.store))


def test_another_program_finds_its_connection_as_it_was(narrow, home, cli):
    before = narrow.sql(LEFT_BEHIND, user="perdure")
    with opened(url := narrow.new_store(), home, embedder=letters) as agent:
        assert agent.act("Publish", "echo 1 | tee V", key="k", expect=[checks.File("V", equals=1, fact="version")])
        agent.remember_many([{"text": f"Note {number} on quinces " * 20} for number in range(40)])
        assert agent.recall("quinse") and agent.checkpoint("one")
        with pytest.raises(perdure.StoreError, match="division by zero"):
            agent._ctx.store.query("SELECT 1 / 0")
        with agent._ctx.store.lease("work"):
            assert narrow.sql(LEFT_BEHIND, user="perdure") == before
        agent.forget(agent.get("version").id)  # which takes its action's lease inside a transaction
        assert agent.get("version") is None and cli("doctor", "--store", url).code == 0
        agent.delete()
    assert narrow.sql(LEFT_BEHIND, user="perdure") == before


def test_what_another_program_left_on_the_connection_does_not_reach_the_store(narrow, home):
    left = "SET search_path = public; SET synchronous_commit = off; SET default_transaction_isolation = serializable"
    narrow.sql(f"{left}; PREPARE s0 AS SELECT 1", user="perdure")
    with opened(narrow.new_store(), home) as agent, (store := agent._ctx.store).transaction():
        with store.lease("work"):
            assert store.is_leased("work")
        with store.lease("work"):
            assert store.scalar("SHOW synchronous_commit") == "on"
            assert store.scalar("SHOW transaction_isolation") == "read committed"


def test_two_stores_and_their_callers_share_a_pooler_and_nothing_else(pooler, home):
    def work(agent, name):
        for number in range(3):
            tool = Appender(home / f"{name}{number}")
            expect = [checks.File(tool.path.name, fact=tool.path.name if number else None)]
            assert agent.act(f"Send {name}", tool, key=tool.path.name, expect=expect) and tool.calls == 1

    with opened(pooler.new_store(), home) as one, opened(pooler.new_store(), home) as other:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, itertools.cycle([one, other]), "aAbBcCdD"))
        for agent, names in ((one, "abcd"), (other, "ABCD")):
            assert sorted(action.key[0] for action in agent.actions()) == sorted(names * 3)
            assert_whole(agent)


def test_a_killed_owner_is_replaced_and_its_effect_is_made_once(pooler, home, cli):
    url = pooler.new_store()
    for point in ("intent.writing", "intent.committed", "verdict.writing"):
        words = ["do", "Send", "--key", point, "--expect", f"file {point}", "--store", url]
        words += ["--", "sh", "-c", f"echo sent >> {point}"]
        assert cli(*words, env={"PERDURE_CRASH_AT": point}).code == -9
        assert cli(*words).code == 0 and (home / point).read_text() == "sent\n"


def test_a_lease_is_renewed_and_fences_through_a_pooler(narrow, home):
    with opened(narrow.new_store(lease=4), home) as agent, ThreadPoolExecutor() as pool:
        store = agent._ctx.store
        with store.lease("work"):
            assert pool.submit(store.lease, "work", 5).result() is None
            pool.submit(store.query, "DELETE FROM leases").result()
            with pytest.raises(perdure.LeaseLost):
                agent.remember("Stale")


def test_a_store_moves_in_and_out_through_a_pooler(pooler, home, cli):
    with opened(home / ".perdure", home) as agent:
        agent.remember("Likes quinces")
    assert cli("migrate", "--to", url := pooler.new_store()).code == 0
    assert cli("migrate", "--store", url, "--to", "back").code == 0
    assert "Likes quinces" in cli("recall", "quince", "--store", "back").out


@pytest.mark.parametrize("how", ["request", "reply", "unnoticed"])
def test_a_lost_connection_doubles_nothing_and_ends_nobody_elses(server, home, how):
    with (
        server.pooler(2) as front,
        postgres.Proxy(front.port) as proxy,
        opened(front.new_store(port=proxy.port, lease=1), home) as agent,
        psycopg.connect(front.url()) as neighbour,
    ):
        pid = neighbour.execute("SELECT pg_backend_pid()").fetchone()  # it has just served the store
        for number in range(1, 4):
            proxy.break_at(number, how)
            agent.send(f"note {number}")
        proxy.break_at(0, how)
        assert proxy.broken and [one.text for one in agent.inbox()] == ["note 1", "note 2", "note 3"]
        assert neighbour.execute("SELECT pg_backend_pid()").fetchone() == pid


def test_a_long_statement_on_the_poolers_only_connection_finishes(narrow):
    with closing(location.find(narrow.new_store()).open(wait=4)) as store, store.transaction():
        assert store.scalar("SELECT 7 FROM pg_sleep(6.5)") == 7


def test_the_sql_check_leaves_nothing_on_a_pooled_connection(narrow, agent, monkeypatch):
    def look(query):
        check = checks.Sql(checks.Env("SHOP"), query=query)
        return runner.run(check, permissions.place_of(agent._ctx, ".")).evidence["outcome"]

    monkeypatch.setenv("SHOP", narrow.url())
    before = narrow.sql(LEFT_BEHIND, user="perdure")
    assert look("SELECT set_config('search_path', 'elsewhere', false) FROM generate_series(1, 900)") == "held"
    assert narrow.sql(LEFT_BEHIND, user="perdure") == before
    assert look("SELECT pg_try_advisory_lock(1)") == "held"
    assert narrow.sql(LEFT_BEHIND, user="perdure")[0][2:] == ([], [], [])
