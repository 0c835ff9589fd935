import multiprocessing
import os
import random
import shutil
import stat
import subprocess
import sys
import time
from contextlib import closing

import apsw
import pytest

import perdure
from perdure.checks import File
from perdure.store import location, migrations
from perdure.store.sqlite import salvage

import forks
from support import Appender, fail, python, run, store_bytes

WRITER = """
import sys, perdure
with perdure.open("default", store=".perdure", embedder=None) as agent:
    for number in range(int(sys.argv[2])):
        key = f"{sys.argv[1]}-{number}"
        agent.act(f"Write {key} " + "x" * int(sys.argv[3]), lambda: None, expect=[], key=key)
        print(number, flush=True)
"""


def fill(home, count, padding=0):
    assert run([sys.executable, "-c", WRITER, "w", count, padding], home).code == 0
    return home / ".perdure" / "store.db"


def tamper(database, sql):
    with closing(apsw.Connection(str(database))) as connection:
        connection.execute(sql).fetchall()


@pytest.mark.sqlite
def test_the_store_is_durable_private_and_ignored_by_git(home, agent):
    agent.act("Print", "echo hello", expect=[])
    store = agent._ctx.store
    assert (store.scalar("PRAGMA journal_mode"), store.scalar("PRAGMA synchronous")) == ("wal", 2)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [agent.store, *agent.store.rglob("*")]} == {0o600, 0o700}
    assert run(["sh", "-c", "git init -q && git status --porcelain"], home).out == ""


@pytest.mark.slow(both_stores=True)
def test_16_processes_write_to_a_new_store_beside_a_reader(home):
    command = [sys.executable, "-c", WRITER]
    writers = [forks.start([*command, str(n), "50", "0"], cwd=home, stdout=subprocess.DEVNULL) for n in range(16)]
    with perdure.open("default", store=home / ".perdure", embedder=None) as reader:
        while any(writer.poll() is None for writer in writers):
            reader.recall("write")
            time.sleep(0.01)  # leaves the writers a core
        assert [writer.wait() for writer in writers] == [0] * 16
        assert len(reader.actions("unchecked")) == len(list(reader.memories())) == 800


@pytest.mark.sqlite
@pytest.mark.slow
def test_a_writer_killed_in_the_middle_of_a_commit_loses_nothing_acknowledged(home):
    """strace delivers the kill at a chosen write to the log, between the pages of one commit."""
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    fill(home, 1)
    for write in (63, 70, 77, 90):
        tracer = [
            "strace",
            "-o",
            "/dev/null",
            "-e",
            "trace=pwrite64",
            "-e",
            f"inject=pwrite64:signal=KILL:when={write}",
        ]
        ran = run([*tracer, sys.executable, "-c", WRITER, write, 50, 0], home)
        assert ran.code != 0 and 0 < len(ran.out.split()) < 50, ran.err
        with perdure.open("default", store=home / ".perdure") as agent:
            assert {f"{write}-{n}" for n in ran.out.split()} <= {action.key for action in agent.actions("unchecked")}
    assert run([sys.executable, "-m", "perdure", "doctor"], home).code == 0


@pytest.mark.sqlite
@pytest.mark.slow
def test_a_full_disk_loses_no_acknowledged_write(home):
    if run(["sh", "-c", "unshare -rm mount -t tmpfs none ."], home).code:
        pytest.skip("cannot mount a small file system: no user namespaces")
    script = """
mount -t tmpfs -o size=1500k none disk && cd disk && head -c 700k /dev/zero > ballast
"$0" -c "$1" w 100000 500 > ../acknowledged 2> ../error
"$0" -m perdure do Fill -- true 2> /dev/null  # a large write that failed may leave room for one small intent
"$0" -m perdure do Touch -- touch ../ran; echo $? > ../code
rm ballast && "$0" -m perdure doctor && "$0" -m perdure actions --json > ../actions.json
"""
    (home / "disk").mkdir()
    ran = run(["unshare", "-rm", "sh", "-c", script, sys.executable, WRITER], home)
    assert ran.code == 0, ran.out + ran.err
    assert "StoreFull" in (home / "error").read_text()
    assert (home / "code").read_text() == "5\n" and not (home / "ran").exists()
    acknowledged = (home / "acknowledged").read_text().split()
    assert acknowledged and all(f'"w-{number}"' in (home / "actions.json").read_text() for number in acknowledged)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_agent_can_be_used_on_both_sides_of_a_fork(home, agent):
    send = Appender(home / "outbox")

    def child(number):
        agent.act("Send", send, expect=[File("outbox")], key="shared")
        agent.act("Own", lambda: None, expect=[], key=str(number))

    children = [multiprocessing.get_context("fork").Process(target=child, args=(number,)) for number in range(4)]
    for process in children:
        process.start()
    agent.close()
    for process in children:
        process.join()
    with perdure.open("default", store=agent.store) as reopened:
        assert (len(reopened.actions()), send.calls) == (5, 1)


def test_two_projects_named_app_have_separate_stores_and_a_subfolder_uses_its_own(home, cli):
    for owner in ("one", "two"):
        (home / owner / "app" / "src").mkdir(parents=True)
        cli("do", f"Start {owner}", "--", "true", cwd=home / owner / "app")
    assert [action["intent"] for action in cli("actions", "--json", cwd=home / "two/app/src").json] == ["Start two"]


@pytest.mark.sqlite
def test_a_moved_project_keeps_its_facts_checkable(home, tmp_path):
    with perdure.open("a", store=home / ".perdure") as agent:
        agent.act("Set", "echo 1 > v", expect=[File("v", fact="v")])
    moved = home.rename(tmp_path / "moved")
    (moved / "v").write_text("2")
    with perdure.open("a", store=moved / ".perdure") as agent:
        agent.wake()
        assert agent.get("v").value == "2"


@pytest.mark.sqlite
def test_a_store_from_a_newer_version_is_refused_untouched(home, cli):
    database = fill(home, 2)
    tamper(database, f"PRAGMA user_version = {len(migrations.STEPS) + 1}")
    before = store_bytes(database.parent)
    for command in (["doctor"], ["status"], ["do", "Touch", "--", "true"]):
        ran = cli("--json", *command)
        assert (ran.code, ran.json["error"]["code"]) == (5, "store_too_new")
    assert store_bytes(database.parent) == before


@pytest.mark.sqlite
def test_a_migration_is_all_or_nothing_and_runs_once_among_many_processes(home):
    fill(home, 2)
    upgrade = "import perdure; from perdure.store import migrations as m; m.STEPS += ({!r},); print(len(perdure.open('default').actions()))"  # noqa: E501
    assert python(upgrade.format("CREATE TABLE extra (x); nonsense"), home).code == 1
    command = [sys.executable, "-c", upgrade.format("CREATE TABLE extra (x)")]
    openers = [forks.start(command, cwd=home, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [opener.communicate()[0] for opener in openers] == ["2\n"] * 8


def overwrite(database, offset, data):
    with database.open("r+b") as file:
        file.seek(offset)
        file.write(data)


DAMAGE = {
    "header": (lambda path: overwrite(path, 0, b"\xff" * 2048), 300),
    "first pages": (lambda path: overwrite(path, 0, random.Random(1).randbytes(2048 * 30)), 280),
    "middle": (lambda path: overwrite(path, path.stat().st_size // 4096 * 2048, bytes(2048 * 40)), 250),
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 7]), 100),
    "emptied": (lambda path: path.write_bytes(b""), 0),
    "removed": (lambda path: path.unlink(), 0),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.sqlite
@pytest.mark.slow
def test_a_damaged_store_is_kept_named_and_salvaged(home, cli, damage):
    database = fill(home, 300, padding=1500)
    harm, least_kept = DAMAGE[damage]
    harm(database)
    before = store_bytes(database.parent)
    refused = cli("actions")
    assert refused.code == 5 and str(database) in refused.err and "perdure doctor" in refused.err
    report = cli("doctor", "--json")
    assert report.code == 5 and store_bytes(database.parent) == before
    assert cli("doctor", "--store", report.json["salvage"]["store"]).code == 0
    with perdure.open("default", store=report.json["salvage"]["store"]) as agent:
        assert len(agent.actions()) >= least_kept
        if least_kept:
            assert agent.recall("write") and agent.act("Again", fail, expect=[], key="w-50").replayed


@pytest.mark.sqlite
def test_salvage_reads_commits_that_are_still_in_the_log(home, cli):
    database = fill(home, 1)
    dies = "import os, perdure; agent = perdure.open('default'); agent.act('Late', lambda: 1, expect=[]); os._exit(0)"
    python(dies, home)
    database.write_bytes(database.read_bytes()[:0])
    with perdure.open("default", store=cli("doctor", "--json").json["salvage"]["store"]) as agent:
        assert "Late" in [action.intent for action in agent.actions()]


@pytest.mark.sqlite
def test_an_action_that_only_the_journal_remembers_is_not_repeated(home, cli):
    cli(
        "do",
        "Pay",
        "--key",
        "k",
        "--expect",
        "file paid",
        "--",
        "touch paid",
        env={"PERDURE_CRASH_AT": "evidence.read"},
    )
    tamper(home / ".perdure" / "store.db", "DELETE FROM actions")
    with perdure.open("default", store=cli("doctor", "--salvage", "--json").json["salvage"]["store"]) as agent:
        action = agent.act("Pay", fail, expect=[File("paid")], key="k")
        assert (action.status, action.error) == ("unknown", None)


@pytest.mark.sqlite
def test_no_two_tables_share_a_shape(agent):
    shapes = [[kind for kind, _ in shape] for _, shape, _ in salvage.layouts(agent._ctx.store)]
    assert len({tuple(shape) for shape in shapes}) == len(shapes) > 5


@pytest.mark.parametrize(
    ("sql", "found"),
    [
        ("UPDATE journal SET payload = replace(payload, 'Write', 'Wrote')", "payload of entry 2 was altered"),
        ("UPDATE journal SET kind = 'action.verified' WHERE kind = 'action.unchecked'", "does not match its hash"),
        ("DELETE FROM journal WHERE kind = 'action.started'", "are missing"),
        ("DELETE FROM journal WHERE n = (SELECT max(n) FROM journal)", "not its recorded head"),
        ("UPDATE memories SET status = 'verified'", "verified without evidence"),
        ("UPDATE journal SET payload = NULL, salt = NULL", None),
    ],
)
def test_doctor_finds_an_altered_journal_and_accepts_an_erased_one(home, cli, sql, found):
    fill(home, 2)
    with closing(location.find(home / ".perdure").open()) as store:
        store.query(sql)
    ran = cli("doctor")
    assert (ran.code, (found or "the chain verifies") in ran.out) == (5 if found else 0, True)


def test_a_closed_agent_says_so(agent):
    agent.close()
    with pytest.raises(perdure.StoreError, match="was closed"):
        agent.actions()


@pytest.mark.sqlite
def test_opening_an_agent_loads_no_heavy_library(home):
    """Coverage is turned off in the child, since it loads some of these itself."""
    fill(home, 1)
    loaded = python(
        "import sys, perdure; perdure.open('default'); print(*sys.modules)", home, {"COVERAGE_PROCESS_CONFIG": ""}
    ).out.split()
    assert not {"typer", "rich", "httpx2", "numpy", "asyncio", "subprocess", "dataclasses"} & set(loaded)


def test_a_folder_whose_name_is_not_utf8_is_refused_in_one_line(home, cli):
    (folder := home / os.fsdecode(b"caf\xe9")).mkdir()
    for ran in (cli("tell", "Hello", cwd=folder), cli("tell", "Hello", "--store", folder / "store")):
        assert (ran.code, ran.err.count("\n"), "not UTF-8" in ran.err) == (2, 1, True)
    assert list(folder.iterdir()) == []


@pytest.mark.sqlite
@pytest.mark.parametrize("way", ["backup", "salvage"])
def test_a_copy_of_a_store_keeps_its_policy(home, agent, way):
    (home / ".perdure" / "settings.toml").write_text('[policy]\ndeny = ["shell"]')
    copy = agent.backup(home / "copy") if way == "backup" else salvage.salvage(home / ".perdure").store
    with perdure.open("default", store=copy, embedder=None) as copied, pytest.raises(perdure.Forbidden):
        copied.restricted("shell")


def test_a_kind_of_check_that_this_process_lacks_is_unreadable(home, agent):
    with_a_kind = """
import perdure
from perdure.checks.reading import Reading

class Disk(perdure.checks.Check):
    kind = "disk"
    def read(self, place):
        return Reading(value=1)

with perdure.open("default", store=".perdure", embedder=None) as agent:
    agent.remember("There is room", key="room", check="disk . at_least=1")
    agent.intend("Make room", expect="disk . at_least=2", deadline=0)
"""
    assert run([sys.executable, "-c", with_a_kind], home).code == 0
    assert "There is room" in agent.wake().text
    (action,) = agent.actions()
    assert action.reason == "unreadable" and "no `disk` check" in action.message
