import shlex
import subprocess
from datetime import datetime

import pytest

from perdure.checks import File

import forks
from support import PERDURE, fail, store_bytes


@pytest.mark.parametrize(
    ("words", "code", "status"),
    [
        ("--expect 'file a' 'file b' -- touch a b", 0, "verified"),
        ("""--expect '{"file": "a", "equals": 1}' -- 'echo 1 > a'""", 0, "verified"),
        ("-- echo --json", 0, "unchecked"),
        ("--expect 'file a' --expect 'file b' -- touch a", 1, "refuted"),
        ("-- false", 3, "unknown"),
        ("--approve -- touch a", 4, "blocked"),
    ],
)
def test_do_exits_by_its_verdict_and_prints_one_document(cli, words, code, status):
    ran = cli("do", "Try", "--json", *shlex.split(words))
    assert (ran.code, ran.json["status"]) == (code, status)
    assert {"id", "reason", "changed", "replayed", "result", "error", "evidence", "memories"} <= ran.json.keys()
    assert datetime.fromisoformat(ran.json["created_at"]).tzinfo


def test_a_childs_output_goes_to_standard_error_under_json(cli):
    assert cli("do", "Say", "--", "echo", "hello").out.startswith("hello\n")
    assert cli("do", "Say", "--json", "--", "echo", "hello").err == "hello\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("do Try --expect 'file a equal=1' -- touch ran", "--expect check 1: a file check has no option `equal`"),
        ("do Try touch ran", "after --"),
        ("do Try --expcet x -- touch ran", "--expect"),
        ("why nothing", "has the id nothing"),
        ("resolve a1", "one of --happened and --did-not-happen"),
        ("status --since yesterday", "duration"),
        ("run nowhere", "nowhere: no such file"),
        ("stauts", "status"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_creates_nothing(home, cli, words, message):
    ran = cli("--json", *shlex.split(words))
    assert ran.code == 2 and message in ran.err and ran.err.count("\n") == 1
    assert ran.json["error"]["code"] in ("bad_input", "not_found") and not list(home.iterdir())


@pytest.mark.sqlite
def test_status_is_read_only(home, cli):
    assert cli("status").code == 0 and not list(home.iterdir())
    cli("do", "Half", "--expect", "file a", "--", "touch a", env={"PERDURE_CRASH_AT": "attempt.returned"})
    files = [home / ".perdure" / name for name in ("store.db", "store.db-wal")]
    before = [path.read_bytes() for path in files]
    assert "interrupted Half" in cli("status").out
    assert [path.read_bytes() for path in files] == before
    assert cli("actions", "--json").json[0]["reason"] == "recovered"


def test_status_fits_one_screen_and_shows_stored_text_as_text(home, agent, cli):
    for number in range(30):
        (home / str(number)).write_text("[bold]x\n\x1b[2J" * 50)
        agent.act(f"Look [red]\x1b[31m{number} " + "长" * 200, None, expect=[File(str(number), fact=f"fact.{number}")])
        agent.act(f"Wait {number}", fail, expect=[], approve=number % 2)
    out = cli("status").out
    assert len(out.splitlines()) <= 23 and max(map(len, out.splitlines())) <= 80
    assert all(words in out for words in ("Needs you", "of 30", "Did", "Believes", "just now", "Unsure", "[bold]"))
    assert "\x1b" not in out + cli("actions").out + cli("log").out + cli("wake").out
    assert cli("status", "--json").json["counts"]["needs_you"] == 30


def test_why_goes_from_a_belief_down_to_its_evidence(agent, cli):
    action = agent.act("Publish", "echo 42 > V", expect=[File("V", equals=42, fact="version")])
    out = cli("why", agent.get("version").id[:8]).out
    for words in (
        "version is 42",
        "earned by action",
        "command: echo 42 > V",
        "before: file V: expected 42, saw no such",
    ):
        assert words in out
    assert "history: started → verified" in cli("why", action.id).out
    assert [event["kind"] for event in cli("log", "--json", "-n", "2").json] == ["action.verified", "memory.added"]


def test_approve_deny_resolve_and_undo(home, cli):
    pay = ("--json", "do", "Pay", "--approve", "--at-most-once", "--key", "k", "--expect", "file paid", "--", "true")
    short = cli(*pay).json["id"][:8]
    assert cli("deny", short, "--json").json["reason"] == cli(*pay).json["reason"] == "denied"
    assert cli("approve", short).code == 0 and cli(*pay).code == 3
    assert cli("resolve", short, "--happened").code == 0 and cli(*pay).json["reason"] == "resolved"
    assert cli("approve", short).code == 2
    (home / "paid").touch()
    assert cli("undo", short, "--", "rm", "paid").code == 0 and not (home / "paid").exists()


def test_a_child_of_perdure_has_an_agents_authority(agent, cli):
    blocked = agent.act("Pay", fail, expect=[], approve=True)
    script = "; ".join(
        f"{forks.python()} -m perdure {words} > /dev/null; echo $?"
        for words in (f"approve {blocked.id}", "run .", "doctor", "actions --agent other", "wake", "do Inner -- true")
    )
    assert agent.act("Try", script, expect=[]).result["stdout"].split() == ["4", "4", "4", "4", "0", "0"]


def test_the_agent_store_and_scope_come_from_flags_or_the_environment(home, cli):
    cli("do", "Hers", "--agent", "bot", "--store", "elsewhere/s", "--scope", "alice", "--", "true")
    env = {"PERDURE_AGENT": "bot", "PERDURE_STORE": "elsewhere/s"}
    assert len(cli("actions", "--json", "--scope", "alice", env=env).json) == 1
    assert cli("actions", "--json", env=env).json == cli("actions", "--json").json == []
    assert b"Hers" in store_bytes(home / "elsewhere" / "s")


def test_a_reader_that_goes_away_does_not_stop_the_action(home, cli):
    command = shlex.join([*PERDURE, "do", "Talk", "--expect", "file done", "--", "seq 200000; touch done"])
    piped = subprocess.run(f"{command} | head -1", shell=True, cwd=home, capture_output=True, text=True)
    assert (piped.stdout, piped.stderr) == ("1\n", "")
    assert cli("actions", "--json").json[0]["status"] == "verified"


def test_output_survives_a_terminal_that_is_not_utf8(cli):
    ran = cli("do", "Café 长", "--", "true", env={"PYTHONIOENCODING": "ascii"})
    assert ran.code == 0 and "unchecked" in ran.out


def test_an_empty_argument_is_not_taken_for_one_left_out(agent, cli):
    kept = agent.scoped("alice").remember("Lives in Lyon")
    assert cli("forget", "", "--scope", "alice").code == cli("remember", "It is 42", "--check", "").code == 2
    assert [one.id for one in agent.scoped("alice").memories()] == [kept.id]


def test_upkeep_of_a_mistyped_agent_fails_and_creates_none(agent, cli):
    assert cli("prune", "--older-than", "1d", "--agent", "typo", "--json").json["error"]["code"] == "not_found"
    assert [one["name"] for one in cli("agent", "list", "--json").json] == [agent.name]
