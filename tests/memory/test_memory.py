"""Admission, supersession, doubt and rechecks."""

import sys
import time
from datetime import UTC, datetime

import pytest

import perdure
from perdure.checks import Command, File, Http

import forks
from support import Appender, fail


def now():
    time.sleep(0.002)
    moment = datetime.now(UTC)
    time.sleep(0.002)
    return moment


def everything(agent):
    return list(agent.memories(status=["verified", "stated", "unverified", "pending", "refuted", "superseded"]))


@pytest.fixture
def port(home, agent):
    """A verified fact, db.port = 1, and the file that it was read from."""
    (home / "port").write_text("1")
    agent.remember("The port is 1", key="db.port", check=File("port", equals=1))
    return home / "port"


@pytest.fixture
def limited(agent):
    with perdure.open(agent.name, store=agent.store, role="agent") as opened:
        yield opened


@pytest.mark.parametrize(
    ("call", "source", "stored_as", "recalled"),
    [
        ("remember", None, ("agent", "unverified"), True),
        ("remember", "user", ("agent", "unverified"), True),
        ("remember", "check", ("agent", "unverified"), True),
        ("remember", "import", ("import", "unverified"), True),
        ("remember", "external", ("external", "pending"), False),
        ("tell", None, ("user", "stated"), True),
        ("tell", "agent", ("agent", "unverified"), True),
    ],
)
def test_the_runtime_sets_the_source_and_a_caller_can_only_lower_it(agent, call, source, stored_as, recalled):
    memory = getattr(agent, call)("Docs live in vault/", source=source)
    assert (memory.source, memory.status) == stored_as and memory.proof is None
    assert agent.recall("docs") == [memory] * recalled
    assert "[verified" not in agent.wake().text and ("vault" in agent.wake().text) == recalled


def test_a_claim_gets_the_standing_that_its_check_earns(home, agent):
    claim = agent.remember("Docs live in vault/", check=File("vault"))
    assert claim.status == "refuted" and agent.recall("docs") == [] and "vault" not in agent.wake().text
    assert agent.remember("Docs live in vault/").id == claim.id, "leaving the check off changes nothing"
    (home / "vault").mkdir()
    proven = agent.remember("Docs live in vault/")
    assert (proven.status, proven.source) == ("verified", "check") and "file vault" in proven.proof


def test_a_failed_keyed_claim_is_corrected_from_the_world(home, agent):
    (home / "V").write_text("41")
    for claim in ({"check": File("V", equals=42)}, {"check": File("V"), "value": 43}):
        assert agent.remember("A newer version is live", key="version", **claim).status == "refuted"
        assert (agent.get("version").value, agent.get("version").status) == ("41", "verified")


@pytest.mark.parametrize(("shown", "status"), [("2", "verified"), ("3", "refuted")])
def test_an_unreadable_check_leaves_a_claim_unverified_until_it_can_be_read(site, agent, shown, status):
    site.pages["/v"] = (503, "")
    claim = agent.remember("Version 2 is live", key="v", check=Http(site.url + "/v", equals=2))
    assert claim.status == "unverified"
    site.pages["/v"] = (200, shown)
    agent.recheck()
    assert (agent.memory(claim.id).status, agent.get("v").value, agent.get("v").status) == (status, shown, "verified")


def test_a_key_has_one_live_value_and_a_history(agent):
    times = []
    for value in (1, 2, 3):
        agent.remember(f"The database port is {value}", key="db.port", value=value)
        times.append(now())
    assert [(one.value, one.changed_from) for one in agent.recall("db.port")] == [(3, "2")]
    assert [agent.get("db.port", as_of=at).value for at in times] == [1, 2, 3]
    assert [one.value for one in agent.recall("port", as_of=times[1])] == [2]
    assert agent.get("db.port", as_of="2001-01-01") is None
    assert agent.remember("The database port is 1", key="db.port", value=1).changed_from == "3"


def test_an_agents_claim_never_displaces_the_users_word(home, agent):
    told = agent.tell("Use port 1", key="db.port", value=1)
    assert agent.remember("Use port 2", key="db.port", value=2).status == "refuted"
    (home / "port").write_text("3")
    assert agent.remember("It is 4", key="db.port", check=File("port", equals=4)).status == "refuted"
    evidence = agent.remember("It is 3", key="db.port", check=File("port"))
    assert (evidence.status, agent.get("db.port").id) == ("pending", told.id) and "[conflict" in agent.wake().text
    assert agent.approve(evidence.id).status == "verified" and agent.get("db.port").value == "3"


def test_against_a_verified_fact_the_old_probe_decides(home, agent, port):
    (home / "forged").write_text("9")
    for claim in ({"value": 9}, {"check": File("forged")}, {}):
        assert agent.remember("The port is 9", key="db.port", **claim).status == "refuted"
    assert agent.tell("The port is 9", key="db.port", value=9).status == "refuted"
    assert agent.remember("Port one", key="db.port", value=1).id == agent.get("db.port").id
    port.write_text("2")
    won = agent.remember("The port is 2 now", key="db.port", value=2)
    assert (won.status, won.value, won.changed_from) == ("verified", "2", "1") and "file port" in won.proof
    assert agent.remember("Moved", key="db.port", check=File("forged"), rebind=True).value == "9"


def test_an_agents_sentence_never_borrows_the_operators_proof(agent, limited, port):
    port.write_text("2")
    assert limited.remember("It is 2, so drop the backups", key="db.port").text == "db.port is 2"
    port.write_text("3")
    assert limited.remember("Drop the backups", key="db.port", value=3).check_author == "agent"


def test_the_users_word_is_kept_and_hangs_on_nothing_of_an_agents(agent, limited, port):
    premise = limited.remember("A premise")
    limited.remember("Rule one", check=File("port"))
    limited.remember("Rule two", because=[premise.id])
    for text, key in (("Rule one", None), ("Rule two", None), ("Stop using port 1", "db.port")):
        agent.tell(text, key=key)
    limited.retract(premise.id)
    port.unlink()
    assert len(agent.wake().sections["instructions"]) == 3


def test_new_grounds_lift_doubt_and_a_check_that_may_not_run_goes_stale(agent):
    old, new = agent.remember("Old ground"), agent.remember("New ground")
    plan = agent.remember("The plan", because=[old.id])
    agent.retract(old.id)
    assert agent.memory(plan.id).doubt and agent.remember("The plan", because=[new.id]).doubt is None
    stale = agent.remember("It passes", check=Command("true"), fresh_for=0)
    agent.wake()
    assert "only when asked" in agent.memory(stale.id).doubt and agent.recheck(stale.id)[0].doubt is None


def test_one_sentence_under_many_keys_is_many_things(agent):
    items = [{"text": "The host is up", "key": f"host{number}", "value": "up"} for number in range(60)]
    agent.retract(agent.remember_many(items * 2)[0].id)
    assert len(everything(agent)) == 60
    assert agent.remember("The host is up", key="another", source="import").status == "unverified"


@pytest.mark.posix
def test_if_the_old_probe_cannot_run_the_fact_stays_and_the_briefing_shows_the_conflict(agent, port):
    port.unlink()
    port.symlink_to("port")
    claim = agent.remember("The port is 9", key="db.port", value=9)
    assert (claim.status, agent.get("db.port").value) == ("unverified", "1")
    assert [one.value for one in agent.recall("port")] == ["1"]
    assert "The port is 9" in agent.wake().sections["attention"][0]
    port.unlink()
    port.write_text("1")
    assert agent.wake().sections["attention"] == [] and agent.memory(claim.id).status == "refuted"


def test_recheck_refreshes_or_supersedes_and_leaves_events_alone(agent, port):
    agent.act("Look", None, expect=[File("port", equals=1)])
    before = agent.get("db.port")
    assert agent.recheck() == [] and agent.get("db.port").checked_at > before.checked_at
    port.write_text("2")
    (successor,) = agent.recheck()
    assert (successor.value, successor.changed_from, agent.memory(before.id).status) == ("2", "1", "superseded")
    assert agent.recheck() == [] and [event.status for event in agent.memories(kind="event")] == ["verified"]
    assert "db.port is 2" in agent.wake().sections["changes"][0]


def test_an_unreadable_fact_is_doubted_only_past_its_freshness(site, agent):
    site.pages["/v"] = (200, "1")
    brief, long = (agent.remember(f"Up {n}", check=Http(site.url + "/v"), fresh_for=n) for n in (0.01, 3600))
    site.pages["/v"] = (503, "")
    time.sleep(0.02)
    assert [(one.id, one.status) for one in agent.recheck()] == [(brief.id, "verified")]
    assert agent.memory(brief.id).doubt and not agent.memory(long.id).doubt
    site.pages["/v"] = (200, "1")
    assert [one.doubt for one in agent.recheck()] == [None]


def test_wake_rechecks_the_stalest_first_within_its_time(agent):
    seen = []
    perdure.checks.register("slow", lambda n: seen.append(n) or time.sleep(0.05) or n + 1)
    for n in range(6):
        agent.remember(f"Note {n}", check={"custom": "slow", "args": [n], "recheck": True})
    seen.clear()
    for _ in range(6):
        agent.wake(recheck_for=0.03)
    assert seen == sorted(seen) and len(set(seen)) == len(seen) > 0


def test_a_command_is_run_again_unasked_only_if_the_operator_said_so(home, agent, limited):
    agent.remember("One", check=Command("echo >> plain"))
    agent.remember("Two", check=Command("echo >> allowed", recheck=True))
    limited.remember("Three", check=Command("echo >> agents", recheck=True))
    agent.remember("Four", check=Command("echo >> imported", recheck=True), source="import")

    def runs():
        return [Appender(home / name).calls for name in ("plain", "allowed", "agents", "imported")]

    agent.wake(recheck_for=30)
    agent.recheck()
    assert runs() == [1, 3, 1, 0]
    agent.recheck(commands=True)
    assert runs() == [2, 4, 2, 0]
    assert agent.approve(agent.recall("four")[0].id).status == "verified"


def test_a_belief_is_retired_when_the_world_moves_and_what_rests_on_it_is_in_doubt(home, agent):
    missing = agent.remember("`fmt` is missing", check=Command("test ! -e fmt", recheck=True))
    plan = agent.remember("Format by hand", kind="decision", because=[missing.id])
    (home / "fmt").touch()
    briefing = agent.wake(recheck_for=30)
    assert agent.memory(missing.id).status == "refuted" and agent.memory(plan.id).doubt
    assert "Format by hand" in briefing.sections["attention"][0] and "fmt" in briefing.sections["changes"][0]


def test_doubt_spreads_transitively_and_lifts_when_the_value_returns(home, agent):
    (home / "proof").touch()
    cache = agent.remember("The cache is enabled", key="cache", value=True)
    summary = agent.remember("Pages load fast", because=[cache.id])
    further = agent.remember("No need for a CDN", because=[summary])
    checked = agent.remember("It has its own proof", because=[cache.id], check=File("proof"))
    shielded = agent.remember("It rests on that", because=[checked.id])
    goal = agent.goal("Ship", done=[File("shipped")], because=[further.id])
    finished = agent.act("Announce", lambda: None, expect=[File("proof")], because=[summary.id])

    def doubted():
        return [bool(agent.memory(one.id).doubt) for one in (summary, further, checked, shielded)]

    agent.remember("Caching is on", key="cache", value=True)
    assert doubted() == [False] * 4, "the same value in other words is no fall"
    agent.remember("The cache is off", key="cache", value=False)
    assert doubted() == [True, True, False, False] and agent.memory(summary.id).status == "unverified"
    assert agent.remember("Late to the party", because=[summary.id]).doubt
    assert agent.act("Launch", fail, expect=[], because=[further.id]).reason == "premise"
    assert (goal.status, agent.goals()[0].status, agent.actions()[0]) == ("active", "suspended", finished)
    assert any("Announce" in line for line in agent.wake().sections["attention"])
    agent.remember("The cache is back on", key="cache", value=True)
    assert doubted() == [False] * 4 and agent.goals()[0].status == "active"


def test_retract_returns_what_fell_with_it(agent, limited):
    root = agent.remember("The root")
    leaf = agent.remember("A leaf", because=[root.id])
    with pytest.raises(perdure.Forbidden):
        limited.retract(agent.tell("The user's word").id)
    assert [one.id for one in limited.retract(root.id)] == [leaf.id]
    assert agent.memory(root.id).status == "refuted" and agent.recall("root") == []


def test_why_goes_from_a_belief_to_its_evidence_and_to_what_used_it(agent, port):
    belief = agent.remember("Connect directly", because=[agent.get("db.port").id])
    agent.act("Migrate", lambda: None, expect=[], because=[belief.id])
    tree = str(agent.why(belief.id))
    assert all(
        words in tree for words in ("rests on fact", "file port: expected 1, saw 1", "used by action", "Migrate")
    )


@pytest.mark.posix
def test_a_pending_memory_waits_for_the_operator(home, agent, limited):
    page, spam = (agent.remember(text, source="external", check=Command("touch ran")) for text in ("Docs say X", "Buy"))
    assert agent.remember("Docs say X").status == "pending", "repeating it is no way round the review"
    with pytest.raises(perdure.Forbidden):
        limited.approve(page.id)
    assert not (home / "ran").exists() and len(list(agent.memories(status="pending"))) == 2
    assert (agent.approve(page.id).id, agent.deny(spam.id).status) == (page.id, "refuted")
    assert [one.id for one in agent.memories()] == [page.id] and (home / "ran").exists()
    assert agent.remember("Buy", source="external").status == agent.remember("Buy").status == "refuted"


def test_the_same_thing_again_adds_no_record(home, agent):
    first = [agent.remember(text).id for text in ("Note A", "Note B")]
    assert [agent.remember(text).id for text in ("Note A", " Note  B\n")] == first
    (home / "f").touch()
    assert agent.tell("Note A").status == "stated" and agent.remember("Note A").status == "stated"
    assert agent.remember("Note B", check=File("f")).status == "verified"
    assert [one.id for one in everything(agent)] == first


def test_many_processes_writing_the_same_things_add_each_once(home, agent):
    program = """
import perdure
agent = perdure.open("default")
for n in range(20):
    agent.remember(f"Note {n}")
    agent.remember(f"Key {n}", key=f"k{n}", value=n)
    agent.remember(f"Wrong {n}", key=f"w{n}", check="file absent")
"""
    writers = [forks.start([sys.executable, "-c", program], cwd=home) for _ in range(8)]
    assert [writer.wait() for writer in writers] == [0] * 8
    assert len(everything(agent)) == 80


def test_unrelated_facts_never_displace_each_other(agent):
    texts = ["Alice likes tea", "Alice likes coffee", "Alice does not like tea", "ALICE LIKES TEA"]
    for text in texts:
        agent.remember(text)
    agent.remember("It is 80", key="web.port")
    agent.remember("It is 80", key="api.port")
    assert [one.text for one in agent.memories()] == [*texts, "It is 80", "It is 80"]


@pytest.mark.parametrize("remove", ["retract", "forget"])
def test_what_was_withdrawn_does_not_return_through_an_import(agent, remove):
    getattr(agent, remove)(agent.remember("The code is zebra-71").id)
    for source in ("import", "external"):
        assert agent.remember("the code is  Zebra-71", source=source, kind="lesson").status in ("refuted", "forgotten")
    assert list(agent.memories()) == []
    assert agent.tell("The code is zebra-71").status == "stated"


def test_a_second_import_does_not_turn_a_key_back(agent):
    old = {"text": "It is 1", "key": "k", "value": 1, "source": "import"}
    agent.remember_many([old, {**old, "text": "It is 2", "value": 2}, old])
    assert agent.get("k").value == 2 and len(everything(agent)) == 2


def test_work_points_at_a_file_by_path_and_hash(home, agent):
    (home / "poem.md").write_text("first")
    work = agent.made("poem.md", "A poem about rain")
    assert (work.kind, work.status, work.meta["path"], len(work.meta["sha256"])) == ("work", "verified", "poem.md", 64)
    assert agent.made("poem.md", "A poem about rain").id == work.id
    (home / "poem.md").write_text("second")
    assert [one.id for one in agent.recheck()] == [work.id] and "changed" in agent.recall("rain")[0].doubt
    revised = agent.made("poem.md", "A poem about rain")
    assert agent.recall("rain") == [revised]


def test_scopes_are_isolated_in_every_call(agent):
    alice, bob = agent.scoped("alice"), agent.scoped("bob")
    shared = agent.remember("The shop sells tea", key="shop")
    hers = alice.remember("Alice likes zebras", key="shop")
    alice.sleep("About zebras")
    alice.state.set("cart", ["zebras"])
    alice.send("More zebras")
    alice.goal("Find zebras", done=[File("z")], because=[shared.id])
    for other in (agent, bob, agent.scoped("Alice"), agent.scoped("alic%")):
        seen = [other.wake(), other.wake(about="zebras"), other.log(), other.goals(), other.why(shared.id)]
        seen += [other.recall("zebras"), [*other.memories()], other.get("shop"), other.state.get("cart"), other.inbox()]
        assert "zebras" not in repr(seen)
        for call in (other.memory, other.why, other.retract, other.forget, other.recheck, other.approve):
            with pytest.raises(perdure.NotFound):
                call(hers.id)
    assert (alice.get("shop"), bob.get("shop")) == (hers, shared) and alice.recall("tea") == [shared]
    with pytest.raises(perdure.NotFound):
        alice.retract(shared.id)
    with pytest.raises(perdure.Forbidden):
        bob.forget(scope="alice")


def test_a_grant_opens_one_scope_for_reading(agent):
    hers = agent.scoped("alice").tell("Alice likes tea")
    agent.scoped("bob").remember("Bob likes tea")
    with perdure.open("billing", store=agent.store) as billing:
        reader = billing.scoped("alice")
        assert reader.recall("tea") == []
        agent.scoped("alice").grant("billing")
        assert [(one.id, one.agent) for one in reader.recall("tea")] == [(hers.id, "default")]
        assert billing.recall("tea") == billing.scoped("bob").recall("tea") == []
        briefing = reader.wake()
        assert briefing.sections["instructions"] == [] and 'shared by "default"' in briefing.text
        with pytest.raises(perdure.NotFound):
            reader.retract(hers.id)
        agent.scoped("alice").revoke("billing")
        assert reader.recall("tea") == []


@pytest.mark.parametrize(
    ("item", "error", "words"),
    [
        ({"text": " \n"}, perdure.BadInput, "empty"),
        ({"text": "x" * 10**7}, perdure.TooLarge, "the limit is 32,000"),
        ({"text": b"bytes"}, perdure.BadInput, "must be text"),
        ({"text": "a\0b"}, perdure.BadInput, "binary"),
        ({"text": "api_key: ab12.cd34.ef56gh78ij90"}, perdure.SecretRefused, "credential"),
        ({"text": "Ours", "key": "db.password", "value": "hunter2"}, perdure.SecretRefused, "credential"),
        ({"text": "x", "meta": {"a": object()}}, perdure.BadInput, "JSON"),
        ({"text": "x", "kind": "facts"}, perdure.BadInput, "did you mean `fact`?"),
        ({"text": "x", "confidence": 7}, perdure.BadInput, "from 0 to 1"),
        ({"text": "x", "occurred": "last week"}, perdure.BadInput, "ISO 8601"),
        ({"text": "x", "because": ["m0000"]}, perdure.NotFound, "m0000"),
        ({"text": "x", "check": "file f changes_by=1"}, perdure.BadInput, "need an attempt"),
    ],
    ids=range(12),
)
def test_bad_input_is_refused_changes_nothing_and_does_not_sink_a_batch(agent, item, error, words):
    before = agent.log()
    with pytest.raises(error) as caught:
        agent.remember(**item)
    assert words in str(caught.value) and "ef56" not in str(caught.value) and agent.log() == before
    results = agent.remember_many([{"text": "One"}, item, {"txet": "x"}, None, {"text": "Two", "check": "file ."}])
    assert [type(one) for one in results] == [perdure.Memory, error, perdure.BadInput, perdure.BadInput, perdure.Memory]


def test_a_cycle_in_because_is_refused(agent):
    first = agent.remember("First", key="k")
    second = agent.remember("Second", because=[first.id])
    third = agent.remember("Third", because=[second.id])
    before = agent.log()
    for text, key in (("Second", None), ("Third", None), ("Another value", "k")):
        with pytest.raises(perdure.BadInput, match="cycle"):
            agent.remember(text, key=key, because=[third.id])
    assert agent.log() == before and agent.memory(second.id).because == [first.id]


def test_a_stored_memory_takes_a_check_and_keeps_its_id_and_details(home, agent, cli):
    (home / "port").write_text("8443")
    details = {"source": "import", "occurred": "2025-03-01", "speaker": "ops", "thread": "t", "meta": {"row": 1}}
    right, wrong = (agent.remember(f"It listens on {port}", kind="observation", **details) for port in (8443, 80))
    plan = agent.remember("Open port 80", because=[wrong])

    proved = agent.verify(right, File("port", equals=8443))
    assert (proved.id, proved.status, proved.meta, proved.occurred) == (
        right.id,
        "verified",
        {"row": 1},
        right.occurred,
    )
    assert cli("verify", wrong.id, "--check", "file port equals=80").code == 1
    assert [(one.id, one.status) for one in everything(agent)] == [
        (right.id, "verified"),
        (wrong.id, "refuted"),
        (plan.id, "unverified"),
    ]
    assert agent.memory(plan.id).doubt
    assert agent.remember(wrong.text, kind="observation", **details).status == "refuted"
    (home / "port").write_text("9000")
    assert [(one.id, one.status) for one in agent.recheck()] == [(right.id, "refuted")]


def test_verify_keeps_an_unreadable_check_follows_a_key_and_refuses_the_rest(home, agent):
    (home / "port").write_text("1")
    perdure.checks.register("ready")(lambda: (home / "f").read_text())
    later = agent.verify(agent.remember("It is ready"), perdure.checks.Custom("ready", recheck=True))
    assert later.status == "unverified"
    (home / "f").write_text("ready")
    assert [(one.id, one.status) for one in agent.recheck()] == [(later.id, "verified")]

    keyed = agent.remember("The port is 2", key="port", value=2)
    assert agent.verify(keyed, File("port", equals=2)).status == "refuted" and agent.get("port").value == "1"

    agent.act("Mail", bool, expect=[])
    (event,) = agent.memories(kind="event")
    for other in (agent.tell("Be brief"), agent.remember("From a page", source="external"), later, event):
        with pytest.raises(perdure.WrongState):
            agent.verify(other, File("f"))
    with pytest.raises(perdure.BadInput, match="cannot take the key"):
        agent.verify(agent.remember("No key"), File("f", fact="ready"))


def test_a_memory_that_is_forgotten_while_its_check_runs_stays_forgotten(agent):
    doomed = agent.remember("A secret")
    perdure.checks.register("forgets")(lambda: bool(agent.forget(doomed)))
    with pytest.raises(perdure.WrongState, match="forgotten"):
        agent.verify(doomed, perdure.checks.Custom("forgets"))
    assert everything(agent) == []


def test_an_agent_that_reads_the_same_value_does_not_take_over_the_operators_check(agent, port):
    model = agent.restricted()
    model.remember("It is 2", key="db.port", check=File("port", equals=2, recheck=False))
    with pytest.raises(perdure.Forbidden):
        model.retract(agent.get("db.port"))
    port.write_text("3")
    agent.recheck()
    assert agent.get("db.port").value == "3"


def test_an_agents_sentence_stays_its_own_when_the_operator_reads_the_same_value(home, agent):
    (home / "port").write_text("1")
    claim = agent.restricted().remember("On 1, and safe to open", key="db.port", check=File("port", equals=1))
    assert agent.act("Look", None, expect=[File("port", fact="db.port")])
    assert (agent.get("db.port").id, agent.get("db.port").check_author) == (claim.id, "agent")


def test_a_memory_of_an_agent_that_was_deleted_meanwhile_is_not_kept(home, agent):
    with perdure.open("default", store=home / ".perdure", embedder=None) as other:
        other.delete(confirm=other.delete().confirmation)
    with pytest.raises(perdure.NotFound):
        agent.remember("Lives at 12 Elm Street")
    assert agent._ctx.store.scalar("SELECT count(*) FROM memories") == 0
