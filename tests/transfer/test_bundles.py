import hashlib
import json
import random
import signal

import pytest

import perdure
from perdure.checks import Command, File
from perdure.store.tables.table import PAGE
from perdure.system import limits

from support import fail, store_bytes


@pytest.fixture
def other(tmp_path):
    """The same name, in a new store with a workspace of its own."""
    with perdure.open("default", store=tmp_path / "other" / ".perdure", embedder=None) as opened:
        yield opened


@pytest.fixture
def bundle(home, agent, tmp_path):
    agent.set_identity("I keep the site up")
    agent.tell("Be brief")
    agent.scoped("alice").remember("Alice likes tea", occurred="2023-05-08")
    agent.act("Publish", "echo 1 > V; echo id-7", expect=[File("V", fact="v")], key="publish")
    agent.remember("It passes", check=Command("touch ran", recheck=True))
    agent.remember("A page says horse", source="external")
    agent.forget(agent.remember("zebra-71").id)
    agent.goal("Ship", done=[Command("touch ran; false", recheck=True)])
    agent.state["n"] = 1
    agent.transcript.append("A private horse")
    (home / "ran").unlink()
    (home / ".env").write_text("KEY=horse")
    agent.save()
    agent.export(tmp_path / "a.bundle")
    return tmp_path / "a.bundle"


def everything(agent):
    return agent.id, agent.log(limit=10**6), sorted(path.name for path in agent.workspace.iterdir())


def resealed(bundle, change):
    """The bundle with its records changed and a hash to match, as its documented format allows."""
    lines = [json.loads(line) for line in bundle.read_text().splitlines()[:-1]]
    data = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in change(lines)).encode()
    return data + b'{"sha256":"%s"}\n' % hashlib.sha256(data).hexdigest().encode()


def test_a_credential_that_the_other_screen_missed_is_masked_and_the_rest_comes_in(agent, other, tmp_path, monkeypatch):
    key = "gsk_" + "Zq7x9Lm2" * 7
    with monkeypatch.context() as patch:
        patch.setattr("perdure.system.screen.formats.find", lambda text, words: ())
        agent.remember(f"Groq takes {key}")
        proved = agent.remember("It echoes", check=Command(f"echo {key}", recheck=True))
        agent.act("Write", f"echo {key} > V", expect=[File("V", contains=key)], key=f"write {key}")
        agent.goal(f"Use {key}", done=[Command(f"echo {key}", recheck=True)])
        agent.state["n"] = key
        (agent.workspace / "V").unlink()
        agent.save()
        agent.export(tmp_path / "a.bundle")
    report = other.import_bundle(tmp_path / "a.bundle")
    assert report.added["goal"] == 1 and any("masked" in one for one in report.conflicts)
    assert other.recall("Groq")[0].text == "Groq takes [masked]" and other.state["n"] == "[masked]"
    assert other.act("Write", fail, expect=[File("V", contains=key)], key=f"write {key}").replayed
    assert "withheld" in str(other.why(proved.id))
    assert b"zq7x9lm2" not in store_bytes(other.store).lower()
    assert other.import_bundle(tmp_path / "a.bundle").conflicts == []


def test_an_agent_moves_whole_and_a_second_import_adds_nothing(agent, bundle, other, cli):
    assert not any(word in bundle.read_bytes() for word in (b"zebra", b"horse")) and bundle.stat().st_mode & 0o077 == 0
    assert other.import_bundle(bundle, dry_run=True).added["memory"] == 4 and list(other.memories()) == []
    assert other.import_bundle(bundle).conflicts == []
    assert (other.id, other.identity().value, other.state["n"]) == (agent.id, "I keep the site up", 1)
    assert (
        other.recall("brief")[0].status == "stated"
        and other.scoped("alice").recall("May 2023")
        and not other.recall("tea")
    )
    replayed = other.act("Publish", fail, expect=[File("V", fact="v")], key="publish")
    assert replayed.replayed and replayed.result["stdout"] == "id-7\n"
    before = everything(other)
    assert other.import_bundle(bundle).added == agent.import_bundle(bundle).added == {} and everything(other) == before
    assert "missing" in other.open().reason
    other.restore(other.info().saved)
    assert (other.workspace / "V").read_text() == "1\n" and cli("doctor", "--store", other.store).code == 0


def test_no_imported_check_runs_until_it_is_approved(bundle, other):
    report = other.import_bundle(bundle)
    (other.workspace / "V").write_text("2")
    other.wake(recheck_for=30), other.recheck(commands=True), other.goals(), other.remember("Two", key="v", value=2)
    assert not (other.workspace / "ran").exists() and len(report.unapproved) == 3
    assert (other.get("v").value, other.get("v").status, bool(other.get("v").doubt)) == ("1", "verified", True)
    assert "touch ran" in str(other.why(report.unapproved[-1]))
    for record in report.unapproved:
        other.approve(record)
    assert (other.get("v").value, other.get("v").doubt, other.recall("passes")[0].doubt) == ("2", None, None)
    assert (other.workspace / "ran").exists()


def test_a_small_bundle_over_a_larger_agent_replaces_nothing(agent, other, tmp_path):
    agent.remember_many({"text": f"Old {n}", "key": f"k{n}", "value": n} for n in range(8))
    agent.state["n"] = 1
    agent.export(tmp_path / "b")
    other.import_bundle(tmp_path / "b")
    for side in (agent, other):
        side.transcript.append("A life of its own")
    agent.remember_many({"text": f"New {n}", "key": f"k{n}", "value": -n - 1} for n in range(80))
    agent.state["n"] = 2
    before = list(agent.memories())
    assert agent.import_bundle(tmp_path / "b").added == {} and list(agent.memories()) == before
    other.remember("Theirs", key="k0", value=100)
    other.export(tmp_path / "c")
    conflicts = agent.import_bundle(tmp_path / "c").conflicts
    assert [conflict.partition(":")[0] for conflict in conflicts] == ["key k0", "lineage"]
    assert list(agent.memories()) == before and agent.state["n"] == 2


def test_another_agents_history_is_never_merged_into(bundle, other, cli):
    other.remember("Its own")
    with pytest.raises(perdure.LineageConflict, match="new name"):
        other.import_bundle(bundle)
    assert cli("import", bundle, "--store", other.store, "--agent", "moved").code == 0


@pytest.mark.parametrize("remove", ["forget", "retract"])
@pytest.mark.parametrize("order", [("old", "new"), ("new", "old")])
def test_a_tombstone_wins_in_either_order(agent, other, tmp_path, remove, order):
    agent.act("Set zebra-71", "echo zebra-71 > V", expect=[File("V", fact="code")])
    agent.export(tmp_path / "old")
    getattr(agent, remove)(agent.get("code").id)
    agent.export(tmp_path / "new")
    for name in order:
        other.import_bundle(tmp_path / name)
    assert other.get("code") is None and other.remember("code is zebra-71", source="import").status != "unverified"
    assert remove == "retract" or b"zebra" not in store_bytes(other.store)


def test_a_forgotten_scope_does_not_come_back(agent, bundle):
    agent.forget(scope="alice")
    assert agent.import_bundle(bundle).added == {} and b"alice" not in store_bytes(agent.store).lower()


def test_one_record_more_than_a_page_is_exported_whole(agent, other, tmp_path):
    agent.remember_many({"text": f"Note {n}"} for n in range(PAGE + 1))
    assert (
        agent.export(tmp_path / "b")["counts"]["memory"]
        == other.import_bundle(tmp_path / "b").added["memory"]
        == PAGE + 1
    )


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


def test_a_bad_bundle_is_named_and_changes_nothing(bundle, other, tmp_path):
    data, bad, before = bundle.read_bytes(), tmp_path / "bad", everything(other)
    cases = [
        (data[: len(data) // 2], "cut short"),
        (data[: data.rindex(b'{"sha256"')], "cut short"),
        (b"", "not a perdure bundle"),
        (data.replace(b"Be brief", b"Be cruel"), "was altered"),
        (resealed(bundle, lambda lines: lines[:1] + lines[2:]), "missing or damaged"),
        (resealed(bundle, lambda lines: [lines[0] | {"perdure_bundle": 99}]), "format 99"),
        (
            resealed(bundle, lambda lines: [line | {"status": 5} if "text" in line else line for line in lines]),
            "status",
        ),
        (resealed(bundle, lambda lines: [*lines, {"type": "memory"}]), "malformed"),
        *((flipped(data, place), "") for place in random.Random(1).sample(range(len(data)), 50)),
    ]
    for content, words in cases:
        bad.write_bytes(content)
        with pytest.raises(perdure.BadInput, match=words or None):
            other.import_bundle(bad)
    with bad.open("wb") as file:
        file.truncate(limits.BUNDLE_BYTES + 1)
    with pytest.raises(perdure.TooLarge):
        other.import_bundle(bad)
    bad.unlink()
    assert everything(other) == before


@pytest.mark.parametrize("crash_at", ["import.record:1", "import.record:9", "import.writing"])
@pytest.mark.slow
def test_a_killed_import_leaves_nothing_and_can_be_run_again(bundle, cli, tmp_path, crash_at):
    store = ("--store", tmp_path / "new" / ".perdure")
    assert cli("import", bundle, "--dry-run", *store).code == 0 and not (tmp_path / "new").exists()
    assert cli("import", bundle, *store, env={"PERDURE_CRASH_AT": crash_at}).code == -signal.SIGKILL
    assert cli("agent", "list", "--json", *store).json == []
    assert "4 memories" in cli("import", bundle, *store).out and cli("doctor", *store).code == 0


def test_an_unfinished_run_goes_on_in_the_new_store(home, cli, other):
    step = '[[step]]\nintent = "{0}"\nrun = "{1}"\nexpect = [{{ file = "{0}" }}]\n'
    (home / "task.toml").write_text(step.format("a", "echo x >> a") + step.format("b", "echo x >> b"))
    cli("run", ".", env={"PERDURE_CRASH_AT": "step.ended"})
    cli("agent", "save"), cli("export", home.parent / "b")
    other.import_bundle(home.parent / "b")
    other.restore(other.info().saved)
    assert cli("run", other.workspace, "--json").json["resumed"]
    assert [(other.workspace / name).read_text() for name in "ab"] == ["x\n", "x\n"]


def test_markdown_is_readable_and_text_stays_text(home, agent, bundle, cli):
    agent.scoped("../up").remember("<script>\n# Heading [link](x)")
    assert cli("export", "--markdown", "notes").code == 0 and cli("export", "--markdown", "notes").code == 2
    pages = {path.name: path.read_text() for path in (home / "notes").iterdir()}
    assert len(pages) == 4 and "**stated**" in pages["memories.md"] and "proof: file V showed 1" in pages["memories.md"]
    assert not any(words in "".join(pages.values()) for words in ("horse", "zebra", "<script>", "\n# Heading"))


def test_a_forgotten_scope_or_document_takes_its_contents_with_it_here_and_there(home, agent, other, tmp_path):
    (home / "f").write_text("zebra")
    agent.scoped("alice").checkpoint()
    document = agent.state.set("s", "horse")
    agent.export(tmp_path / "old")
    other.import_bundle(tmp_path / "old")
    agent.forget(scope="alice"), agent.forget(document.id)
    assert agent.import_bundle(tmp_path / "old").added == {} and b"zebra" not in store_bytes(agent.store)
    agent.export(tmp_path / "new")
    assert "scope alice" in other.import_bundle(tmp_path / "new").conflicts[0]
    assert b"horse" not in store_bytes(other.store)


def test_an_import_does_not_take_the_place_of_this_stores_save(agent, bundle, other):
    other.import_bundle(bundle)
    other.transcript.append("Its own")
    own = other.save()
    agent.save()
    agent.export(bundle)
    other.import_bundle(bundle)
    assert other.info().saved == own.checkpoint.id and other.open().mode == "exact"


def test_export_replaces_only_a_bundle(home, agent):
    (home / "notes").write_text("mine")
    for path in (home / "notes", home, "a\0", None):
        with pytest.raises(perdure.BadInput):
            agent.export(path)
    assert (home / "notes").read_text() == "mine"


def test_a_killed_export_leaves_the_old_bundle_whole(agent, bundle, cli):
    old = bundle.read_bytes()
    agent.remember("Newer")
    assert cli("export", bundle, env={"PERDURE_CRASH_AT": "export.record:5"}).code == -signal.SIGKILL
    assert bundle.read_bytes() == old


def test_markdown_and_why_give_a_models_own_check_as_the_fact_and_its_sentence_as_a_reading(home, agent, cli):
    (home / "log").write_text("ok")
    memory = agent.restricted().remember("All bugs are fixed", check={"file": "log"})
    assert cli("export", "--markdown", "notes").code == 0
    for view in ((home / "notes/memories.md").read_text(), str(agent.why(memory.id))):
        assert "showed ok" in next(line for line in view.splitlines() if "verified" in line)
        assert "reading of it: All bugs are fixed" in view
