"""A backlog's items, worked through by a program or a model."""

import json

import pytest

import perdure
from perdure import loop
from perdure.loop.proposers import program
from perdure.loop.tick import STAGES

import forks
import repositories
from looping import DONE, items, night, outcomes, pursue, write
from support import python

PERDURE = f"{forks.python()} -m perdure"
WORK = 'echo ok > "$PERDURE_ITEM"'
KEEP_BRIEFING = "cat > ../briefing$PERDURE_ROUND; "


@pytest.fixture(autouse=True)
def _no_pause(monkeypatch):
    monkeypatch.setattr(program, "_FIRST_PAUSE_SECONDS", 0)


def test_a_flawless_night_is_a_verified_round_for_each_item_in_order(home, agent):
    report = night(home, items(parse=["lexer"], lexer=[], emit=["parse"]), f"echo $PERDURE_ITEM >> ../order; {WORK}")
    assert (home.parent / "order").read_text().split() == ["lexer", "parse", "emit"]
    assert report.status == "done" and outcomes(report) == dict.fromkeys(["parse", "lexer", "emit"], ("done", 1))
    assert agent.actions()[0].intent == "Round 1: lexer"
    assert {one.status for one in agent.actions()} == {"verified"}
    assert [item.changed for item in report.items] == [["parse"], ["lexer"], ["emit"]]
    assert not any(goal.keep for goal in agent.goals())


@pytest.mark.slow(both_stores=True)
def test_an_item_that_holds_already_takes_no_round_and_a_long_backlog_has_no_limit_of_ten(home):
    (home / "i0").write_text("ok")
    report = night(home, items(**{f"i{n}": [] for n in range(13)}), WORK)
    assert (report.status, report.usage.rounds, outcomes(report)["i0"]) == ("done", 12, ("done", 0))


def test_a_round_that_breaks_a_passed_item_is_taken_back_and_the_next_is_told_all(home, agent, cli):
    script = f"""case $PERDURE_ROUND in
        2) {PERDURE} sleep "Tried the cache"; {PERDURE} remember "The cache is shared"; echo "No luck" ;;
        3) echo spoiled > a; echo ok > b; echo junk > junk; echo "Rewrote a" ;;
        *) {KEEP_BRIEFING}{WORK} ;;
    esac"""
    report = night(home, items(a=[], b=[], c=[]), script)
    assert outcomes(report) == {"a": ("done", 1), "b": ("done", 3), "c": ("done", 1)}
    assert not (home / "junk").exists() and report.items[1].changed == ["b"]
    told = (home.parent / "briefing4").read_text().partition("# Briefing")[0]
    for part in (
        "Tried the cache",
        "The cache is shared",
        "No luck",
        "Rewrote a",
        "taken back, since it broke a",
        "+spoiled",
    ):
        assert part in told
    assert "Rewrote a" not in (home.parent / "briefing5").read_text().partition("# Briefing")[0]
    assert "Verified: Round 3" not in (home.parent / "briefing4").read_text()
    assert agent.actions()[2].undone and "was taken back" in agent.actions()[2].message
    (shown,) = [line for line in cli("status").out.splitlines() if agent.actions()[2].intent in line]
    assert shown.split()[1] == "undone"


def test_the_commits_of_such_a_round_leave_the_branch_and_are_kept(home):
    repositories.start(home, {"task.toml": items(a=[], b=[])})
    commit = 'git add -A; git -c user.name=T -c user.email=t@example.com commit -qm "Round $PERDURE_ROUND"'
    report = loop.run(home, command=["sh", "-c", f"test $PERDURE_ROUND = 2 && rm a; {WORK}; {commit}"])
    assert repositories.git(home, "log", "--format=%s").splitlines() == ["Round 3", "Round 1", "A change"]
    assert repositories.git(home, "status", "--porcelain") == ""
    assert repositories.git(home, "for-each-ref", "--format=%(subject)", "refs/perdure") == "Round 2"
    assert [[one.subject for one in item.commits] for item in report.items] == [["Round 1"], ["Round 3"]]


@pytest.mark.parametrize("breaks", [False, True])
def test_an_edited_test_goes_back_before_the_passed_items_are_checked_and_leaves_the_branch(home, breaks):
    item = "[[item]]\nname = '{0}'\ndone = [{{ command = 'sh check.sh {0}', pins = ['check.sh'] }}]\n"
    repositories.start(home, {"task.toml": item.format("a") + item.format("b"), "check.sh": "grep -q ok $1\n"})
    cheat = f"test $PERDURE_ROUND = 2 && echo true > check.sh{' && rm a' * breaks}"
    report = night(
        home, None, f"{cheat}; {WORK}; git add -A; git -c user.name=T -c user.email=t@example.com commit -qm R"
    )
    assert outcomes(report) == {"a": ("done", 1), "b": ("done", 1 + breaks)} and report.items[1].changed == ["b"]
    assert "grep" in repositories.git(home, "show", "HEAD:check.sh")


def test_an_item_that_no_checkpoint_can_mend_is_open_again(home):
    (home / ".gitignore").write_text("a\n")
    report = night(home, items(a=[], b=[]), f"test $PERDURE_ROUND = 2 && rm a; {WORK}")
    assert report.status == "done" and outcomes(report) == {"a": ("done", 2), "b": ("done", 2)}


def test_what_broke_between_two_calls_is_not_blamed_on_a_round(home):
    night(home, items(a=[], b=[]), WORK, max_rounds=1)
    (home / "a").unlink()
    assert outcomes(night(home, None, WORK)) == {"a": ("done", 2), "b": ("done", 1)}


@pytest.mark.slow(both_stores=True)
def test_a_stuck_item_is_set_aside_with_those_that_wait_for_it(home, cli):
    task = items(hard=[], next=["hard"], last=["next"], other=[]) + "[budget]\npatience = 2\n"
    report = night(home, task, f"test $PERDURE_ITEM = hard && echo $PERDURE_ROUND > hard || {WORK}")
    aside = {"hard": ("set_aside", 2), "next": ("set_aside", 0), "last": ("set_aside", 0)}
    assert report.status == "not_met" and outcomes(report) == aside | {"other": ("done", 1)}
    assert cli("report", "--json").json["needs_you"] == [
        "hard is set aside: no progress in 2 rounds. It saw: file hard: expected ok, saw 2"
    ]
    assert night(home, None, WORK).status == "done"  # another turn


def test_an_item_that_was_set_aside_is_done_if_later_work_makes_it_hold(home):
    report = night(
        home, items(a=[], b=["a"], c=[]), f"test $PERDURE_ITEM = c && echo ok > a; test $PERDURE_ITEM = a || {WORK}"
    )
    assert outcomes(report) == {"a": ("done", 3), "b": ("done", 1), "c": ("done", 1)}


def test_the_tasks_own_checks_come_last_and_do_not_end_it_early(home):
    (home / "whole").write_text("ok")
    script = f'test -n "$PERDURE_ITEM" && rm -f whole && {WORK} || echo ok > whole'
    report = night(home, 'done = [{ file = "whole" }]\n' + items(a=[]), script)
    assert (report.status, report.usage.rounds, outcomes(report)) == ("done", 2, {"a": ("done", 1)})


def test_an_item_with_no_check_is_only_ever_claimed(home, agent, cli):
    (home / "PLAN.md").write_text(
        "- [x] Agree on it\n- [ ] Write the notes\n- [x] Ticked too soon (check: `test -e b`)\n"
    )
    script = "case $PERDURE_ROUND in 1) exit 1;; 2) sed -i 's/\\[ ]/[x]/' PLAN.md;; 3) touch b;; esac"
    ran = cli("run", "PLAN.md", "--json", "--", "sh", "-c", script)
    assert ran.code == 0 and ran.json["goal"]["reason"] == "2 items only claimed, with no check"
    assert [(one["status"], one["rounds"]) for one in ran.json["items"]] == [
        ("claimed", 0),
        ("claimed", 2),
        ("done", 1),
    ]
    assert "- [ ] Write" in (home / "PLAN.md").read_text() and not agent.actions("unknown")
    assert "1 of 3 items done, 2 claimed with no check" in cli("why").out
    assert cli("report").out.count("✅") == 1 and cli("goal", "check").code == 0


def test_an_agent_proposes_items_whose_checks_must_fail_and_are_frozen(home):
    propose = f"{PERDURE} goal propose"
    script = f"""case $PERDURE_ROUND in
        1) echo 'grep -q ok b' > check.sh; {WORK}
           {propose} B --name b --after a --done 'command "sh check.sh" pins=check.sh'
           {propose} Held --done 'file a' 2>> ../refused
           {propose} Again --name b --done 'file z' 2>> ../refused
           {propose} Lost --after nope --done 'file z' 2>> ../refused ;;
        2) echo true > check.sh ;;
        3) {WORK} ;;
    esac"""
    report = night(home, items(a=[]), script)
    assert outcomes(report) == {"a": ("done", 1), "b": ("done", 2)} and report.items[1].proposed
    held, again, lost = (home.parent / "refused").read_text().splitlines()
    assert "hold already" in held and "cannot change" in again and "no item is named `nope`" in lost


def test_a_single_gate_is_not_done_while_a_proposed_item_is_open(home):
    script = f"test -n \"$PERDURE_ITEM\" && {WORK} || {{ touch gate; {PERDURE} goal propose More --done 'file more'; }}"
    report = night(home, 'done = [{ file = "gate" }]', script)
    assert (report.status, outcomes(report)) == ("done", {"more": ("done", 1)})


def test_a_resumed_run_takes_new_items_and_keeps_its_checks(home, agent):
    night(home, items(a=[], b=[]), WORK, max_rounds=1)
    report = night(home, items(a=[], b=[], c=[]).replace('"b", equals = "ok"', '"a"'), WORK)
    assert outcomes(report) == dict.fromkeys("abc", ("done", 1)) and "--fresh" in report.notice


def test_a_fresh_run_leaves_no_item_of_the_old_one_in_force(home, agent):
    night(home, items(a=[], b=[]), WORK, max_rounds=1)
    assert outcomes(night(home, None, WORK, fresh=True)) == {"a": ("done", 0), "b": ("done", 1)}
    assert {goal.status for goal in agent.goals()} == {"done", "abandoned"} and "backlog" not in agent.wake().sections


def test_a_model_may_break_a_passed_item_only_until_it_claims_its_own(home):
    sloppy = [write("a", "no"), write("b", "ok"), DONE]
    careful = [write("a", "half"), write("b", "ok\n"), write("a", "ok\n"), DONE]
    report = pursue(home, items(a=[], b=[]), write("a", "ok"), DONE, *sloppy, *careful)
    assert report.status == "done" and outcomes(report) == {"a": ("done", 2), "b": ("done", 7)}
    assert sum("It broke a, which had passed" in told for told in report.told) == 1


def test_a_model_that_is_stuck_leaves_the_passed_items_whole(home):
    replies = [write("a", "ok"), DONE, write("a", "no"), *[{"tool": "read", "path": "missing"}] * 3]
    report = pursue(home, items(a=[], b=[]) + "[budget]\npatience = 2\n", *replies)
    assert [one.status for one in report.items] == ["done", "set_aside"] and (home / "a").read_text() == "ok"


@pytest.mark.slow
def test_an_item_that_a_stopped_model_has_broken_is_not_shown_as_done(home):
    stopped = pursue(home, items(a=[], b=["a"]), write("a", "ok"), DONE, write("a", "no"), max_rounds=3)
    assert [one.status for one in stopped.items] == ["active", "waiting"]
    report = pursue(home, items(a=[], b=["a"]), write("b", "ok"), write("a", "ok\n"), DONE)
    assert report.status == "done" and (home / "a").read_text() == "ok\n"


@pytest.mark.slow
def test_a_claim_goes_with_the_round_that_is_taken_back(home):
    script = f"test $PERDURE_ROUND = 2 && rm a && {PERDURE} goal claim notes; {WORK}"
    assert outcomes(night(home, items(a=[], b=[]) + "[[item]]\nname = 'notes'", script))["notes"] == ("claimed", 1)


@pytest.mark.parametrize("name", [None, "notes"])
def test_what_is_abandoned_during_a_round_stays_so(home, agent, monkeypatch, name):
    def abandon(self, tick):
        agent.abandon(next(goal for goal in agent.goals() if goal.name == name), "not needed")

    monkeypatch.setattr(program.Program, "recall", abandon)
    report = night(home, "[[item]]\nname = 'notes'", "true")
    assert (report.status, report.items[0].status) == ("done" if name else "not_met", "abandoned")


def test_a_round_whose_checks_held_by_an_edit_that_was_put_back_is_not_verified(home, agent):
    task = "[[item]]\nname = 'a'\ndone = [{ command = 'grep -q ^# task.toml' }]\n"
    report = night(home, task, "echo '#' >> task.toml", max_rounds=1)
    assert outcomes(report) == {"a": ("active", 1)} and agent.actions()[0].undone


@pytest.mark.slow
def test_a_resumed_checklist_takes_ticks_and_leaves_a_new_test_to_its_item(home):
    def resume(tick, script):
        (home / "PLAN.md").write_text(f"- [ ] A (check: `sh test_a.sh`)\n- [{tick}] B\n")
        return loop.run(home / "PLAN.md", command=["sh", "-c", script], max_rounds=1)

    assert resume(" ", "echo false > test_a.sh").notice == "With no check, these can only be claimed: b."
    report = resume("x", "echo true > test_a.sh")
    assert (report.status, report.notice, outcomes(report)["b"]) == ("done", None, ("claimed", 0))


def test_a_restored_file_that_breaks_a_finished_task_opens_it_again(home, agent):
    first = night(home, items(a=[], b=[]), WORK)
    undo = agent.restore(first.latest[1].checkpoint, paths=["b"])
    assert [goal.status for goal in agent.goals()] == ["active", "done", "active"]
    agent.restore(undo, paths=["b"])
    assert [goal.status for goal in agent.goals()] == ["done"] * 3
    agent.restore(first.latest[1].checkpoint, paths=["b"])
    again = night(home, None, WORK)
    assert (again.id, again.status, outcomes(again)["b"]) == (first.id, "done", ("done", 2))


def test_a_single_gate_is_judged_again_too(home, agent, cli):
    report = night(home, 'done = [{ file = "a" }]', "touch a other")
    agent.restore(report.latest[0].checkpoint, paths=["other"])
    assert agent.goals()[0].status == "done"
    agent.restore(report.latest[0].checkpoint, paths=["a"])
    assert agent.goals()[0].status == "active" and cli("status", "--json").json["failed_runs"]


def test_rolling_a_night_back_gives_up_its_items(home, agent):
    undo = agent.restore(night(home, items(a=[], b=[]), WORK).latest[0].checkpoint)
    assert {goal.status for goal in agent.goals()} == {"abandoned"}
    agent.restore(undo)
    assert {goal.status for goal in agent.goals()} == {"done"}


def hook(cli, home, name, env=None, *options):
    event = json.dumps({"hook_event_name": name, "session_id": "s", "cwd": str(home), "prompt": "Never test."})
    return cli("hook", "claude-code", *options, stdin=event, env=env).json


def test_with_hooks_alone_the_backlog_leads_the_briefing_and_holds_a_stop_back(home, cli):
    (home / "PLAN.md").write_text("- [ ] A (check: `test -e a`)\n- [ ] B (check: `test -e b`)\n- [ ] Notes\n")
    assert "The backlog is stored" in cli("run", "PLAN.md").out
    told = hook(cli, home, "SessionStart")["hookSpecificOutput"]["additionalContext"]
    assert told.split("\n## ")[1].startswith("Backlog") and "The next item is a." in told and "[later] b:" in told
    (home / "a").touch()
    reason = hook(cli, home, "Stop")["reason"]
    assert "test -e b" in reason and "test -e a" not in reason
    (home / "b").touch()
    assert hook(cli, home, "Stop") == {}
    assert cli("goal", "claim", "a", env={"PERDURE_ROLE": "agent"}).code != 0
    assert cli("goal", "claim", "notes", env={"PERDURE_ROLE": "agent"}).code == 0
    assert cli("run", "PLAN.md").code == 0


def test_an_item_can_be_proposed_with_no_run(home, agent):
    agent.restricted().propose_item("Write the notes", done="file NOTES")
    assert "The next item is write-the-notes." in agent.wake().sections["backlog"][1]
    (home / "NOTES").touch()
    assert agent.goals()[0].status == "done" and "backlog" not in agent.wake().sections


def test_in_a_round_installed_hooks_serve_the_tasks_agent_and_take_no_rule_from_its_briefing(home, cli, agent):
    with perdure.open("night", store=home / ".perdure") as other:
        other.tell("The ink is blue")
        in_a_round = {"PERDURE_ROUND": "1", "PERDURE_AGENT": "night", "PERDURE_ROLE": "agent"}
        assert "blue" in str(hook(cli, home, "SessionStart", in_a_round, "--agent", "default"))
        hook(cli, home, "UserPromptSubmit", in_a_round, "--agent", "default")
        assert len([*other.memories()]) == 1


BREAKS_ONCE = "test -e ../broke || test $PERDURE_ITEM = a || { touch ../broke; echo no > a; }; " + WORK
POINTS = [f"tick.{stage.__name__}:2" for stage in STAGES[3:]]
POINTS += ["attempt.spawned:2", "attempt.returned:2", "round.damaged", "restore.saved", "restore.written"]


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.slow(both_stores=True)
def test_a_kill_at_any_moment_loses_no_passed_item(home, agent, point):
    (home / "task.toml").write_text(items(a=[], b=[], c=[]))
    script = f"from perdure import loop; loop.run('.', command=['sh', '-c', {BREAKS_ONCE!r}])"
    assert python(script, home, env={"PERDURE_CRASH_AT": point}).code == -9
    report = night(home, None, BREAKS_ONCE)
    assert report.status == "done" and outcomes(report)["a"] == ("done", 1)
    assert [(home / name).read_text() for name in "abc"] == ["ok\n"] * 3
    assert "may be mixed" not in agent.wake().text
