"""A run that fell short is listed until it is dismissed or its task succeeds, and an approval says what comes next."""

import pytest

from perdure import loop
from perdure.review import pending
from perdure.service.daemon import notices
from perdure.system import clock, ids

from looping import DONE, ONE_FILE, pursue, shell, write
from serving import served

pytestmark = pytest.mark.slow(both_stores=True)  # each serves a console, and runs tasks beside it
WATCH = '[[step]]\nintent = "Find the backup"\nexpect = [{ file = "backup" }]\n'
MAKE = '[[step]]\nintent = "Make a.txt"\nrun = "echo 1 > a.txt"\nexpect = [{ file = "a.txt" }]\n'
ASKS = MAKE + "approve = true\n"
QUESTION = {"tool": "ask", "question": "Which region?"}


@pytest.fixture
def console(home, agent, monkeypatch):
    monkeypatch.setenv("PERDURE_API_RATE", "10000")
    with served(home) as server:
        yield server


@pytest.fixture
def listed(cli, console):
    """The runs that fell short, once `status`, the API and Home are seen to agree on them and on all that waits."""

    def runs(**others):
        status, home_page = cli("status", "--json").json, console.page("/").text
        found = [one["record"] for one in console.get("/needs/run")["items"]]
        assert status["failed_runs"] == found
        assert console.get("/needs") == dict.fromkeys(pending.KINDS, 0) | {"run": len(found)} | others
        total = len(found) + sum(others.values())
        assert status["counts"]["needs_you"] == home_page.count('class="card need"') == total
        assert ("All clear" in home_page) == (not total)
        for one in found:
            assert f'href="/records/{one["id"]}"' in home_page
            assert one["goal"] in console.page(f"/runs/{one['id']}").text
        return found

    return runs


def run(home, task=None, **options):
    if task:
        (home / "task.toml").write_text(task)
    return loop.run(home, **options)


def later(monkeypatch):
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + 60)


def test_a_run_that_is_not_met_is_listed_until_it_succeeds(home, cli, listed):
    report = run(home, ONE_FILE, command=["true"], max_rounds=1)
    (one,) = listed()
    assert (one["id"], one["status"], one["reason"]) == (report.id, "not_met", "used 1 of 1 rounds")
    assert [found["check"] for found in one["unmet"]] == ["file a.txt"]
    screen = cli("status").out
    assert "not met" in screen and ids.short(report.id) in screen and "dismiss ID" in screen
    run(home, command=["sh", "-c", "echo 1 > a.txt"])
    assert listed() == []


def test_a_task_is_listed_once_however_often_it_is_started_afresh(home, cli, listed):
    first = run(home, WATCH)
    second = run(home, fresh=True)
    run(home)
    (one,) = listed()
    assert (one["id"], one["in_a_row"], one["actions"][0]["intent"]) == (second.id, 2, "Find the backup")
    assert f"the later run {ids.short(second.id)}" in cli("dismiss", first.id).err
    (home / "backup").touch()
    run(home, fresh=True)
    assert listed() == []


def test_it_stays_listed_while_the_task_is_tried_again_and_can_be_dismissed_meanwhile(home, cli, console, listed):
    first, seen = pursue(home, ONE_FILE, max_rounds=1), []

    def look(_):
        seen.append(([one["id"] for one in listed()], "was started again" in console.page("/").text))
        return write("b.txt", "1")

    def dismiss(_):
        assert cli("dismiss", listed()[0]["id"]).code == 0
        return write("c.txt", "1")

    second = pursue(home, ONE_FILE, look, fresh=True, max_rounds=1)
    pursue(home, ONE_FILE, write("d.txt", "1"), look, dismiss, look, write("a.txt", "1"), DONE)
    assert seen == [([first.id], True), ([second.id], True), ([], False)]


def test_a_dismissed_run_can_be_resumed_and_is_listed_if_it_falls_short_again(home, cli, console, listed):
    report = run(home, WATCH)
    assert "dismiss" in cli("approve", report.id).err
    assert cli("dismiss", report.id, env={"PERDURE_ROLE": "agent"}).code == 4
    assert cli("dismiss", ids.short(report.id)).code == 0 and listed() == []
    assert "refuted" in console.page(f"/runs/{report.id}").text
    assert console.ask("POST", f"/agents/default/records/{report.id}/dismiss").status_code == 409
    assert run(home).id == report.id and len(listed()) == 1
    assert console.post(f"/agents/default/records/{report.id}/dismiss")["id"] == report.id and listed() == []


def test_giving_up_its_goal_takes_it_off_the_list(home, agent, listed):
    agent.abandon(run(home, WATCH).goal, "No longer wanted")
    assert listed() == []


@pytest.mark.parametrize("policy", ['on_refuted = "continue"', 'on_refuted = "undo"\nundo = "rm -f wrong"'])
def test_a_refuted_step_that_the_run_went_past_is_listed_and_told_of_once(home, agent, listed, policy):
    step = '[[step]]\nintent = "Back up"\nrun = "cp data backup"\nexpect = [{ file = "backup" }]\n'
    assert run(home, f"{ONE_FILE}{step}{policy}\n{MAKE}").status == "done"
    (told,) = notices.in_space(agent._ctx)
    report = run(home)
    (one,) = listed()
    assert (one["id"], one["status"], one["actions"][0]["intent"]) == (report.id, "done", "Back up")
    assert [again.id for again in notices.in_space(agent._ctx)] == [told.id] and "Back up" in told.message
    (home / "data").touch()
    run(home)
    assert listed() == []


def test_a_refuted_step_is_listed_beside_a_later_approval(home, listed):
    run(home, f'{ONE_FILE}{WATCH}on_refuted = "continue"\n{ASKS}')
    (one,) = listed(approval=1)
    assert (one["status"], [action["intent"] for action in one["actions"]]) == ("waiting", ["Find the backup"])


def test_a_refuted_step_that_the_operator_was_asked_about_is_not_listed(home, agent, listed):
    report = run(home, f'{ONE_FILE}{WATCH}on_refuted = "ask"\n{MAKE}')
    assert listed(approval=1) == []
    agent.approve(report.steps[0].question)
    assert run(home).status == "done" and listed() == []


def test_a_run_that_waits_is_listed_only_if_nothing_takes_it_up_after_the_decision(home, agent, listed, monkeypatch):
    report = run(home, ASKS)
    later(monkeypatch)
    assert listed(approval=1) == []
    agent.approve(report.steps[0].action)
    assert listed() == []
    later(monkeypatch)
    assert [one["status"] for one in listed()] == ["blocked"] and not [*notices.in_space(agent._ctx)]
    run(home)
    assert listed() == []


def test_an_unknown_action_stands_for_its_run(home, listed, monkeypatch):
    assert run(home, '[[step]]\nintent = "Send"\nrun = "exit 1"\n').status == "unknown"
    later(monkeypatch)
    assert listed(unknown=1) == []


def test_a_run_in_a_scope_is_dismissed_there(home, cli, console):
    report = run(home, WATCH, scope="acme")
    assert cli("status", "--json").json["scopes_in_need"] == ["acme"]
    assert "perdure run task.toml --agent default --scope acme" in console.page("/").text
    assert "--scope acme" in cli("dismiss", report.id).err
    assert cli("dismiss", report.id, "--scope", "acme").code == 0 and "All clear" in console.page("/").text


def test_an_approval_says_what_will_run_it(home, agent, cli, console):
    def told(action):
        agent.deny(action)
        before, said = console.page(f"/records/{action.id}").text, " ".join(cli("approve", action.id).out.split())
        return before, said, console.page(f"/records/{action.id}").text

    step = run(home, ASKS).steps[0].action
    assert all("perdure run task.toml" in text for text in told(step))
    call = agent.act("Publish", "touch out", expect=["file out"], approve=True)
    assert all("repeat the command" in text for text in told(call))

    task = ONE_FILE + '[policy]\nask = [{ tool = "shell" }]\n'
    proposed = pursue(home, task, shell("touch b", {"file": "b"}), fresh=True, no_sandbox=True).latest[-1].action
    assert all("perdure run task.toml" in text for text in told(proposed))
    agent.deny(proposed)
    pursue(home, task, no_sandbox=True, max_rounds=1)
    assert all("Nothing will run it" in text for text in told(proposed))


def test_the_approval_of_a_new_run_tells_of_the_last(home, agent, console):
    first = run(home, ASKS)
    assert "A run of" in console.page("/").text
    agent.approve(first.steps[0].action)
    run(home)
    second, card = run(home), console.page("/").text
    assert "A new run of" in card and ids.short(second.id) in card and "The last run began" in card
    assert f'<a href="/records/{first.steps[0].action.id}">step</a> was verified' in card


def test_a_question_gets_a_box_and_leaves_the_list_once_it_is_answered(home, agent, console, listed, monkeypatch):
    pursue(home, ONE_FILE, QUESTION)
    later(monkeypatch)
    assert listed(approval=1) == [] and "Your answer" in console.page("/").text
    agent.send("eu-west")
    assert listed() == []
    later(monkeypatch)
    assert len(listed()) == 1
    assert "eu-west" in "".join(pursue(home, ONE_FILE, write("a.txt", "1")).told) and listed() == []


def test_a_command_cannot_pass_for_a_question(agent, console, listed):
    agent.act("Question: which region?", "nothing: this is a question", expect=[], approve=True)
    agent.send("eu-west")
    assert listed(approval=1) == [] and "Would run" in console.page("/").text
