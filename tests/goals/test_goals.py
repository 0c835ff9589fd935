import pytest

from perdure.checks import File


def test_goal_check_exits_0_only_when_every_goal_that_is_not_abandoned_is_done(home, cli):
    assert cli("goal", "check", "--agent", "typo").code == 2
    cli("goal", "add", "Write both", "--done", "file a", "file b")
    hopeless = cli("goal", "add", "Never", "--done", "file never", "--json").json["id"]
    (home / "a").touch()
    checked = cli("goal", "check")
    assert checked.code == 1 and "1 of 2 checks" in checked.out and "file b: expected it to exist" in checked.out
    (home / "b").touch()
    assert cli("goal", "check").code == 1
    assert cli("goal", "abandon", hopeless, env={"PERDURE_ROLE": "agent"}).code == 4
    assert cli("goal", "abandon", hopeless, "--reason", "No time", "--json").json["reason"] == "No time"
    assert cli("goal", "check").code == 0
    assert [goal["status"] for goal in cli("goal", "list", "--json").json] == ["done", "abandoned"]


def test_a_goal_is_not_done_while_a_pin_is_broken(home, cli):
    (home / "test.sh").write_text("exit 1")
    goal = cli("goal", "add", "Pass", "--done", "command 'sh test.sh' pins=test.sh", "--json").json["id"]
    (home / "test.sh").write_text("exit 0")
    cheated = cli("goal", "check")
    assert cheated.code == 1 and "test.sh changed" in cheated.out
    assert cli("goal", "repin", goal, env={"PERDURE_ROLE": "agent"}).code == 4
    assert cli("goal", "repin", goal).code == cli("goal", "check").code == 0


def test_progress_is_counted_from_checks_and_verified_actions(agent):
    agent.goal("Translate 100 pages", done=[File("count", at_least=100)])
    agent.act("Translate", "echo 37 > count", expect=[File("count", equals=37)])
    agent.act("Claim the rest", "echo 100 of 100", expect=[])
    agent.remember("All 100 are done")
    (goal,) = agent.goals()
    assert (goal.progress, goal.verified_actions) == ("37 of 100", 1) and "progress: 37 of 100" in agent.wake().text


def test_abandoning_a_tasks_goal_ends_its_run(home, cli):
    (home / "task.toml").write_text('done = [{ file = "never" }]')
    cli("goal", "abandon", cli("run", ".", "--json").json["goal"]["id"])
    assert cli("run", ".", "--json").json["resumed"] is False


@pytest.mark.parametrize("fall", ["retract", "forget"])
def test_a_goal_is_suspended_as_soon_as_what_it_rests_on_falls(agent, cli, fall):
    premise = agent.tell("The client wants a report")
    step = agent.remember("So a report is due", because=[premise])
    for memory in (premise, step):
        agent.goal(f"Report, as {memory.id} says", done=["file report"], because=[memory])
    getattr(agent, fall)(premise)
    assert [one["status"] for one in cli("status", "--json").json["goals"]] == ["suspended"] * 2


def test_a_goal_is_active_again_as_soon_as_what_it_rests_on_stands(agent, cli):
    def standing():
        return [one["status"] for one in cli("status", "--json").json["goals"]]

    agent.goal("Ship", done=["file shipped"], because=[agent.tell("It is open", key="shop", value="open")])
    agent.tell("It is closed", key="shop", value="closed")
    assert standing() == ["suspended"]
    agent.tell("It is open again", key="shop", value="open")
    assert standing() == ["active"]
