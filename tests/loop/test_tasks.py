import os
import pty
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from perdure import loop

import forks
from support import PERDURE, ROOT, eventually, store_bytes


def step(name, run=None, extra=""):
    command = run or f"echo x >> {name}"
    expect = f'[{{ file = "{name}", equals = "x" }}]'
    return f"[[step]]\nintent = \"Make {name}\"\nrun = '{command}'\nexpect = {expect}\n{extra}\n"


@pytest.fixture
def task(home, cli):
    def run(*parts, words=(), env=None):
        if parts:
            (home / "task.toml").write_text("\n".join(parts))
        return cli("run", ".", *words, env=env)

    return run


def statuses(ran):
    return [one["status"] for one in ran.json["steps"]]


@pytest.mark.slow(both_stores=True)
def test_the_example_refutes_undoes_and_finishes_twice_and_leaves_a_clone_clean(home, cli):
    shutil.copytree(ROOT / "examples", home / "examples", ignore=shutil.ignore_patterns("out", ".perdure"))
    shutil.copy(ROOT / ".gitignore", home)
    subprocess.run("git init -q && git add .", shell=True, cwd=home, check=True)
    first = cli("run", "examples/release")
    assert first.code == 0 and "expected builds/1, saw releases/1" in first.out and "site.version is 1" in first.out
    second = cli("run", "examples/release", "--json")
    assert statuses(second) == ["verified", "verified", "refuted", "verified", "verified", "verified"]
    assert second.json["steps"][2]["undo"]["status"] == "verified"
    assert (home / "examples/release/out/site/VERSION").read_text() == "2\n"
    assert (
        subprocess.check_output("git diff --name-only; git ls-files -o --exclude-standard", shell=True, cwd=home) == b""
    )


def test_after_a_failure_run_shows_each_step_and_resumes_where_it_stopped(home, task, agent):
    failed = task(step("a"), step("b", "test -e ready && echo x >> b"), step("c"))
    assert failed.code == 1
    for line in (
        "verified   1. Make a",
        "refuted    2. Make b",
        "not run    3. Make c",
        "file b: expected x, saw no such file",
    ):
        assert line in failed.out
    assert '1 of 3 steps done; next: step 2, "Make b"' in agent.wake().text
    (home / "ready").touch()
    resumed = task(words=["--json"])
    assert (resumed.code, resumed.json["resumed"], resumed.json["goal"]["status"]) == (0, True, "done")
    assert [(home / name).read_text() for name in "abc"] == ["x\n"] * 3


def test_a_new_process_with_no_handover_learns_what_is_done_and_what_is_next(task, cli):
    task(step("a"), step("b"), step("c"), env={"PERDURE_CRASH_AT": "step.ended:2"})
    text = cli("wake").out
    assert '[verified, just now] "Make a"' in text and '[verified, just now] "Make b"' in text
    assert 'next: step 3, "Make c"' in text


def test_variables_are_fixed_for_a_run_and_fresh_starts_another(home, task, agent):
    parts = ('done = [{ file = "never" }]', '[vars]\nn = { command = "echo x >> counted; wc -l < counted" }')
    first, second = task(*parts, words=["--json"]), task(words=["--json"])
    assert (first.code, first.json["variables"], second.json["variables"]) == (1, {"n": "1"}, {"n": "1"})
    assert "--fresh" in task(words=["--var", "n=5"]).err
    assert task(words=["--fresh", "--json"]).json["variables"] == {"n": "2"}
    assert [goal.status for goal in agent.goals()] == ["abandoned", "active"]


def test_a_variable_stays_text_in_a_command_a_query_a_pattern_and_a_url(home, task, site):
    value = "it's $(touch pwned); a.b&c=1"
    site.pages["/find?q=it%27s%20%24%28touch%20pwned%29%3B%20a.b%26c%3D1"] = (200, "")
    with closing(sqlite3.connect(home / "d.db")) as connection, connection:
        connection.execute("CREATE TABLE t AS SELECT ? AS x", (value,))
    ran = task(
        f'[vars]\nv = "unset"\nbase = "{site.url}"',
        """[[step]]
        intent = "Write ${v} and $${literal}"
        run = 'printf %s "$v" > out'
        expect = [
          { file = "out", equals = "${v}", matches = "^${v}$" },
          { command = 'printf %s "${v}"', equals = "${v}" },
          { sql = "d.db", query = "SELECT count(*) FROM t WHERE x = '${v}' AND x = ${v}", equals = 1 },
          { http = "${base}/find?q=${v}" },
        ]""",
        words=["--var", f"v={value}"],
    )
    assert ran.code == 0, ran.out
    assert f"Write {value} and ${{literal}}" in ran.out and not (home / "pwned").exists()


def test_a_version_keeps_its_spelling_and_an_unrelated_variable_does_not_unsettle_a_key(home, task):
    variables = '[vars]\ntag = 1.10\nnow = { command = "date +%N" }'
    publish = """[[step]]
        intent = "Publish"
        key = "publish-${tag}"
        run = 'echo "$tag" >> out'
        expect = [{ command = "test -s out" }]"""
    assert [task(variables, publish).code, task().code, (home / "out").read_text()] == [0, 0, "1.10\n"]


def test_a_credential_reaches_commands_and_is_never_stored(home, task):
    ran = task(
        '[vars]\npay = { env = "PAY" }', step("a", 'echo "$pay"; test "$pay" && echo x > a'), env={"PAY": "open-sesame"}
    )
    assert ran.code == 0 and "open-sesame" not in ran.out + ran.err
    assert b"open-sesame" not in store_bytes(home / ".perdure")


def test_a_run_keeps_its_goal_and_its_pins(home, task):
    (home / "test.sh").write_text("exit 1")
    assert task('done = [{ command = "sh test.sh", pins = ["test.sh"] }]').code == 1
    (home / "test.sh").write_text("exit 0")
    cheated = task('done = [{ command = "true" }]')
    assert cheated.code == 1 and "test.sh changed" in cheated.out and "keeps its goal" in cheated.out
    assert task(words=["--fresh"]).code == 0


def test_an_edited_step_does_not_pass_for_done(task):
    task(step("a"), step("b", "true"))
    edited = task(step("new"), step("a"), step("b"))
    assert edited.code == 2 and "step 1" in edited.err and "--fresh" in edited.err


def test_continue_goes_on_and_the_next_pass_tries_again(home, task):
    parts = (step("a", "test -e b && echo x > a", 'on_refuted = "continue"'), step("b"))
    assert statuses(task(*parts, words=["--json"])) == ["refuted", "verified"]
    assert task().code == 0


def test_retries_stop_when_the_world_is_no_longer_as_it_was(home, task):
    assert task(step("a", "echo >> tries; test $(wc -l < tries) = 2 && echo x > a", "retries = 3")).code == 0
    assert task(step("b", "echo wrong >> b", "retries = 3")).code == 1
    assert (home / "b").read_text() == "wrong\n"


def test_an_undo_that_fails_stops_the_run(task):
    ran = task(step("a", "echo wrong > a", 'undo = "true"\non_refuted = "undo"'), step("b"), words=["--json"])
    assert (ran.code, statuses(ran), ran.json["steps"][0]["undo"]["status"]) == (1, ["refuted", "not_run"], "refuted")


@pytest.mark.parametrize(("answer", "after"), [("approve", "verified"), ("deny", "not_run")])
def test_ask_waits_for_the_operator(task, cli, answer, after):
    asked = task(step("a", "true", 'on_refuted = "ask"'), step("b"), words=["--json"])
    assert (asked.code, task().code) == (4, 4)
    cli(answer, asked.json["steps"][0]["question"]["id"])
    assert statuses(task(words=["--json"])) == ["refuted", after]


def test_the_printed_approve_command_works_from_anywhere(home, cli):
    (home / "job").mkdir()
    (home / "job" / "task.toml").write_text('agent = "bot"\n' + step("a", extra="approve = true"))
    blocked = cli("run", "job")
    assert blocked.code == 4 and "would run: echo x >> a" in blocked.out
    assert cli(*shlex.split(blocked.out.partition("once:  perdure ")[2].splitlines()[0])).code == 0
    assert cli("run", "job").code == 0


def test_an_unknown_step_stops_the_run_and_is_never_undone(home, task):
    ran = task(step("a", "echo wrong > a", 'at_most_once = true\nundo = "rm a"\non_refuted = "undo"'), step("b"))
    assert ran.code == 3 and (home / "a").exists() and "perdure resolve" in ran.out


def test_a_watch_or_ensure_that_finds_nothing_new_refreshes_its_fact_and_earns_no_event(home, task, agent):
    (home / "v").write_text("1")
    watch = '[[step]]\nintent = "Watch"\nexpect = [{ file = "v", fact = "v" }]'
    task(watch, step("a", extra="ensure = true"))
    first, events = agent.get("v"), len(list(agent.memories(kind="event")))
    task()
    assert agent.get("v").id == first.id and agent.get("v").checked_at > first.checked_at
    assert len(list(agent.memories(kind="event"))) == events
    (home / "v").write_text("2")
    task()
    assert (agent.get("v").value, len(list(agent.memories(kind="event")))) == ("2", events + 1)


def test_one_task_has_one_runner_at_a_time(home, task):
    (home / "task.toml").write_text(step("a", "touch started; until test -e go; do sleep 0.02; done; echo x > a"))
    with forks.start([*PERDURE, "run", "."], cwd=home, stdout=subprocess.DEVNULL) as first:
        eventually((home / "started").exists)
        second = task()
        (home / "go").touch()
    assert (first.returncode, second.code) == (0, 4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_task_as_people_save_it_reads_like_a_clean_one(home, cli, encoding):
    (home / "ma tâche.toml").write_bytes(step("été").replace("\n", "\r\n").encode(encoding))
    assert cli("run", "ma tâche.toml").code == 0 and (home / "été").exists()


@pytest.mark.parametrize(
    ("second_step", "message"),
    [
        (
            step("b").replace("equals", "equal"),
            ":10: step 2, expect check 1: a file check has no option `equal`; did you mean `equals`?",
        ),
        (step("b", extra="retrys = 1"), ":11: step 2: a step has no setting `retrys`; did you mean `retries`?"),
        (step("b", extra='on_refuted = "undo"'), ':11: step 2: `on_refuted` is "undo", so the step needs'),
        (step("b", extra='goal = "x"'), "move it to the top"),
        (step("b", extra='repeatable = "yes"'), "`repeatable` must be true or false"),
        (step("b", extra="repeatable = True"), ":11: not valid TOML"),
        (step("b").replace('"x"', '"${tga}"') + '[vars]\ntag = "1"', "`${tga}` is not a variable; did you mean `tag`?"),
        (step("b").replace('equals = "x"', 'at_least = "${n}"') + '[vars]\nn = "many"', "`at_least` must be a number"),
        ('[[step]]\nintent = "x"\nrun = ["echo", "${n}"]\n[vars]\nn = 1', "never pasted into a command"),
        ('[vars]\nn = { command = "echo why >&2; exit 3" }', "the command of `n` failed (exit 3): why"),
        ('[vars]\napi_key = "ab12cd34ef56"', "pass it by reference"),
        ('[[step]]\nrun = "true"', "step 2: a step needs an `intent`"),
        ("x = " + "[" * 5000, "nested more than 64"),
        ("a" + ".a" * 100_000 + " = 1", "nested more than 64"),
        ("#" * 2**20, "over the limit of 1 MiB"),
        ("\0\1\2", "binary"),
    ],
    ids=range(16),
)
def test_bad_input_names_the_file_the_place_and_the_mend_before_any_step_runs(home, task, second_step, message):
    ran = task(step("a"), second_step)
    assert ran.code == 2 and ran.err.startswith("perdure: task.toml") and message in ran.err
    assert not (home / "a").exists()


def test_a_terminal_shows_progress_while_a_step_runs(home):
    (home / "task.toml").write_text(step("a", "echo halfway; until test -e go; do sleep 0.02; done; echo x > a"))
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([*PERDURE, "run", "."], cwd=home, stdout=theirs, stderr=theirs, env=environment) as running:
        os.close(theirs)
        screen = b""
        while b"halfway" not in screen:
            screen += os.read(ours, 4096)
        assert b"1. Make a" in screen and b"verified" not in screen
        (home / "go").touch()
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert running.returncode == 0 and b"verified" in screen


PUBLISH = step("published", "test -e gate && cat built > published", "repeatable = true")


def test_a_plan_goes_back_to_a_repeatable_step_whose_file_was_lost(home):
    (home / "task.toml").write_text(step("built", extra="repeatable = true") + step("sent") + PUBLISH)
    assert loop.run(home).status == "refuted"
    (home / "built").unlink()
    (home / "gate").touch()
    assert loop.run(home).status == "done"
    assert (home / "published").read_text() == (home / "sent").read_text() == "x\n"


def test_a_lost_step_that_is_not_repeatable_waits_for_the_operator(home, cli):
    (home / "task.toml").write_text(step("built") + PUBLISH)
    loop.run(home)
    (home / "built").unlink()
    (home / "gate").touch()
    stopped = loop.run(home)
    (note,) = stopped.latest[-1].notes
    assert stopped.status == "refuted" and "step 1 made is gone" in note and not (home / "built").exists()
    assert cli(*note.partition("perdure ")[2].split()).code == 0
    assert loop.run(home).status == "done"


def test_a_plan_goes_back_once_and_not_for_a_file_that_it_removed_itself(home):
    (home / "task.toml").write_text(
        step("built", "echo x | tee built >> log", "repeatable = true") + step("b", "rm built")
    )
    assert loop.run(home).status == "refuted" and len((home / "log").read_text().split()) == 2
    unlock = '[[step]]\nintent = "Unlock"\nrun = "rm lock"\nexpect = [{ file = "lock", exists = false }]\n'
    (home / "task.toml").write_text(step("lock", extra="repeatable = true") + unlock + step("c", "true"))
    assert loop.run(home, fresh=True).status == "refuted" and not (home / "lock").exists()


def test_a_fresh_run_withdraws_the_approvals_that_it_will_not_use(home, agent):
    (home / "task.toml").write_text("[vars]\ntag = 1\n" + step("site", extra='key = "deploy-${tag}"\napprove = true'))

    def after(tag):
        loop.run(home, fresh=True, variables={"tag": tag})
        return [one.reason for one in agent.actions()]

    assert after("1") == after("1") == ["approval"]
    assert after("2") == ["withdrawn", "approval"]
    assert after("1") == ["approval", "withdrawn"]


def test_status_shows_a_step_that_finds_the_same_each_time_once(home, cli):
    watch = '[[step]]\nintent = "Watch"\nexpect = [{ file = "site" }]\n'
    (home / "task.toml").write_text(step("site", extra='key = "once"') + watch)
    for _ in range(52):
        loop.run(home)
    screen = cli("status").out
    assert screen.count("Watch") == 1 and "Make site" in screen and "53 verified" in screen


def test_a_run_goes_on_when_the_screen_masks_a_step_differently(task, home):
    bill = "[[step]]\nintent = \"Bill acme-204817\"\nrun = 'echo x >> bills'\n"
    task(bill, step("b"), env={"PERDURE_CRASH_AT": "step.ended:1"})
    assert not (home / "b").exists()
    (home / ".perdure/settings.toml").write_text("[screen]\nadd = ['acme-\\d{6}']")
    task()
    assert (home / "b").exists() and (home / "bills").read_text() == "x\n"
