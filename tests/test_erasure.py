import random
import tarfile
import time
from contextlib import closing, suppress

import apsw
import pytest
from erasure_histories import History, Killed

import perdure
from perdure import erasure
from perdure.checks import File
from perdure.store import health
from perdure.store.tables import agents

import released
from support import Appender, fail, store_bytes


def scripted_embedder(batch):
    return [[ord(char) % 7 - 3 for char in (text * 64)[:64]] for text in batch]


def traces(agent, *words):
    stored = store_bytes(agent.store).lower()
    return [word for word in words if word.encode() in stored]


def test_a_forgotten_memory_is_in_no_search_log_or_byte(home, agent, cli):
    details = {"key": "zebra.key", "value": "zebra-value", "thread": "zebra-thread", "speaker": "zebra-speaker"}
    (home / "f").write_text("zebra-value")
    doomed = agent.remember("The code is zebra-71", check=File("f", contains="zebra"), meta={"a": "zebra"}, **details)
    resting = agent.remember("A plan", because=[doomed.id])
    agent.remember_many({"text": f"Note {number}"} for number in range(200))
    assert agent.recall("zebra") and traces(agent, "zebra")
    assert cli("forget", doomed.id, "--json").json["in_doubt"] == [resting.id]
    tombstone = agent.memory(doomed.id)
    assert (tombstone.status, tombstone.text, tombstone.value, tombstone.evidence) == ("forgotten", "", None, [])
    assert (
        agent.recall("zebra") == agent.recall("zebra", as_of=doomed.created_at) == [] and traces(agent, "zebra") == []
    )
    assert cli("doctor").code == 0 and len(agent.recall("note", limit=500)) == 200


def test_the_receipt_names_what_is_out_of_reach(agent):
    doomed = agent.remember("zebra-71")
    quoting = agent.remember("She said zebra-71 twice")
    receipt = agent.forget(doomed.id)
    assert (receipt.memories, receipt.still_quoted_in) == ([doomed.id], [quoting.id])
    assert all(words in " ".join(receipt.cannot_reach) for words in ("workspace", "exports", "backups", "provider"))


def test_forgetting_a_fact_takes_every_copy_of_its_value(home, agent):
    def publish(value):
        expect = [File("V", equals=value, fact="version")]
        return agent.act(f"Publish {value}", f"echo {value} | tee V", expect=expect, key=value)

    publish("zebra-71")
    fact = agent.get("version")
    agent.act("Look", None, expect=[File("V", contains="zebra")])
    agent.remember("It is 5", key="version", value=5)
    publish("horse-72")
    agent.forget(fact.id)
    assert traces(agent, "zebra", "horse") == ["horse"] and agent.get("version").value == "horse-72"
    assert publish("zebra-71").replayed, "its key stays claimed"
    assert traces(agent, "zebra") == []


def test_a_value_that_a_recheck_replaced_is_not_kept_by_its_successor(home, agent):
    (home / "V").write_text("zebra-71")
    first = agent.remember("The code", key="code", check=File("V", equals="zebra-71"))
    (home / "V").write_text("horse")
    agent.recheck()
    agent.forget(first.id)
    assert traces(agent, "zebra") == [] and agent.recheck() == []


def test_a_scope_is_erased_whole_and_alone(home, cli):
    refund = Appender(home / "refunds")
    with perdure.open("default", store=home / ".perdure", embedder=scripted_embedder) as agent:
        for name in ("zebra", "horse"):
            scoped = agent.scoped(f"{name}@example.com")
            scoped.add_messages([{"role": "user", "content": f"I am {name}"}], thread=name)
            scoped.act(
                f"Refund {name}",
                f"echo {name} | tee {name}.txt",
                expect=[File(f"{name}.txt", contains=name)],
                key="refund",
            )
            scoped.act(f"Mail {name}", fail, expect=[], approve=True)
            scoped.goal(f"Please {name}", done=[File(name)])
            scoped.state.set(name, name)
            scoped.sleep(f"About {name}", next=[name])
            scoped.send(f"For {name}")
        zebra, horse = agent.scoped("zebra@example.com"), agent.scoped("horse@example.com")
        before = horse.recall("horse")
        assert zebra.recall("zebra") and cli("forget", "--scope", "zebra@example.com").code == 0
        assert traces(agent, "zebra") == [] and horse.recall("horse") == before and cli("doctor").code == 0
        assert zebra.recall("zebra") == zebra.actions() == zebra.goals() == zebra.inbox() == []
        assert zebra.act("Refund", refund, expect=[File("refunds")], key="refund").replayed and refund.calls == 0
        assert zebra.remember("A new start").scope == "zebra@example.com"


@pytest.mark.sqlite
def test_sqlite_leaves_no_copy_of_rows_that_grew_and_moved(agent):
    """Erasure rests on this. SQLite 3.51 fails it."""
    store, chance = agent._ctx.store, random.Random(1)
    with store.transaction():
        store.query("CREATE TABLE moving (n INTEGER PRIMARY KEY, text)")
        for n in [*range(3000), *chance.choices(range(3000), k=12_000)]:
            sql = "INSERT INTO moving VALUES (?, ?) ON CONFLICT DO UPDATE SET text = excluded.text"
            store.query(sql, (n, f"marker{n % 3}" + "y" * chance.randrange(400)))
        store.query("UPDATE moving SET text = '' WHERE n % 3 = 0")
    store.purge()
    assert traces(agent, "marker0", "marker1") == ["marker1"]


def test_a_scope_with_an_action_under_way_is_not_half_erased(agent):
    alice = agent.scoped("alice")
    kept = alice.remember("Kept")
    assert "Busy" in alice.act("Work", lambda: agent.forget(scope="alice"), expect=[]).error
    assert alice.memory(kept.id) == kept


def test_a_message_and_a_handover_can_be_forgotten(agent):
    for record in (agent.send("zebra one"), agent.sleep("zebra two")):
        agent.forget(record.id)
    assert traces(agent, "zebra") == [] and agent.wake().sections["inbox"] == []


def test_forget_is_the_operators_and_takes_one_thing(agent, cli):
    memory = agent.remember("Kept")
    assert cli("forget", memory.id, env={"PERDURE_ROLE": "agent"}).code == 4
    assert cli("forget", env={"PERDURE_SCOPE": "alice"}).code == 2
    with pytest.raises(perdure.BadInput):
        agent.forget()


def test_pruning_keeps_the_chain_the_keys_and_every_live_proof(home, agent, cli, monkeypatch):
    send = Appender(home / "outbox")
    for number in range(70):
        agent.act(f"Routine {number}", send, expect=[], key=str(number))
    agent.act("Publish", "echo 1 > V", expect=[File("V", fact="version")])
    basis = agent.act("Measure", lambda: None, expect=[]).memories[0]
    lesson = agent.remember("A lesson", because=[basis])
    agent.act("Last", lambda: None, expect=[])
    proof = str(agent.why(agent.get("version").id))
    assert agent.prune("30d")["events"] == 0
    later = time.time() + 31 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert agent.prune("30d")["events"] == 71
    assert agent.recall("routine") == [] and agent.memory(lesson.id).doubt is None and cli("doctor").code == 0
    assert str(agent.why(agent.get("version").id)) == proof
    assert agent.act("Routine", send, expect=[], key="5").replayed and send.calls == 70
    assert agent.remember("Written afterwards") in agent.recall("afterwards")


@pytest.mark.parametrize("reply", ["arrives", "is lost"])
def test_an_erased_scopes_refund_is_not_paid_again_and_asking_leaves_no_trace(home, agent, reply):
    paid, zebra = Appender(home / "payments"), agent.scoped("zebra")

    def pay():
        paid()
        (home / "re_zebra").write_text("zebra was paid")
        if reply == "is lost":
            raise TimeoutError("no reply about zebra")
        return {"id": "re_zebra"}

    def refund():
        return zebra.act("Refund zebra", pay, expect=File("{result.id}", contains="zebra"), key="refund-zebra")

    first = refund()
    agent.forget(scope="zebra")
    again = refund()
    assert (again.status, again.replayed, again.result, paid.calls) == (first.status, True, None, 1)
    assert traces(agent, "zebra") == [] == agent.actions(all_scopes=True)
    if again:
        assert "erased" in again.message
    else:
        zebra.resolve(again, happened=False)
        assert not refund().replayed and paid.calls == 2


def test_an_erased_action_is_still_at_most_once(agent):
    sent = []
    alice = agent.scoped("alice")
    pay = {"intent": "Pay", "run": lambda: sent.append(1), "key": "pay", "expect": ["file paid"]}
    assert alice.act(**pay, at_most_once=True).status == "unknown"
    agent.forget(scope="alice")
    assert (alice.act(**pay, repeatable=True).status, sent) == ("unknown", [1])


@pytest.mark.parametrize("seed", range(6))
def test_no_history_keeps_a_byte_of_what_was_forgotten(home, agent, seed):
    History(agent, home, seed).run(steps=20, erasures=4)
    assert all(finding.ok for finding in health.records(agent._ctx.store))


def shown(agent):
    """All that callers can read of the past, for values too short to search the bytes for."""
    events = agent.memories(kind="event", status=["verified", "unverified", "superseded"])
    evidence = [one for record in (*agent.actions(), *events) for one in record.evidence]
    evidence += [one for action in agent.actions() for one in action.baseline]
    said = [(event.payload or {}).get("text", "") for event in agent.log(limit=1000)] + [one.text for one in events]
    return " ".join([*said, *(f"{one.expected} {one.seen}" for one in evidence)])


@pytest.mark.parametrize("salary", [9183645, 917])
@pytest.mark.parametrize("matcher", ["equals", "changes_by"])
def test_a_salary_leaves_earlier_attempts_and_baselines(home, agent, salary, matcher):
    (path := home / "salary").write_text(str(salary))
    fact = agent.remember("Her pay", key="salary", check=File("salary"))
    expect = File("salary", fact="salary", **{matcher: salary + 100 if matcher == "equals" else 100})
    for tool, status in ((str, "refuted"), (lambda: path.write_text(str(salary + 100)), "verified")):
        assert agent.act("Give a raise", tool, expect=expect, key="raise").status == status
    assert str(salary) in shown(agent)
    assert agent.forget(fact.id).still_quoted_in == [] and str(salary) not in shown(agent)
    assert traces(agent, f'"{salary}"', "9183645") == []
    again = agent.act("Give a raise", fail, expect=expect, key="raise")
    assert (again.status, again.replayed, again.intent) == ("verified", True, "Give a raise")
    assert agent.get("salary").value == str(salary + 100)


def add(agent, path, amount, key, *, lands=True, dies=False, **options):
    def tool():
        if lands:
            path.write_text(str(int(path.read_text()) + amount))
        if dies:
            raise Killed

    with suppress(Killed):
        return agent.act("Add", tool, expect=File(path, changes_by=amount, **options), key=key)


@pytest.mark.parametrize("at", [{"at": "ann"}, {}])
def test_a_field_of_a_forgotten_record_goes_where_a_check_read_it(home, agent, at):
    (home / "staff.json").write_text('{"ann": {"street": "Elm Street 12", "desk": 4}}')
    fact = agent.remember("Her record", key="record", check=File("staff.json", **at))
    moved = File("staff.json", at="ann.street", equals="Oak Lane")
    agent.act("Move her", lambda: None, expect=[moved])
    agent.goal("She has moved", done=[moved])
    agent.wake()
    assert agent.forget(fact.id).still_quoted_in == []
    assert b"Elm Street" not in store_bytes(agent.store)


def test_a_counter_does_not_keep_a_total_that_was_the_value(home, agent):
    (path := home / "sum").write_text("0")
    for key in "ab":
        add(agent, path, 4_111_111, key, fact="sum")
    fact = agent.get("sum")
    add(agent, path, 7, "c", lands=False)
    add(agent, path, 7, "d")
    agent.forget(fact.id)
    assert traces(agent, "8222222") == [] and add(agent, path, 7, "e") and path.read_text() == "8222236"
    assert not add(agent, path, 7, "c") and path.read_text() == "8222236"


def test_an_erased_scope_leaves_no_counter_and_no_touch(home, agent):
    (path := home / "sum").write_text("0")
    add(agent.scoped("alice"), path, 4_111_111, "a")
    agent.forget(scope="alice")
    store = agent._ctx.store
    assert store.query("SELECT n FROM counters") == store.query("SELECT n FROM touches WHERE source != ''") == []


def test_an_interrupted_action_whose_number_was_erased_is_unknown_and_not_repeated(home, agent):
    (path := home / "sum").write_text("9183645")
    fact = agent.remember("The sum", key="sum", check=File(path))
    add(agent, path, 5, "a", dies=True)
    agent.forget(fact.id)
    assert traces(agent, "9183645") == []
    assert (add(agent, path, 5, "a").status, path.read_text()) == ("unknown", "9183650")


@pytest.mark.parametrize("erased", ["scope", "agent"])
@pytest.mark.parametrize("wanted", [{"changes_by": 5}, {"equals": 5}])
def test_an_erased_attempts_effect_is_not_taken_for_another_actions(home, agent, erased, wanted):
    def land_and_die():
        path.write_text("5")
        raise Killed

    (path := home / "sum").write_text("0")
    ours = {"intent": "Ours", "run": str, "expect": File(path, **wanted), "key": "ours"}
    assert agent.act(**ours).status == "refuted"
    with perdure.open("other", store=home / ".perdure", embedder=None) as other:
        with suppress(Killed):
            other.scoped("bob").act("Theirs", land_and_die, expect=File(path, **wanted))
        other.forget(scope="bob") if erased == "scope" else other.delete(confirm=other.delete().confirmation)
    assert agent.act(**ours).status != "verified"


def test_an_action_that_may_still_land_is_not_erased(agent):
    def time_out():
        raise TimeoutError

    alice = agent.scoped("alice")
    flying = alice.act("Pay", time_out, expect=File("paid"), in_flight="1h", wait=0)
    with pytest.raises(perdure.Busy):
        agent.forget(scope="alice")
    alice.resolve(flying, happened=False)
    assert agent.forget(scope="alice").actions == [flying.id]


def test_what_a_command_printed_goes_and_an_action_that_says_it_is_named(home, agent):
    (home / "V").write_text("zebra-71\n")
    fact = agent.remember("The code", key="code", check=File("V"))
    agent.act("Print", "cat V; seq 5000", expect=[])
    quoting = agent.act("Tell them of zebra-71", str, expect=[], key="tell")
    goal = agent.goal("Have it", done=[File("W", equals="zebra-71")])
    assert {quoting.id, goal.id} < set(agent.forget(fact.id).still_quoted_in)
    assert agent.forget(quoting.id).actions == [quoting.id] and agent.act("Tell", fail, expect=[], key="tell").replayed
    assert not agent._ctx.store.outputs_with(["zebra"])


def test_a_value_that_is_one_of_perdures_own_words_takes_no_history_with_it(agent):
    agent.act("Work", str, expect=File("."))
    before = [event.payload for event in agent.log()]
    for word in ("verified", "Verified"):
        receipt = agent.forget(agent.tell(f"Her state, {len(before)}", key="state", value=word).id)
        assert (len(receipt.memories), receipt.actions) == (1, [])
    assert [event.payload for event in agent.log()][: len(before)] == before


@pytest.mark.any_store
def test_a_released_store_is_erased(home, cli):
    with tarfile.open(released.FOLDER / "0.1.0" / "project.tar.xz") as archive:
        archive.extractall(home, filter="data")
    with perdure.open("keeper", store=home / ".perdure", embedder=None) as agent:
        assert len(traces(agent, "friday", "alice", "tea at four", "published")) == 4
        for key in ("rule", "site.version"):
            agent.forget(agent.get(key).id)
        agent.forget(scope="alice")
        assert traces(agent, "friday", "alice", "tea at four", "published") == []
        assert agent.act("Publish", fail, expect=[], key="publish-2").replayed and cli("doctor").code == 0


@pytest.mark.sqlite
@pytest.mark.parametrize("kind", ["remember", "send"])
def test_a_long_read_keeps_no_writer_waiting_and_is_in_the_receipt(home, agent, monkeypatch, kind):
    doomed, database, turns = getattr(agent, kind)("zebra-71"), str(home / ".perdure" / "store.db"), []

    def write_instead_of_waiting(_):
        writer.execute("BEGIN IMMEDIATE; COMMIT")  # it has no busy timeout, so it fails if the lock is held
        turns.append("written")

    def watch(connection, sql, _):
        if "wal_checkpoint" in sql:
            turns.append(agent._ctx.store._connection.pragma("busy_timeout"))
        return True

    monkeypatch.setattr(erasure, "_PATIENCE_SECONDS", 0.05)
    with closing(apsw.Connection(database)) as reader, closing(apsw.Connection(database)) as writer:
        reader.execute("BEGIN; SELECT count(*) FROM memories").fetchall()
        agent._ctx.store._connection.exec_trace = watch
        with monkeypatch.context() as patch:
            patch.setattr(time, "sleep", write_instead_of_waiting)
            assert "long read" in agent.forget(doomed.id).cannot_reach[0]
        assert set(turns) == {0, "written"} and agent.recall("zebra") == agent.inbox() == []
        reader.execute("COMMIT")
        assert "long read" not in str(agent.forget(doomed.id).cannot_reach) and traces(agent, "zebra") == []
        assert agent._ctx.store.scalar("PRAGMA busy_timeout") == 60_000


def test_deleting_an_agent_is_linear_in_its_scopes(home, monkeypatch):
    def cost(scopes):
        """Its statements, and in SQLite thousands of steps."""
        with perdure.open("many", store=home / ".perdure", embedder=None) as many:
            store, row, counts = many._ctx.store, many._ctx.agent, [0, 0]
            many.scoped("zebra").act("Mail zebra", str, expect=[])
            with store.transaction():
                spaces = "SELECT CAST(value AS BIGINT), ?, 'zebra' FROM json_each(?)"
                numbers = str([agents.space_of(row, str(number)) for number in range(scopes)])
                store.query(f"INSERT INTO spaces (n, agent, scope) {spaces}", (row.n, numbers))
                entries = "SELECT 'e' || n, n, 'zebra', 0 FROM spaces WHERE agent = ?"
                store.query(f"INSERT INTO entries (id, space, transcript, created_at) {entries}", (row.n,))

            def count(place):
                counts[place] += 1

            with monkeypatch.context() as patch:
                query = type(store).query
                patch.setattr(type(store), "query", lambda *given: count(0) or query(*given))
                if connection := getattr(store, "_connection", None):
                    connection.set_progress_handler(lambda: bool(count(1)), 1000)
                many.delete(confirm=many.delete().confirmation)
            assert traces(many, "zebra") == []
            return counts

    (statements, steps), (more_statements, more_steps) = cost(1000), cost(33_000)
    assert more_statements <= statements + 5 and more_steps <= 40 * steps
