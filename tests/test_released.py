"""What each release stored opens whole, and its work goes on."""

import gzip
import json
import subprocess
import tarfile
from urllib.parse import quote

import pytest

import perdure
from perdure import loop

import postgres
import released
from released import history, history_2
from support import store_bytes

pytestmark = pytest.mark.sqlite  # each test names its own kind of store
RECOVERED = ("verified", "recovered")


def lost(kept, now, path=""):
    """Where `now` does not have what `kept` has. It may have more fields."""
    if isinstance(kept, dict) and isinstance(now, dict):
        return [one for name in kept for one in lost(kept[name], now.get(name, "gone"), f"{path}.{name}")]
    if isinstance(kept, list) and isinstance(now, list) and len(kept) == len(now):
        return [one for place, pair in enumerate(zip(kept, now, strict=True)) for one in lost(*pair, f"{path}.{place}")]
    return [] if (type(kept), kept) == (type(now), now) else [f"{path}: {kept!r:.200} is now {now!r:.200}"]


def unpack(folder, home):
    with tarfile.open(folder / "project.tar.xz") as archive:
        archive.extractall(home, filter="data")


def it_is_whole_and_goes_on(folder, home, store, cli, sent=RECOVERED):
    kept = {name: folder / file for name, file in released.RECORDS.items() if (folder / file).exists()}
    for name, file in kept.items():
        with perdure.open(name, store=store, workspace=home, embedder=None) as agent:
            assert lost(json.loads(file.read_text()), released.records(agent)) == []
    if "newer" in kept:
        history_2.goes_on(home, store)
    the_work_goes_on(home, store, cli, sent)


def the_work_goes_on(home, store, cli, sent=RECOVERED):
    with perdure.open("keeper", store=store, workspace=home, embedder=released.embed) as agent:
        assert agent.open().messages == [{"role": "user", "content": "Publish 2"}]
        assert agent.act("Publish 2", "false", key="publish-2", expect=[history.PUBLISHED]).replayed
        assert [one.text for one in agent.recall("绿茶", limit=1)] == ["Der Kunde mag 绿茶"]
        assert agent.scoped("alice").recall("favourite drink")[0].value == {"hour": 4}
        assert all(words in agent.wake().text for words in ["I keep the site", "Publish 3", "Friday"])

        agent.add_messages([{"role": "user", "content": "I moved to Berlin."}])
        agent.remember("Lives in Berlin", key="city", quote="I moved to Berlin")
        assert all(words in agent.profile().text for words in ["Lives in Berlin", "site.version"])

        (waiting,) = agent.actions("blocked")
        agent.approve(waiting.id)
        report = loop.run(home, store=store)
        assert (report.status, report.resumed, (home / "lines").read_text()) == ("done", True, "one\ntwo\n")

        (home / "VERSION").write_text("3\n")
        assert [one.value for one in agent.recheck() if one.key == "site.version"] == ["3"]
        assert [goal.status for goal in agent.goals()] == ["done", "done"]
        agent.restore(agent.info().saved, ["VERSION"])
        assert (home / "VERSION").read_text() == "2\n"

    with perdure.open("sender", store=store, workspace=home, embedder=None) as agent:
        assert [(one.status, one.reason) for one in agent.actions()] == [sent]
        assert (home / "sent").read_text() == "once\n"
    assert released.ERASED.encode() not in store_bytes(store)
    assert cli("doctor", "--store", store).code == 0


@pytest.mark.parametrize("version", released.versions())
def test_a_released_store_opens_whole(home, cli, version):
    unpack(released.FOLDER / version, home)
    it_is_whole_and_goes_on(released.FOLDER / version, home, home / ".perdure", cli)


@pytest.mark.slow
@pytest.mark.parametrize("version", released.versions())
def test_a_released_database_opens_whole(home, cli, server, version):
    folder, store = released.FOLDER / version / "postgres", server.url(schema=released.SCHEMA, home=quote(str(home)))
    unpack(folder, home)
    server.sql(f"DROP SCHEMA IF EXISTS {released.SCHEMA} CASCADE")
    load = [postgres.PREFIX / "bin" / "psql", "-q", "-v", "ON_ERROR_STOP=1", server.url()]
    subprocess.run(load, input=gzip.decompress((folder / "store.sql.gz").read_bytes()), check=True)
    # The killed sender's lease ran out long ago, but a server that has just started gives each one its term again.
    server.sql(f"UPDATE {released.SCHEMA}.leases SET term = '0'")
    # From format 2 on, a restored dump knows that it may have missed another action on the sender's file.
    it_is_whole_and_goes_on(folder, home, store, cli, RECOVERED if version == "0.1.0" else ("unknown", "overlap"))


@pytest.mark.parametrize("version", released.versions())
def test_a_released_bundle_is_imported_whole(home, version):
    kept = json.loads((released.FOLDER / version / "records.json").read_text())
    with perdure.open("keeper", store=home / ".perdure", embedder=None) as agent:
        assert agent.import_bundle(released.FOLDER / version / "keeper.bundle").conflicts == []
        now = released.records(agent)
        assert now["identity"]["value"] == kept["identity"]["value"]
        for scope in ["in no scope", "in alice"]:
            live = [one for one in kept[scope]["memories"] if one["status"] in ("verified", "stated", "unverified")]
            live = [one for one in live if one["kind"] != "event"]  # those travel as their actions
            arrived = {one["id"]: one for one in now[scope]["memories"]}
            carried = ["text", "status", "source", "key", "value", "meta", "occurred", "proof"]
            assert live
            assert [lost({name: one[name] for name in carried}, arrived[one["id"]]) for one in live] == [[]] * len(live)
        assert agent.state["cursor"] == {"page": 2}
        assert agent.act("Publish 2", "false", key="publish-2", expect=[history.PUBLISHED]).replayed
        agent.restore(kept["info"]["saved"])
    assert (home / "VERSION").read_text() == "2\n"


def test_the_first_releases_program_still_runs(home, cli):
    history.write(home, home / ".perdure")
    the_work_goes_on(home, home / ".perdure", cli)


@pytest.mark.slow
def test_the_second_releases_program_still_runs(home):
    history_2.write(home, home / ".perdure")
    history_2.goes_on(home, home / ".perdure")


def test_a_bundle_keeps_what_format_2_added(home):
    history_2.write(home, home / ".perdure")
    for number, bundle in enumerate([home.parent / "newer.bundle", *released.FOLDER.glob("*/newer.bundle")]):
        with perdure.open("newer", store=home / f"store-{number}", workspace=home, embedder=None) as agent:
            assert agent.import_bundle(bundle).conflicts == []
            history_2.its_memories_go_on(agent)


def test_this_version_is_kept():
    assert perdure.__version__ in released.versions(), "run `make released`"
