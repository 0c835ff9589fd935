"""A program that leaves one of everything in a store. It is also a program that every later release must run."""

import sys
from pathlib import Path

import perdure
from perdure import checks, loop

from released import ERASED, embed
from support import run

TASK = """
agent = "keeper"
goal = "Both lines are written"
done = [{ file = "lines", equals = "one\\ntwo" }]

[[step]]
intent = "Write the first line"
run = "echo one >> lines"
expect = [{ file = "lines", contains = "one" }]

[[step]]
intent = "Write the second line"
run = "echo two >> lines"
expect = [{ file = "lines", contains = "two" }]
approve = true
"""
PUBLISHED = checks.File("VERSION", equals=2, fact="site.version")


def _actions(agent):
    agent.act("Publish 1", "echo 1 > VERSION", expect=[checks.File("VERSION", equals=1, fact="site.version")])
    agent.act("Publish 2", "echo 2 > VERSION; echo published", key="publish-2", expect=[PUBLISHED])
    agent.act("Do nothing", lambda: "success", expect=[checks.File("never")])
    agent.act("Pay", lambda: {"id": 7}, key="pay", expect=[checks.File("receipt")], at_most_once=True)
    agent.scoped("alice").act("Mail her", lambda: None, key="mail", expect=[])


def _memories(agent):
    agent.tell("Never deploy on a Friday", key="rule")
    agent.remember("Der Kunde mag 绿茶", kind="preference", meta={"from": ["a", 1]}, occurred="2026-01-02T03:04:05Z")
    rumour = agent.remember("The shop has moved", confidence=0.5)
    agent.remember("So the address is new", because=[rumour.id])
    agent.retract(rumour.id)
    agent.remember("A page says that all is well", source="external")
    agent.forget(agent.remember(f"The pet is a {ERASED}").id)
    agent.scoped("alice").remember("She takes tea at four", key="habit", value={"hour": 4})
    agent.scoped("alice").conversation("chat").extend([{"role": "user", "content": "Hello"}])
    agent.scoped("bob").remember(f"He has a {ERASED} too")
    agent.forget(scope="bob")
    agent.reindex()


def _continuity(agent):
    agent.set_identity("# Keeper\n\nI keep the site.")
    agent.state["cursor"] = {"page": 1}
    agent.state["cursor"] = {"page": 2}
    agent.goal("Version 3 is out", done=[checks.Command("grep -qx 3 VERSION", pins=["task.toml"])])
    agent.send("The freeze is over")
    agent.sleep("Version 2 is out", next=["Publish 3"])
    agent.transcript.append({"role": "user", "content": "Publish 2"})
    agent.save("evening")


def write(project: Path, store):
    (project / "task.toml").write_text(TASK)
    with perdure.open("keeper", store=store, workspace=project, embedder=embed) as agent:
        _actions(agent)
        _memories(agent)
        assert loop.run(project, store=store).status == "blocked"
        _continuity(agent)
        agent.export(project.parent / "keeper.bundle")
    send = ["do", "Send", "--key", "send", "--expect", "file sent equals=once", "--", "sh", "-c", "echo once >> sent"]
    where = ["--agent", "sender", "--store", store, "--workspace", project]
    killed = run(
        [sys.executable, "-m", "perdure", send[0], *where, *send[1:]], project, {"PERDURE_CRASH_AT": "attempt.returned"}
    )
    assert killed.code == -9, killed.err
