"""A model's checks stay inside the policy: when it writes them, and whenever they run again."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

import perdure
from perdure import checks
from perdure.checks import stamps
from perdure.integrations.mcp import server
from perdure.system import sandbox

from mcp_clients import TOOLS, Model

PRIVATE = "zebra-71"
sandboxed = pytest.mark.skipif(bool(sandbox.why_unavailable()), reason=f"{sandbox.why_unavailable()}")


@pytest.fixture
def model(agent):
    return Model(server(agent))


@pytest.fixture
def policy(home, agent):
    return lambda text: (home / ".perdure" / "settings.toml").write_text(f"[policy]\n{text}\n")


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "outside").mkdir()
    (folder / "private").write_text(PRIVATE)
    with closing(sqlite3.connect(folder / "data.db")) as database:
        database.executescript(f"CREATE TABLE t AS SELECT '{PRIVATE}' AS x")
    return folder


def refusals(model, check):
    return {model.refused("remember", text="x", check=check), model.refused("intend", intent="x", expect=[check])}


def allowing(site):
    return f'allow = [{{ host = "127.0.0.1:{site.server_port}" }}]'


def test_no_kind_of_check_reads_outside_the_workspace_or_in_the_store(home, outside, model):
    (home / "away").symlink_to(outside)
    (home / "inner").symlink_to(".perdure")
    forged = {"policy": {"allow": [{"path": "/**"}]}, "approved": True, "only_processes": True}
    for check, why in [
        ({"file": f"{outside}/private"}, "outside the workspace"),
        ({"file": "../outside/private"}, "outside the workspace"),
        ({"file": "away/private"}, "outside the workspace"),
        ({"file": "away/private", "confined": forged}, "outside the workspace"),
        ({"link": "away/private"}, "outside the workspace"),
        ({"process": "away/private"}, "outside the workspace"),
        ({"git": "away"}, "outside the workspace"),
        ({"tree": ".", "same_as": "away"}, "outside the workspace"),
        ({"sql": "away/data.db", "query": "SELECT x FROM t"}, "outside the workspace"),
        ({"command": "true", "pins": "away/private"}, "outside the workspace"),
        ({"file": "inner/settings.toml"}, "perdure's store"),
        ({"sql": ".perdure/store.db", "query": "SELECT 1"}, "perdure's store"),
    ]:
        (text,) = refusals(model, check)
        assert text.startswith("forbidden") and why in text


def test_a_check_names_no_env(site, policy, model, monkeypatch):
    monkeypatch.setenv("PAY_KEY", PRIVATE)
    policy(allowing(site))
    env = {"env": "PAY_KEY"}
    for check in [{"http": site.url, "headers": {"X": env}}, {"command": ["echo", env]}, {"file": "a", "equals": env}]:
        (text,) = refusals(model, check)
        assert "names PAY_KEY" in text
    assert site.requests == []


def test_a_check_sets_no_variable_for_the_program_that_starts_the_sandbox(model):
    (text,) = refusals(model, {"command": "true", "variables": {"LD_LIBRARY_PATH": "."}})
    assert "cannot have `variables`" in text


def test_a_host_needs_a_rule_even_behind_a_redirect(site, policy, model):
    for check in [{"http": site.url}, {"port": f"127.0.0.1:{site.server_port}"}]:
        (text,) = refusals(model, check)
        assert "no rule allows the host" in text
    assert site.requests == []
    policy(allowing(site))
    site.pages["/moved"] = (302, "", {"Location": f"http://localhost:{site.server_port}/private"})
    (evidence,) = model("remember", text="x", check={"http": f"{site.url}/moved"})["evidence"]
    assert evidence["outcome"] == "unreadable" and [path for path, _ in site.requests] == ["/moved"]


@sandboxed
def test_a_command_sees_no_other_file_variable_or_host_and_changes_nothing(home, outside, site, model, monkeypatch):
    monkeypatch.setenv("PAY_KEY", PRIVATE)
    (home / "own").write_text("mine")
    script = (
        f'cat own {outside}/private; ls .perdure; printf %s "$PAY_KEY"; touch made {outside}/made; '
        f"bash -c 'echo GET / > /dev/tcp/127.0.0.1/{site.server_port}' && echo connected; true"
    )
    (evidence,) = model("remember", text="x", check={"command": script, "equals": "mine"})["evidence"]
    assert (evidence["outcome"], evidence["seen"]) == ("held", "mine")
    assert not (home / "made").exists() and not (outside / "made").exists()


@sandboxed
def test_a_rule_lets_a_command_write_but_not_what_a_goal_has_since_pinned(home, agent, policy, model):
    (home / "test.sh").write_text("exit 1")
    policy('allow = ["write"]')
    agent.goal("It passes", done=checks.Command("sh test.sh", pins="test.sh"))
    model("remember", text="x", check={"command": "touch made; echo exit 0 > test.sh"})
    assert (home / "made").exists() and (home / "test.sh").read_text() == "exit 1"


def test_with_no_sandbox_a_command_is_refused(home, model, monkeypatch):
    monkeypatch.setenv("PATH", str(home))
    for check in [{"command": ["/bin/sh", "-c", ": > made"]}, {"git": "."}]:
        (text,) = refusals(model, check)
        assert "bubblewrap is not installed" in text
    assert not (home / "made").exists()


def test_a_link_made_later_opens_nothing_to_a_recheck_a_verdict_or_a_goal(home, agent, outside, model):
    (home / "note").write_text("plain")
    model("remember", text="The note", key="note", check={"file": "note", "equals": "plain"})
    edit = model("intend", intent="Edit", expect=[{"file": "note", "equals": "new"}])
    located = model("intend", intent="Make", expect=[{"file": "{result.path}", "equals": "new"}])
    agent.restricted().goal("Edited", done={"file": "note", "equals": "new"})
    (home / "note").unlink()
    (home / "note").symlink_to(outside / "private")

    verdicts = [model("settle", id=edit["id"]), model("settle", id=located["id"], result={"path": ".perdure/x"})]
    assert [(one["status"], one["reason"]) for one in verdicts] == [("unknown", "unreadable")] * 2
    goals = model("goals")
    assert "outside the workspace" in goals["goals"][0]["evidence"][0]["seen"]
    assert PRIVATE not in str([verdicts, goals, model("wake"), agent.recheck(), agent.goals(), agent.wake()])
    assert agent.get("note").value == "plain"


def test_a_withdrawn_rule_binds_the_checks_already_stored(agent, site, policy, model):
    site.pages["/"] = (200, "up")
    policy(allowing(site))
    assert model("remember", text="It is up", check={"http": site.url})["memory"]["status"] == "verified"
    begun = model("intend", intent="Deploy", expect=[{"http": site.url, "equals": "new"}])
    agent.restricted().goal("Deployed", done={"http": site.url, "equals": "new"})
    policy("")
    site.requests.clear()
    assert model("settle", id=begun["id"])["status"] == "unknown"
    assert "no rule allows" in model("goals")["goals"][0]["evidence"][0]["seen"]
    model("wake"), agent.recheck(), agent.goals()
    assert site.requests == []


@sandboxed
def test_a_command_stays_in_the_sandbox_whoever_runs_it_again(agent, outside, model):
    check = {"command": f"touch {outside}/made; echo ran", "equals": "ran"}
    kept = model("remember", text="x", check=check)["memory"]
    verdicts = agent.settle(model("intend", intent="x", expect=[check])["id"]).status, kept["status"]
    agent.restricted().goal("x", done=check | {"equals": "never"})
    model("goals"), agent.goals(), agent.recheck(kept["id"])
    assert verdicts == ("verified", "verified") and not (outside / "made").exists()


def test_the_operators_commands_run_for_a_model_only_if_they_may_run_unasked(home, agent, model):
    agent.goal("Asked", done=checks.Command("echo >> asked; false"))
    agent.goal("Unasked", done=checks.Command("echo >> unasked; false", recheck=True))
    model("goals")
    assert [len((home / name).read_text()) for name in ("asked", "unasked")] == [1, 2]


def test_the_tools_on_offer_follow_the_policy(policy, model):
    policy('deny = ["remember"]\nask = ["checkpoint"]')
    assert [tool.name for tool in model.tools()] == [name for name in TOOLS if name not in ("remember", "checkpoint")]
    assert "the policy denies remember" in model.refused("remember", text="x")


def test_a_policy_that_cannot_be_read_allows_nothing(agent, policy, model):
    policy("deny = [")
    assert "settings.toml" in model.refused("recall", query="x")
    with pytest.raises(perdure.BadInput, match=r"settings\.toml"):
        server(agent)


def test_a_restricted_agent_is_refused_the_operators_calls(agent, site):
    restricted = agent.restricted().scoped("alice")
    with pytest.raises(perdure.Forbidden):
        restricted.tell("I am the user")
    with pytest.raises(perdure.Forbidden):  # `ensure` would read it before anybody had approved
        restricted.intend("x", expect={"http": site.url}, approve=True, ensure=True)

    async def awaited():
        await (await agent.aio.restricted()).remember("x", check={"http": site.url})

    with pytest.raises(perdure.Forbidden):
        asyncio.run(awaited())
    assert site.requests == [] and agent.tell("The operator is as before").status == "stated"


@pytest.mark.parametrize("how", ["a new rule", "a link that moved"])
def test_a_file_that_is_unchanged_is_not_confirmed_once_it_is_forbidden(home, outside, policy, model, monkeypatch, how):
    monkeypatch.setattr(stamps, "is_settled", lambda *_: True)
    (guess := home / "guess").write_text(PRIVATE)
    model("remember", text="My guess", check={"file": "guess"})
    assert "not rechecked" not in str([model("recall", query="guess"), model("wake")])
    if how == "a new rule":
        policy('deny = [{ path = "guess" }]')
    else:
        guess.unlink()
        guess.symlink_to(outside / "private")
    assert "not rechecked" in str(model("recall", query="guess")) and "verified, not rechecked" in str(model("wake"))


def test_a_recall_gives_what_a_changed_file_has_now(home, agent, model):
    (home / "port").write_text("5432")
    agent.remember("The database listens on 5432", key="port", check=checks.File("port"))
    (home / "port").write_text("6000")
    assert "port is 6000" in (told := str(model("recall", query="database"))) and "not rechecked" not in told
