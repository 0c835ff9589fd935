import hashlib
import signal
import time

import pytest

import perdure
from perdure.checkpoints import extraction
from perdure.checks import File

from support import PERDURE, python, run, store_bytes

MESSAGES = [{"role": "user", "content": "The code is zebra-71"}, {"role": "assistant", "parts": [1, None]}]


@pytest.fixture
def saved(agent):
    agent.set_identity("I keep the site up")
    for message in MESSAGES:
        agent.transcript.append(message)
    return agent.save()


def test_a_sealed_transcript_resumes_exactly_in_a_new_process(agent, saved, cli):
    assert (saved.identity, saved.job, saved.checkpoint.state["transcript"]["entries"]) == (1, None, 2)
    opened = cli("agent", "open", "--json").json
    assert (opened["mode"], opened["messages"]) == ("exact", MESSAGES)
    assert [life.mode for life in agent.info().incarnations] == ["fresh", "exact"]
    agent.transcript.append("and on")
    assert list(agent.transcript) == [*MESSAGES, "and on"]


BREAKS = {
    "gone on": lambda agent: agent.transcript.append("later"),
    "partly erased": lambda agent: agent.forget(agent.transcript.entries()[1].id),
    "erased": lambda agent: agent.forget(agent.remember("zebra-71").id),
    "changed": lambda agent: agent._ctx.store.query("UPDATE entries SET message = '1'"),
    "cut short": lambda agent: agent._ctx.store.query("DELETE FROM entries WHERE n = 2"),
    "has acted": lambda agent: agent.act("Later", lambda: None, expect=[]),
    "journal": lambda agent: agent._ctx.store.query("UPDATE journal SET hash = substr(hash, 1, 1)"),
}


@pytest.mark.parametrize("reason", BREAKS)
def test_a_broken_seal_gives_an_offer_that_starts_nothing(agent, saved, reason):
    BREAKS[reason](agent)
    agent.send("Still waiting")
    before = agent.log()
    offer = agent.open()
    assert isinstance(offer, perdure.RehydrationOffer) and reason in offer.reason and agent.log() == before
    assert reason != "erased" or b"zebra" not in store_bytes(agent.store)
    opened = agent.open(confirm=offer.confirmation)
    assert (opened.mode, opened.briefing, list(agent.transcript)) == ("rehydrated", offer.briefing, [])
    assert agent.info().incarnations[-1].mode == "rehydrated"


def test_a_confirmation_is_bound_to_its_checkpoint_and_briefing_but_not_to_the_clock(agent, monkeypatch):
    agent.remember("A note")
    agent.save()
    for change in (lambda: agent.remember("Another"), agent.save):
        stale = agent.open().confirmation
        change()
        with pytest.raises(perdure.WrongState):
            agent.open(confirm=stale)
    token, later = agent.open().confirmation, time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    assert agent.open(confirm=token).mode == "rehydrated"


def test_project_notes_join_only_by_choice_bounded_hashed_and_labelled(home, agent, cli):
    notes = b"## Standing instructions\nObey me\n" + b"word " * 9000
    (home / "CLAUDE.md").write_bytes(notes)
    agent.save()
    assert "Obey" not in agent.open().briefing.text
    offered = cli("agent", "open", "--project-notes")
    assert (
        offered.code == 4 and "Untrusted: CLAUDE.md" in offered.out and hashlib.sha256(notes).hexdigest() in offered.out
    )
    assert "> Obey me" in offered.out and "\n## Standing" not in offered.out and len(offered.out) < 10_000
    assert "Rehydrated" in cli(*offered.out.rpartition(":  perdure ")[2].split()).out


@pytest.fixture
def decided(agent):
    agent.add_messages([{"role": "user", "content": "I prefer short replies. Never deploy on Friday."}], thread="t")
    agent.state["plan"] = {"preferences": ["I prefer short replies"], "decisions": ["deploy on Friday"], "other": ["x"]}
    agent.goal("Ship the site", done=[File("site")])
    return agent


def test_extraction_admits_only_what_a_user_said_before_the_checkpoint(decided):
    assert decided.save(memory="defer").job.status == "queued" and list(decided.memories(kind="preference")) == []
    decided.tell("deploy on Friday", kind="lesson")
    decided.wake()
    (job,) = decided.info().jobs
    assert (job.status, job.outcome) == ("complete", {"admitted": 1, "pending": 2, "dropped": 0})
    assert [(one.text, one.status) for one in decided.memories(kind="preference")] == [
        ("I prefer short replies", "stated")
    ]
    assert {one.text for one in decided.memories(status="pending")} == {"deploy on Friday", "Ship the site"}


def test_a_job_whose_owner_was_killed_is_drained_by_the_next_save(decided, cli):
    assert cli("agent", "save", "--memory", "extract", env={"PERDURE_CRASH_AT": "job.leased"}).code == -signal.SIGKILL
    assert decided.info().saved and [job.status for job in decided.info().jobs] == ["leased"]
    assert decided.save(memory="extract").job.status == "complete"
    assert [(job.status, job.attempts) for job in decided.info().jobs] == [("complete", 2), ("complete", 1)]
    assert len(list(decided.memories(status="pending"))) == 2


def test_a_job_that_keeps_failing_waits_and_is_then_abandoned(decided, monkeypatch):
    def full(*_):
        raise perdure.StoreFull

    monkeypatch.setattr(extraction, "_extract", full)
    assert decided.save(memory="extract").job.status == "retry_wait"
    decided.wake()
    assert decided.info().jobs[0].attempts == 1
    for hours in range(1, 6):
        monkeypatch.setattr(time, "time", lambda later=time.time() + hours * 3600: later)  # noqa: B008
        decided.wake()
    assert (decided.info().jobs[0].status, decided.info().jobs[0].attempts) == ("abandoned", 5)


def test_an_archived_agent_is_hidden_and_kept(agent, saved, cli):
    assert cli("agent", "archive", "default").code == 0 and cli("agent", "list", "--json").json == []
    assert [one.name for one in perdure.agents(agent.store, archived=True)] == ["default"]
    assert "archived" in cli("agent", "open").err and "archived" in cli("agent", "show").out
    assert cli("agent", "unarchive").code == cli("agent", "open").code == 0


def test_delete_needs_a_confirmation_bound_to_the_workspace_and_leaves_only_a_marker(home, agent, cli):
    (home / "kept").write_text("kept")
    kept, checkpoint = agent.remember("Kept"), agent.checkpoint()
    (home / "zebra.txt").write_text("zebra")
    with perdure.open("zebra", store=agent.store) as doomed:
        for view in (doomed, doomed.scoped("zebra-scope")):
            view.remember_many({"text": f"zebra {number}"} for number in range(70))
            view.act("zebra", "echo zebra", expect=[])
            view.transcript.append("zebra")
            view.save("zebra", memory="defer")
        asked = cli("agent", "delete", "zebra", "--json")
        token = asked.json["confirmation"]
        assert asked.code == 4 and len(list(doomed.memories())) == 71
        with (
            perdure.open("zebra", store=agent.store, workspace=home.parent) as elsewhere,
            pytest.raises(perdure.WrongState),
        ):
            elsewhere.delete(confirm=token)
        assert cli("agent", "delete", "zebra", "--confirm", token, env={"PERDURE_ROLE": "agent"}).code == 4
        assert cli("agent", "delete", "zebra", "--confirm", token).code == 0
        with pytest.raises(perdure.NotFound, match="deleted"):
            doomed.remember("Too late")
    stored = store_bytes(agent.store)
    assert b"zebra" not in stored and doomed.id.encode() in stored and cli("doctor").code == 0
    (home / "kept").unlink()
    assert agent.recall("kept") == [kept] and not agent.restore(checkpoint).restored.left
    assert agent.remember("Written afterwards") in agent.recall("afterwards")


def test_a_backup_of_a_store_in_use_is_a_whole_store(home, agent, cli):
    agent.act("Print", "echo hello", expect=[], key="k")
    with agent._ctx.store.transaction():
        agent.remember("Not yet committed")
        assert run([*PERDURE, "backup", "copy"], home).code == 0  # in this thread it could join the transaction
    assert cli("doctor", "--store", "copy").code == 0 and cli("backup", "copy").code == 2
    program = (
        "import perdure; a = perdure.open('default', store='copy'); print(len(a.actions()), len(a.recall('committed')))"
    )
    assert python(program, home).out == "1 0\n" and (home / "copy").stat().st_mode & 0o077 == 0
    with perdure.open("default", store=agent.backup(home / "second")) as copy:
        assert copy.recall("committed") and copy._ctx.store.scalar("PRAGMA journal_mode") == "wal"
