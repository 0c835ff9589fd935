import random
import time

import pytest

import perdure
from perdure.checks import File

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
