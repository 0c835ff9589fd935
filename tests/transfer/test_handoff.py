import json
import os
import pty
import subprocess
import threading

import pytest

import perdure
from perdure.checks import Command, File

from handoffs import carry, confirmed, opened, resealed, send
from support import PERDURE, Appender, fail, store_bytes

TOKEN = "ghp_" + "a1B2" * 9
SENT = [File("outbox", contains="sent")]


@pytest.fixture
def far(tmp_path):
    with opened(tmp_path / "far away") as there:
        yield there


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.envelope"


@pytest.fixture
def back(tmp_path):
    return tmp_path / "back.envelope"


def bring_back(source, target, path, **options):
    confirmed(source.handoff.send_back, path, **options)
    return target.handoff.receive(path)


def head(agent):
    return agent.log(limit=1)[0].hash


def texts(agent):
    return sorted(one.text for one in agent.memories() if one.kind != "event")


TASK = """
goal = "Both letters are sent"
done = [{ file = "sent", equals = "one\\ntwo" }]

[[step]]
intent = "Send the first"
run = 'echo one >> sent; echo one >> "$WORLD"'
expect = [{ file = "sent", contains = "one", fact = "sent" }]

[[step]]
intent = "Send the second"
run = 'echo two >> sent; echo two >> "$WORLD"'
expect = [{ file = "sent", contains = "two", fact = "sent" }]
"""


@pytest.mark.slow
def test_a_task_begun_on_sqlite_is_finished_on_postgresql_and_comes_home(home, tmp_path, server, cli, out, back):
    (fleet := tmp_path / "fleet").mkdir()
    (home / "task.toml").write_text(TASK)
    url, world = server.new_store(), {"WORLD": str(tmp_path / "world")}

    def there(*words):
        return cli(*words, cwd=fleet, env=world | {"PERDURE_STORE": url})

    assert cli("run", "task.toml", env=world | {"PERDURE_CRASH_AT": "verdict.committed"}).code == -9
    assert there("handoff", "invite", tmp_path / "invitation").code == 0
    words = ("handoff", "send", out, "--to", tmp_path / "invitation")
    review = cli(*words)
    assert review.code == 4 and "Send the first" in review.out and "task.toml" in review.out and not out.exists()
    assert cli(*words, "--confirm", review.out.split()[-1]).code == 0
    refused = cli("run", "task.toml", "--json", env=world)
    assert (refused.code, refused.json["error"]["code"]) == (4, "fenced")

    arrived = there("handoff", "receive", out, "--json").json
    with opened(fleet, url) as agent:
        agent.restore(arrived["checkpoint"])
        assert (ran := there("run", "task.toml")).code == 0, ran.out + ran.err
        assert "goal.approved" in [event.kind for event in agent.log()]
        confirmed(agent.handoff.send_back, back)
        with pytest.raises(perdure.Fenced, match="default left this store with the handoff h"):
            agent.act("Send more", fail, expect=[])
        agent.forget(agent.get("sent").id)
    assert "default is back" in cli("handoff", "receive", back).out

    with opened(home) as agent:
        *_, away, again = agent.info().incarnations
        assert (away.id, again.parent, again.mode) == (arrived["incarnation"], away.id, "handoff")
        agent.restore(again.checkpoint)
        assert [goal.status for goal in agent.goals()] == ["done"] and agent.get("sent").value == "one\ntwo"
        assert [action.status for action in agent.actions()] == ["verified"] * 2
    assert (home / "sent").read_text() == (tmp_path / "world").read_text() == "one\ntwo\n"
    assert "came back" in cli("handoff", "status").out and cli("doctor").code == there("doctor").code == 0


def test_a_store_within_reach_needs_no_invitation_and_shows_no_password(agent, server, tmp_path, out):
    url = server.new_store()
    manifest = agent.handoff.send(out, to=url)
    sent = agent.handoff.send(out, to=url, confirm=manifest.confirmation)
    assert "quince" not in f"{manifest} {sent}" and b"quince" not in store_bytes(agent.store) + out.read_bytes()
    with opened(tmp_path / "fleet", url) as there:
        assert there.handoff.receive(out).handoff.id == sent.handoff.id and there.id == agent.id


def test_nothing_private_crosses(home, agent, far, out, tmp_path):
    elsewhere = f"/tmp/{tmp_path.name}"  # only text, under one of the roots that are known to be local
    agent.tell("A horse in no scope")
    (alice := agent.scoped("alice")).tell("Alice likes tea")
    agent.scoped("bob").tell("Bob keeps a horse")
    alice.remember("A page says horse", source="external")
    alice.remember("The horse is grey", meta={"local_only": True})
    alice.handoff.keep_local(alice.tell("The first horse", key="pet"))
    alice.tell("The second horse", key="pet")
    alice.remember("The horse's notes are in /home/ada/notes.txt")
    agent.transcript.append("A private horse")
    agent.send("A horse in the inbox")
    agent.state["where"] = [f"{home}/site", "/Users/ada/Desktop/x", "https://example.com/home/page"]
    agent.sleep(f"See {elsewhere}/other and ~/ada.txt")
    agent.act(f"Read {home}/a and /mnt/ada/b", "pwd; : horse", expect=[Command("true horse")], key=f"read {elsewhere}")
    agent.goal("Fill it", done=[File("/srv/ada/full")])
    files = {".env": "horse", "a.ini": f"horse token = {TOKEN}", "log": f"horse {home}", "big/horse": "", "kept": "tea"}
    (home / "big").mkdir()
    for name, text in files.items():
        (home / name).write_text(text)
    (home / "wide.txt").write_text(f"horse {TOKEN}", encoding="utf-16")
    (home / "away").symlink_to(tmp_path)
    (home / "near").symlink_to("kept")
    agent.export(home / "all.bundle")
    far.handoff.invite(invitation := home / "invitation")

    assert not any(one["type"] == "memory" for one in agent.handoff.send(out, to=invitation).records)
    choices = {"to": invitation, "memory_of": "alice", "exclude": "big"}
    manifest = agent.handoff.send(out, **choices)
    assert manifest.files == ["kept", "near"] and manifest.left_out["log"] == "holds a local path"
    assert manifest.left_behind == {
        "memories: in no scope": 1,
        "memories: not chosen": 1,
        "memories: pending": 1,
        "memories: local-only": 2,
        "memories: a local path or a credential": 1,
        "goals: a local path or a credential": 1,
    }
    assert [*manifest.left_out][:3] == ["a.ini", "log", "wide.txt"] and "keeps 3 files" in manifest.notices[-1]
    vouched = agent.handoff.send(out, include=["a.ini", "invitation"], **choices)
    assert vouched.files == ["a.ini", "kept", "near"]
    sent = agent.handoff.send(out, confirm=manifest.confirmation, **choices)
    assert (manifest.handoff, sent.confirmation, sent.handoff.fenced) == (None, None, True)
    assert (sent.records, sent.files, sent.bytes) == (manifest.records, manifest.files, manifest.bytes)
    lines = [json.loads(line) for line in out.read_text().splitlines()[1:-2]]
    assert [line for line in lines if line["type"] != "blob"] == manifest.records
    secret = json.loads(invitation.read_text())["secret"]
    assert [word for word in ("horse", "/ada", TOKEN, tmp_path.name, secret) if word in out.read_text()] == []

    far.restore(far.handoff.receive(out).checkpoint)
    assert {path.name for path in far.workspace.iterdir()} == {".perdure", "kept", "near"}
    assert texts(far.scoped("alice")) == ["Alice likes tea"] and far.scoped("alice").recall("tea")
    assert far.state["where"] == [f"{far.workspace}/site", "[local path]", "https://example.com/home/page"]
    assert far.act("Read", fail, expect=[], key=f"read {elsewhere}").replayed


def test_a_confirmation_is_for_one_manifest(home, agent, far, out, tmp_path):
    agent.scoped("alice").tell("Be brief")
    changes = [
        lambda: (home / "new").write_text("x"),
        lambda: agent.act("Send", "true", expect=[]),
        lambda: agent.state.set("n", 1),
        lambda: {"memory_of": "alice"},
        lambda: {"to": tmp_path / "third"},
    ]
    for change in changes:
        token = agent.handoff.send(out, to=far.store).confirmation
        other = changed if isinstance(changed := change(), dict) else {}
        with pytest.raises(perdure.WrongState, match="another manifest"):
            agent.handoff.send(out, **{"to": far.store, "confirm": token} | other)
    assert not out.exists() and not (tmp_path / "third").exists() and agent.handoff.status() == []


@pytest.mark.parametrize(("answer", "code"), [("", 4), ("y", 0)])
@pytest.mark.slow(both_stores=True)
def test_a_terminal_is_asked(home, agent, far, out, answer, code):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    words = [*PERDURE, "handoff", "send", out, "--to", far.store]
    ran = subprocess.run(words, cwd=home, stdin=terminal, stdout=terminal, timeout=120)
    screen = os.read(keyboard, 65536)
    [os.close(one) for one in (keyboard, terminal)]
    assert b"[y/N]" in screen and (ran.returncode, out.exists()) == (code, code == 0)


def test_a_fenced_agent_can_only_be_read_and_erased(home, agent, far, out):
    (home / "V").write_text("1")
    fact = agent.remember("It is one", key="v", check=File("V"))
    pending, saved = agent.remember("Maybe", source="external"), agent.save().checkpoint
    premise = agent.tell("zebra-71")
    agent.remember("So it is there", check=File("V", exists=True), because=[premise])
    agent.goal("Two", done=[File("V", equals=2)])
    agent.scoped("alice").tell("Alice likes tea")
    agent.act("Earlier", "true", expect=[], key="earlier")
    with opened(home) as sender, perdure.open("peer", store=agent.store, embedder=None) as peer:
        send(sender, far, out)
        (home / "V").write_text("2")
        before, tool = head(agent), Appender(home / "outbox")
        for call in [
            lambda: agent.act("Send", tool, expect=SENT),
            lambda: agent.scoped("new").act("Send", tool, expect=SENT, key="k"),
            lambda: agent.intend("Send", expect=SENT),
            lambda: agent.undo(agent.actions()[0], tool),
            lambda: agent.remember("More"),
            lambda: agent.add_messages([{"role": "user", "content": "Hello"}]),
            lambda: agent.approve(pending.id),
            lambda: agent.state.set("n", 1),
            lambda: agent.set_identity("Another"),
            lambda: agent.sleep("Later"),
            lambda: agent.goal("Three", done=[File("V", equals=3)]),
            lambda: agent.transcript.append("Hello"),
            lambda: agent.restore(saved),
            lambda: agent.send("Hello", to="peer"),
            lambda: peer.send("Hello", to="default"),
            lambda: confirmed(agent.open),
            lambda: agent.handoff.send(out, to=home / "third"),
            agent.wake,
            agent.recheck,
            agent.checkpoint,
        ]:
            with pytest.raises(perdure.Fenced):
                call()
        assert peer.tell("Others go on").status == "stated"
    assert agent.get("v").id == fact.id and agent.recall("zebra") and agent.why(fact.id)
    assert [goal.status for goal in agent.goals()] == ["active"] and agent.info().fenced
    assert (tool.calls, head(agent), (home / "V").read_text()) == (0, before, "2")
    assert agent.forget(premise.id).in_doubt and agent.forget(scope="alice").memories
    assert b"zebra" not in store_bytes(agent.store) and confirmed(agent.delete).deleted


def test_an_action_that_races_the_fence_either_crosses_or_never_runs(home, agent, far, out):
    send_one = Appender(home / "outbox")

    def leave():
        with opened(home) as other:
            send(other, far, out)

    def during_the_attempt():
        with pytest.raises(perdure.Busy, match="is running"):
            leave()

    assert agent.act("Wait", during_the_attempt, expect=[]).status == "unchecked"
    intended = agent.intend("Pay", expect=[File("paid")])
    with pytest.raises(perdure.Busy, match="settle or resolve"):
        leave()
    agent.settle(intended)

    # The agent leaves after the action has claimed its key, while it reads its baseline.
    os.mkfifo(pipe := home.parent / "pipe")

    def meanwhile():
        with pipe.open("w"):
            leave()

    (thread := threading.Thread(target=meanwhile)).start()
    with pytest.raises(perdure.Fenced):
        agent.act("Send", send_one, expect=[Command(["cat", str(pipe)])], key="k")
    thread.join()
    assert send_one.calls == 0


def test_keys_cross_both_ways_and_no_effect_is_doubled(home, agent, far, out, back, tmp_path):
    first, second, third = (Appender(tmp_path / name) for name in "abc")

    def declined():
        raise perdure.NotAttempted

    def call_all(one):
        return [
            one.act("Send", tool, expect=[], key=key) for key, tool in zip("abc", (first, second, third), strict=True)
        ]

    agent.act("Send", first, expect=[], key="a")
    agent.act("Send", declined, expect=[], key="b")
    agent.act("Send", lambda: (third(), fail()), expect=[], key="c")
    assert "1 unknown or refuted action" in agent.handoff.send(out, to=far.store).notices[0]
    far.restore(carry(agent, far, out).checkpoint)
    *_, unknown = actions = call_all(far)
    assert [one.status for one in actions] == ["unchecked", "unchecked", "unknown"]
    far.resolve(unknown, True)
    arrival = bring_back(far, agent, back)
    agent.restore(arrival.checkpoint)
    assert all(one.replayed for one in call_all(agent)) and arrival.conflicts == [] and not agent.actions("unknown")
    assert (first.calls, second.calls, third.calls) == (1, 1, 1)
    assert not any(one.text.startswith(("Unknown", "Refuted")) for one in agent.memories())


def test_a_return_appends_and_keeps_what_it_follows(home, agent, far, out, back):
    (home / "a.ini").write_text(f"token = {TOKEN}")
    (home / "gone").write_text("x")
    agent.state["n"], agent.state["old"], agent.state["path"] = 1, 1, "/srv/ada"
    ours = agent.scoped("shop")
    one = ours.act("Publish", "echo 1 > V", expect=[File("V", fact="v")], key="1")
    ours.tell("Tea", key="drink")
    far.restore(carry(agent, far, out).checkpoint)
    far.state["n"] = 2
    far.state.delete("old")
    far.scoped("shop").remember("Coffee", key="drink")
    far.scoped("shop").act("Publish", "echo 2 > V; rm gone", expect=[File("V", fact="v")], key="2")
    lives = agent.info().incarnations
    arrival = bring_back(far, agent, back, memory_of="shop")
    agent.restore(arrival.checkpoint)
    assert [one.value for one in agent.state.history("n")] == [1, 2] and "old" not in agent.state
    assert agent.state["path"] == "/srv/ada" and (home / "a.ini").exists() and not (home / "gone").exists()
    assert ours.get("v").value == "2" and ours.memory(one.memories[1]).status == "superseded"
    assert ours.get("drink").text == "Tea" and [line[:9] for line in arrival.conflicts] == ["key drink"]
    assert agent.info().incarnations[: len(lives)] == lives and agent.info().incarnations[-1].id == arrival.incarnation
    assert ours.act("Publish", "echo 3 > V", expect=[File("V", fact="v")], key="3")
    assert carry(agent, far, out, memory_of="shop").incarnation and far.scoped("shop").get("v").value == "3"
    assert [(one.status, one.fenced) for one in far.handoff.status()] == [("returned", False), ("received", False)]


def test_a_fact_stays_bound_to_its_probe_in_a_workspace_at_another_place(home, agent, out, tmp_path):
    agent.scoped("shop").act("Publish", "echo 1 > V", expect=[File("V", fact="v")])
    with opened(tmp_path / "work", tmp_path / "stores" / ".perdure") as there:
        carry(agent, there, out, memory_of="shop")
        assert (shop := there.scoped("shop")).get("v").value == "1"
        assert shop.act("Publish", "echo 2 > V", expect=[File("V", fact="v")]) and shop.get("v").value == "2"


def test_tombstones_win_both_ways(agent, far, out, back):
    here, there, _ = (agent.scoped("shop").tell(text) for text in ("zebra-71", "quagga-72", "Be brief"))
    agent.scoped("alice").tell("okapi-73")
    carry(agent, far, out, memory_of=["shop", "alice"])
    agent.scoped("shop").forget(here.id)
    agent.forget(scope="alice")
    far.scoped("shop").forget(there.id)
    assert bring_back(far, agent, back, memory_of=["shop", "alice"]).erased == [there.id]
    carry(agent, far, out)
    for one in (agent, far):
        assert texts(one.scoped("shop")) == ["Be brief"]
        assert not any(word in store_bytes(one.store) for word in (b"zebra", b"quagga", b"okapi"))


def test_an_action_forgotten_in_one_store_is_erased_in_the_other_and_keeps_its_key(agent, far, out, back):
    early = agent.act("Mail zebra-71", "true", expect=[], key="a")
    carry(agent, far, out)
    agent.forget(early.memories[0])
    bring_back(far, agent, back)
    assert carry(agent, far, out).erased == [early.id]
    assert b"zebra" not in store_bytes(agent.store) + store_bytes(far.store)
    assert far.act("Mail", fail, expect=[], key="a").replayed


def test_an_altered_or_misdirected_envelope_is_refused(agent, far, out, back, tmp_path):
    agent.scoped("shop").tell("Be brief")
    send(agent, far, out, memory_of="shop")
    with opened(tmp_path / "third") as third:
        with pytest.raises(perdure.EnvelopeRefused, match="for another store"):
            third.handoff.receive(out)
        with pytest.raises(perdure.BadInput, match="handoff receive"):
            third.import_bundle(out)
    for source, target, path in [(agent, far, out), (far, agent, back)]:
        if source is far:
            confirmed(far.handoff.send_back, back, memory_of="shop")
        good, before = path.read_bytes(), head(target)
        for data, why in [
            (good.replace(b"brief", b"grief"), "does not match its hash"),
            (good[:-40], "cut short"),
            (resealed(good, lambda lines: [one for one in lines if "text" not in one]), "its signature"),
            (good[: good.rindex(b',"hmac"')] + b"}\n", "its signature"),
            (resealed(good, lambda lines: [lines[0] | {"handoff": "\0"}, *lines[1:]]), "for another store"),
        ]:
            path.write_bytes(data)
            with pytest.raises(perdure.EnvelopeRefused, match=why):
                target.handoff.receive(path)
        path.write_bytes(good)
        with pytest.raises(perdure.EnvelopeRefused, match="written by this store"):
            source.handoff.receive(path)
        assert head(target) == before and target.handoff.receive(path).incarnation


def test_a_retry_gets_the_same_answer_and_a_replay_is_refused(agent, far, out, back, tmp_path):
    for trip, target, path in [(carry, far, out), (bring_back, agent, back)]:
        first = trip(agent if target is far else far, target, path)
        target.state["n"] = first.incarnation
        before, again = head(target), target.handoff.receive(path)
        assert again.replayed and (again.incarnation, again.checkpoint) == (first.incarnation, first.checkpoint)
        assert head(target) == before
    send(agent, far, tmp_path / "later")
    for target, path in [(far, out), (agent, back)]:
        with pytest.raises(perdure.EnvelopeRefused, match="is a replay"):
            target.handoff.receive(path)
        with pytest.raises(perdure.Fenced):
            target.wake()


def test_an_invitation_admits_one_agent_once(agent, far, out, back, tmp_path):
    far.handoff.invite(invitation := tmp_path / "invitation")
    assert invitation.stat().st_mode & 0o077 == 0
    invitation.write_text(invitation.read_text(), encoding="utf-16", newline="\r\n")
    with pytest.raises(perdure.BadInput, match="this store's own"):
        far.handoff.send(out, to=invitation)
    confirmed(agent.handoff.send, out, to=invitation)
    far.handoff.receive(out)
    with opened(tmp_path / "third") as third:
        confirmed(third.handoff.send, out, to=invitation)
    with pytest.raises(perdure.EnvelopeRefused, match="another agent"):
        far.handoff.receive(out)
    bring_back(far, agent, back)
    with pytest.raises(perdure.BadInput, match="used before"):
        agent.handoff.send(out, to=invitation)


def test_a_return_after_a_reclaim_is_a_conflict_that_overwrites_nothing(agent, far, out, back, tmp_path):
    agent.state["n"], there_only = 0, Appender(tmp_path / "outbox")
    agent.act("Send", fail, expect=[File("never")], key="there")
    carry(agent, far, out)
    assert not agent.handoff.reclaim().reclaimed and agent.handoff.status()[-1].fenced
    assert confirmed(agent.handoff.reclaim).reclaimed
    far.resolve(far.actions()[0], False)
    far.act("Send", there_only, expect=[], key="there")
    for number, one in enumerate((agent, far), 1):
        one.state["n"] = number
        one.act("Pay", "true", expect=[], key="both")
    arrival = bring_back(far, agent, back)
    assert arrival.incarnation is None and agent.state["n"] == 1
    assert [line.split()[0] for line in arrival.conflicts] == ["lineage:", "action", "action", "state"]
    assert "happened twice" in arrival.conflicts[2]
    assert agent.act("Send", there_only, expect=[File("never")], key="there").replayed and there_only.calls == 1


def test_an_envelope_from_before_a_reclaim_cannot_wake_a_second_copy(agent, far, out, back, tmp_path):
    send(agent, far, lost := tmp_path / "lost")
    confirmed(agent.handoff.reclaim)
    carry(agent, far, out)
    confirmed(far.handoff.send_back, back)
    with pytest.raises(perdure.EnvelopeRefused, match="out of date"):
        far.handoff.receive(lost)
    confirmed(agent.handoff.reclaim)
    with opened(tmp_path / "third") as third:
        carry(agent, third, out)
        with pytest.raises(perdure.EnvelopeRefused, match="once the agent is back"):
            agent.handoff.receive(back)


def test_an_agent_can_go_round_three_stores(agent, far, out, tmp_path):
    with opened(tmp_path / "third") as third:
        for number, (source, target) in enumerate([(agent, far), (far, third), (third, agent)]):
            source.state["n"] = number
            assert carry(source, target, out).conflicts == []
        assert agent.state["n"] == 2
        assert [any(one.fenced for one in each.handoff.status()) for each in (agent, far, third)] == [False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["send", "return"])
def test_after_a_kill_at_most_one_store_acts_and_running_it_again_finishes(agent, far, out, cli, verb):
    source, target, to = agent, far, ["--to", far.store]
    agent.scoped("shop").tell("Be brief")
    if verb == "return":
        carry(agent, far, out, memory_of="shop")
        source, target, to = far, agent, []
        out.unlink()
    source.state["n"] = 1

    def acting():
        return [bool(rows := one.handoff.status()) and not rows[-1].fenced for one in (source, target)]

    words = ["handoff", verb, out, *to, "--memory-of", "shop"]
    words += ["--confirm", cli(*words, "--json", cwd=source.workspace).json["confirmation"]]
    assert cli(*words, cwd=source.workspace, env={"PERDURE_CRASH_AT": "checkpoint.writing"}).code == -9
    assert source.wake() and not out.exists()
    assert cli(*words, cwd=source.workspace, env={"PERDURE_CRASH_AT": "export.record:3"}).code == -9
    assert acting() == [False, False] and not out.exists()
    assert cli(*words, cwd=source.workspace).code == 0
    first = out.read_bytes()
    out.unlink()
    assert "had already left" in cli("handoff", verb, out, cwd=source.workspace).out and out.read_bytes() == first
    for point in ("import.record:3", "import.writing"):
        assert cli("handoff", "receive", out, cwd=target.workspace, env={"PERDURE_CRASH_AT": point}).code == -9
        assert acting() == [False, False] and "n" not in target.state
    assert target.handoff.receive(out).incarnation and acting() == [False, True] and target.state["n"] == 1


def test_bad_input_leaves_the_agent_where_it_is(home, agent, far, out, tmp_path):
    (note := tmp_path / "note").write_text("mine")
    for path, options, why in [
        (out, {}, "needs `to`"),
        (out, {"to": agent.store}, "that the agent is in"),
        (out, {"to": note}, "not an invitation"),
        (note, {"to": far.store}, "not replaced"),
        (tmp_path / "no" / "x", {"to": far.store}, "folder is missing"),
        (out, {"to": far.store, "memory_of": "nobody"}, "no scope named"),
        (out, {"to": far.store, "exclude": "typo"}, "has no typo"),
        (out, {"to": far.store, "exclude": "../note"}, "outside the workspace"),
        (out, {"to": far.store, "include": ".perdure"}, "cannot be included"),
    ]:
        with pytest.raises(perdure.BadInput, match=why):
            confirmed(agent.handoff.send, path, **options)
    for call, why in [
        (lambda: agent.handoff.send_back(out), "no handoff"),
        (agent.handoff.reclaim, "nothing to reclaim"),
    ]:
        with pytest.raises(perdure.WrongState, match=why):
            call()
    for one in (agent.scoped("alice"), agent.restricted()):
        for call in (one.handoff.send, one.handoff.send_back, one.handoff.receive):
            with pytest.raises(perdure.Forbidden):
                call(out)
    assert agent.wake() and note.read_text() == "mine"


def test_a_run_that_cannot_cross_keeps_the_agent_here(home, agent, far, out, cli, tmp_path):
    (home / "task.toml").write_text(TASK.replace('[{ file = "sent", equals', '[{ file = "/srv/ada/sent", equals'))
    assert cli("run", "task.toml", env={"WORLD": str(tmp_path / "world")}).code == 1
    with pytest.raises(perdure.WrongState, match="unfinished run of task"):
        agent.handoff.send(out, to=far.store)
