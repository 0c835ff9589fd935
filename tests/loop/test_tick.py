"""The tick: its order, its turns, and a kill at each of its stages."""

import json
import re
import subprocess
import sys

import pytest

from perdure import loop
from perdure.loop.tick import STAGES

import forks
from looping import ONE_FILE, pursue, write
from support import PERDURE, ROOT, run

NAMES = [stage.__name__ for stage in STAGES]
SENT_TWICE = 'goal = "Both are sent"\ndone = [{ file = "a", equals = "x" }, { file = "b", equals = "x" }]\n'

# The model notes each time that it is asked, and its commands append, so that any repeat shows.
ASKED = """
from perdure import loop

def reply(messages):
    turn = sum(one["role"] == "assistant" for one in messages)
    with open("../asked", "a") as file:
        print(turn, file=file)
    if turn == 2:
        return {"tool": "done"}
    name = "ab"[turn]
    return {"tool": "shell", "command": f"echo x >> {name}", "expect": [{"file": name, "equals": "x"}]}

print(loop.run(".", model=loop.Scripted(reply), no_sandbox=True).status)
"""


def test_one_list_of_stages_gives_the_trace_and_the_docs(home):
    assert " ".join(NAMES) == "load observe drives goals recall propose arbitrate execute verify update save narrate"
    assert [*pursue(home, ONE_FILE, write("a.txt", "1")).latest[0].trace] == NAMES
    documented = re.findall(r"^\| \d+ \| `(\w+)` \| (.*) \|$", (ROOT / "docs/tasks.md").read_text(), re.MULTILINE)
    assert documented == [(stage.__name__, stage.__doc__) for stage in STAGES]


def test_a_written_plan_goes_through_the_same_stages(home):
    (home / "task.toml").write_text(ONE_FILE + '[[step]]\nintent = "Write"\nrun = "echo 1 > a.txt"')
    assert [[*tick.trace] for tick in loop.run(home).latest] == [NAMES, NAMES]


@pytest.mark.slow
def test_32_processes_that_take_one_tick_each_end_at_tick_32(home, agent):
    (home / "task.toml").write_text(ONE_FILE)
    (home / "script.json").write_text(json.dumps([write(f"file-{n}", "x") for n in range(40)]))
    once = """
import os, sys, perdure
from perdure import loop
perdure.open("default").close()  # so that the store's driver is imported once
for _ in range(32):
    if not os.fork():
        os.write(1, b"%d " % loop.run(".", model="scripted:script.json", max_rounds=1).ticks)
        os._exit(0)
sys.exit(sum(os.wait()[1] for _ in range(32)))
"""
    ran = run([sys.executable, "-c", once], home)
    assert ran.code == 0 and max(map(int, ran.out.split())) == 32, ran.err
    ticks = [event.payload["tick"] for event in agent.log(limit=1000) if event.kind == "run.tick"]
    assert sorted(ticks) == [*range(1, 33)]
    assert {path.name for path in home.glob("file-*")} == {f"file-{n}" for n in range(32)}


@pytest.mark.parametrize("point", [*(f"tick.{name}:2" for name in NAMES), "intent.committed:2", "attempt.returned:2"])
@pytest.mark.slow(both_stores=True)
def test_a_kill_repeats_no_recorded_model_call_and_no_effect(home, agent, monkeypatch, capsys, point):
    (home / "task.toml").write_text(SENT_TWICE)
    assert run([sys.executable, "-c", ASKED], home, {"PERDURE_CRASH_AT": point}).code == -9
    monkeypatch.chdir(home)
    exec(ASKED, {})
    assert capsys.readouterr().out == "done\n"
    assert (home.parent / "asked").read_text().split() in (["0", "1"], ["0", "1", "2"])  # it may find the goal done
    assert (home / "a").read_text() == (home / "b").read_text() == "x\n"
    assert [action.status for action in agent.actions()] == ["verified", "verified"]


@pytest.mark.parametrize("stage", NAMES[NAMES.index("propose") :])
@pytest.mark.slow
def test_a_kill_repeats_no_round_of_a_program(home, stage):
    (home / "task.toml").write_text('done = [{ file = "rounds", equals = "1\\n2" }]')
    command = ["sh", "-c", "echo $PERDURE_ROUND >> rounds"]
    assert run([*PERDURE, "run", ".", "--", *command], home, {"PERDURE_CRASH_AT": f"tick.{stage}"}).code == -9
    assert loop.run(home, command=command).status == "done"
    assert (home / "rounds").read_text() == "1\n2\n"


def test_a_second_runner_of_a_task_is_refused(home, cli):
    (home / "task.toml").write_text(ONE_FILE)
    command = [
        *PERDURE,
        "run",
        ".",
        "--json",
        "--",
        "sh",
        "-c",
        "echo started; until test -e go; do sleep .05; done; echo 1 > a.txt",
    ]
    with forks.start(command, cwd=home, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as first:
        assert first.stderr.readline() == b"started\n"
        second = cli("run", ".", "--", "true")
        (home / "go").touch()
        assert json.loads(first.communicate()[0])["status"] == "done"
    assert second.code == 4 and "is being run by another process" in second.err
