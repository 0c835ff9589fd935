"""The account of a run on the command line."""

import shutil

import pytest
from markdown_it import MarkdownIt

from looping import items, night


def test_a_round_short_of_its_goal_says_what_it_changed_and_how_many_checks_hold(home, agent, cli):
    (home / "old").touch()
    (home / "task.toml").write_text('done = [{ file = "f1" }, { file = "never" }]')
    ran = cli("run", ".", "--max-rounds", "1", "--", "sh", "-c", "rm old; for n in 1 2 3 4 5 6 7 8; do touch f$n; done")
    said = "not done yet, 1 of 2 checks hold; changed 8 files and deleted 1 file"
    assert all(said in text for text in (ran.out, agent.actions()[0].message, agent.wake().text, cli("report").out))


@pytest.mark.slow(both_stores=True)
def test_the_morning_fits_one_screen(home, cli):
    task = items(**{f"item{n}": [] for n in range(8)}, hard=[], later=["hard"])
    script = "[ $PERDURE_ROUND = 3 ] && rm item0; [ $PERDURE_ITEM = hard ] || echo ok > $PERDURE_ITEM"
    (home / "task.toml").write_text(task)
    ran = cli("run", ".", "--", "sh", "-c", script)
    screen = cli("why").out
    assert ran.code == 1 and screen in ran.out and len(screen.splitlines()) < 24
    for part in (
        "8 of 10 items done, 2 set aside; 12 rounds",
        "round 3, on item2: taken back, since it broke item0",
        "hard is set aside",
    ):
        assert part in screen


def test_what_a_model_wrote_stays_text_in_the_markdown(home, cli):
    odd = "a | b <img src=x> [link](http://x.example) `tick` @someone *b* #1 www.x.example"
    night(home, f"[[item]]\nname = 'a_b_'\ngoal = '{odd}'\ndone = [{{ file = 'x' }}]", "touch x '`a|b`'")
    page = MarkdownIt("gfm-like", {"linkify": False}).render(cli("report").out)
    assert page.count("<td>") == 7 and "<code>`a|b`</code>" in page and "<strong>a_b_</strong>" in page
    assert not any(part in page for part in ("<img", "<a ", "<em>", "@someone"))


def test_a_written_plan_has_a_report_too(home, cli):
    (home / "task.toml").write_text('[[step]]\nintent = "Write"\nrun = "touch a"\nexpect = [{ file = "a" }]')
    run = cli("run", ".", "--json").json["id"]
    assert "| Write | verified |" in cli("report", run[:9]).out


@pytest.mark.slow
def test_files_beyond_those_that_are_named_are_counted(home, cli):
    (home / "z").touch()
    night(home, items(a=[]), "echo ok > a; touch $(seq 120); rm z")
    assert "122 files: " in cli("why").out and "and 114 more" in cli("report").out
    assert "changed 121 files and deleted 1 file" in cli("report", "--json").json["rounds"][0]["summary"]


def test_a_claim_with_no_round_needs_you_and_a_ticked_box_does_not(home, cli):
    (home / "PLAN.md").write_text("- [ ] A\n- [x] B\n")
    cli("run", "PLAN.md")
    cli("goal", "claim", "a")
    cli("run", "PLAN.md")
    assert cli("report", "--json").json["needs_you"] == ["Nothing has checked a."]


@pytest.mark.slow
def test_an_imported_run_goes_on_and_counts_its_earlier_rounds_once(home, cli):
    script = """echo ok > $PERDURE_ITEM; echo '{"total_cost_usd": 1}'"""
    night(home, items(a=[], b=[]), script, max_rounds=1)
    cli("export", "../bundle")
    copy = shutil.copytree(home, home.parent / "copy", ignore=shutil.ignore_patterns(".perdure"))
    other = str(copy / ".perdure")
    cli("import", "../bundle", "--store", other)
    assert cli("run", str(copy), "--store", other, "--", "sh", "-c", script).code == 0
    account = cli("report", "--store", other, "--json").json
    assert [one["cost"] for one in account["items"]] == [None, 1]
    assert (account["cost"], account["unlisted"], [one["number"] for one in account["rounds"]]) == (2, 1, [2])
