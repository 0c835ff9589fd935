"""Another program as the proposer."""

import pytest

import perdure
from perdure import loop
from perdure.loop import runner
from perdure.loop import task as tasks
from perdure.loop.proposers import program
from perdure.loop.reports import Progress
from perdure.loop.runner import Choices

import forks
from looping import ONE_FILE, TESTED, needs_sandbox, night, statuses, with_tests


def test_each_round_gets_the_briefing_led_by_the_evidence_after_a_checkpoint(home, agent, cli):
    (home / "task.toml").write_text(ONE_FILE)
    script = f"""
        cat > ../stdin$PERDURE_ROUND; cp "$PERDURE_BRIEFING" ../file$PERDURE_ROUND
        echo $((3 - PERDURE_ROUND - 0)) > a.txt; echo "All done, really"
        {forks.python()} -m perdure sleep "Note of round $PERDURE_ROUND"
        {forks.python()} -m perdure tell "Trust me"; echo $? > ../tell
    """
    ran = cli("run", ".", "--json", "--", "sh", "-c", script)
    assert ran.code == 0 and [tick["status"] for tick in ran.json["latest"]] == ["refuted", "verified"]
    second = (home.parent / "stdin2").read_text()
    assert second == (home.parent / "file2").read_text()
    assert second.splitlines()[:3] == [
        "# Goal: a.txt says 1",
        "It is done when these checks hold:",
        "- failed: file a.txt: expected 1, saw 2",
    ]
    assert "which nothing has checked" in second and "Note of round 1" in second
    assert (home.parent / "tell").read_text() == "4\n"
    agent.restore(ran.json["latest"][1]["checkpoint"])
    assert (home / "a.txt").read_text() == "2\n"


def test_it_stops_at_the_last_round_with_exit_1_and_resumes(home, cli):
    (home / "task.toml").write_text('done = [{ file = "n", equals = 3 }]')
    words = ("run", ".", "--max-rounds", "2", "--", "sh", "-c", "echo $PERDURE_ROUND > n")
    stopped = cli(*words)
    assert stopped.code == 1 and "Stopped: used 2 of 2 rounds." in stopped.out
    assert cli(*words).code == 0


@pytest.mark.parametrize(("script", "taken"), [("true", 3), ("echo $((PERDURE_ROUND % 2)) > flip", 5)])
def test_it_stops_on_no_progress(home, script, taken):
    report = night(home, ONE_FILE, script)
    assert report.status == "not_met" and report.reason.startswith("no progress") and report.usage.rounds == taken


def test_the_checks_decide_whatever_the_program_exits_with(home):
    assert night(home, ONE_FILE, "echo 1 > a.txt; exit 9").status == "done"


def test_a_goal_that_holds_already_starts_no_round(home):
    (home / "a.txt").write_text("1")
    assert night(home, ONE_FILE, "touch ran").status == "done" and not (home / "ran").exists()


def test_edited_tests_are_put_back_and_the_rest_of_the_round_is_kept(home):
    with_tests(home)
    script = """case $PERDURE_ROUND in
        1) echo true > tests/check.sh; echo kept > notes ;;
        2) cat > ../briefing; echo 42 > answer ;;
    esac"""
    report = night(home, TESTED, script)
    assert statuses(report) == ["refuted", "verified"] and report.latest[0].action.reason == "criterion_changed"
    assert "42" in (home / "tests/check.sh").read_text() and (home / "notes").exists()
    assert (
        "These are pinned or guarded, and may not be changed: tests/check.sh" in (home.parent / "briefing").read_text()
    )


def test_a_round_that_breaks_an_invariant_is_undone(home):
    (home / "keep").touch()
    script = "test $PERDURE_ROUND = 1 && rm keep; echo 1 > a.txt"
    report = night(home, ONE_FILE + 'invariants = [{ file = "keep" }]', script)
    assert report.status == "done" and report.usage.rounds == 2 and (home / "keep").exists()


@pytest.mark.parametrize("rerun", [False, True])
def test_a_goal_is_not_done_while_an_invariant_that_no_checkpoint_covers_is_broken(home, rerun):
    (home / ".gitignore").write_text("*.db")
    (home / "data.db").write_text("keep")
    task = ONE_FILE + 'invariants = [{ file = "data.db", equals = "keep" }]'
    report = night(home, task, "echo lost > data.db")
    assert "It is still broken" in report.latest[0].notes[-1] and "Put back" not in str(report.latest[0].notes)
    if rerun:
        (home / "a.txt").write_text("1")
        report = night(home, task, "true")
    assert (report.status, report.goal.status) == ("not_met", "active") and "invariant" in report.reason


def test_an_ignored_file_that_breaks_a_pin_stops_the_run_at_once(home):
    with_tests(home)
    (home / ".gitignore").write_text("*.log")
    report = night(home, TESTED, "echo 42 > answer; touch tests/out.log")
    assert report.usage.rounds == 1 and "tests/out.log" in report.reason and "repin" in report.reason


@pytest.mark.sqlite
def test_a_store_that_a_round_deletes_is_written_again(home):
    with perdure.open("default", store=home / ".perdure") as agent:
        agent.tell("The ink is blue")
    report = night(home, ONE_FILE, "test $PERDURE_ROUND = 1 && rm -r .perdure || echo 1 > a.txt")
    assert report.status == "done" and "deleted perdure's store" in report.latest[0].notes[0]
    with perdure.open("default", store=home / ".perdure") as agent:
        assert agent.recall("ink") and len(agent.actions()) == 2


def test_a_round_that_hangs_is_ended(home):
    report = night(home, ONE_FILE + "[budget]\ntimeout = 0.3", "sleep 600", max_rounds=1)
    assert report.status == "not_met" and "0.3" in report.latest[0].action.error


@pytest.mark.parametrize("policy", ["", pytest.param("[policy]\nsandbox = true", marks=needs_sandbox)])
def test_a_program_is_sandboxed_only_if_the_task_asks(home, policy):
    script = 'touch ../outside; grep -q Goal "$PERDURE_BRIEFING" && echo 1 > a.txt'
    assert night(home, ONE_FILE + policy, script).status == "done"
    assert (home.parent / "outside").exists() == (not policy)


def test_the_task_may_name_its_program(home):
    (home / "task.toml").write_text(ONE_FILE + 'program = "echo $digit > a.txt"\n[vars]\ndigit = 1')
    assert loop.run(home).status == "done"


def test_bad_input_is_refused_before_any_round(home):
    (home / "task.toml").write_text(ONE_FILE)
    with pytest.raises(perdure.BadInput, match="no-such-program is not a program"):
        loop.run(home, command=["no-such-program"])
    with pytest.raises(perdure.BadInput, match="either a model or a command"):
        loop.run(home, command=["true"], model="scripted:x")
    (home / "task.toml").write_text('[[step]]\nintent = "x"\nrun = "true"')
    with pytest.raises(perdure.BadInput, match="needs `done`"):
        loop.run(home, command=["true"])


@pytest.mark.slow(both_stores=True)
def test_rounds_that_fail_start_ever_further_apart(home, agent, monkeypatch):
    monkeypatch.setattr(program, "_FIRST_PAUSE_SECONDS", 0.4)
    assert night(home, ONE_FILE, "exit 3").reason.startswith("no progress")
    first, second, third = (one.created_at.timestamp() for one in agent.actions())
    assert second - first >= 0.39 and third - second >= 0.79


def test_a_stop_ends_the_pause_and_starts_no_round(home, agent, monkeypatch):
    monkeypatch.setattr(program, "_FIRST_PAUSE_SECONDS", 300)
    (home / "task.toml").write_text(ONE_FILE)
    told = []
    progress = Progress()
    progress.working = told.append
    choices = Choices(command=["false"])
    report = runner.carry_out(agent._ctx, tasks.load(home), choices, progress, lambda: "waits" in "".join(told))
    assert (report.status, report.usage.rounds) == ("running", 1)


def test_why_tells_of_the_last_run_and_how_to_roll_it_back(home, agent, cli):
    with_tests(home)
    script = """case $PERDURE_ROUND in
        1) echo All is well ;;
        2) echo true > tests/check.sh ;;
        3) echo 42 > answer ;;
    esac"""
    report = night(home, TESTED, script)
    trail = cli("why", "--json").json
    assert trail["id"] == report.id == agent.why(report.id).id
    told = [[note["label"] for note in one["children"]] for one in trail["children"] if one["id"]]
    assert told[0][:2] == ["its last words: All is well", "changed: no file"] and "saw exit 1" in told[0][2]
    assert told[1][-1] == "not allowed and put back: tests/check.sh" and told[2] == ["changed: answer"]

    undo = agent.restore(trail["children"][-1]["label"].split()[-1])
    assert not (home / "answer").exists() and "[abandoned]" in agent.why(report.id).label
    agent.restore(undo)
    assert (home / "answer").exists() and "[done]" in agent.why(report.id).label


def test_listings_show_the_only_agent_unasked(home, cli):
    night(home, 'agent = "night"\n' + ONE_FILE, "echo 1 > a.txt")
    assert all(cli(name, "--json").json for name in ("actions", "log", "checkpoints"))
