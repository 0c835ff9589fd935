"""A fleet on real PostgreSQL and Temporal. Workers share no folder with each other or with the operator."""

import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from temporalio.service import RPCError

import perdure
import perdure.loop
from perdure.loop.schedule import Schedule
from perdure.service.fleet import activities, workflows
from perdure.service.fleet.temporal import spec_of
from perdure.store.tables import agents, checkpoints

import postgres
import temporal
from support import PERDURE, eventually, is_running, run

slow = pytest.mark.slow
WRITE = """
[[step]]
intent = "Write the draft"
run = "cat source.txt >> draft.txt"
expect = [{ file = "draft.txt", equals = "marmalade", fact = "draft" }]
"""
PUBLISH = """
[[step]]
intent = "Publish the draft"
run = "cat draft.txt >> published.txt"
expect = [{ file = "published.txt", equals = "marmalade" }]
"""
SOURCE = {"source.txt": "marmalade\n"}
COUNT = """
[[step]]
intent = "Count this run"
run = "echo run >> runs.txt"
expect = [{ command = "wc -l < runs.txt || echo 0", changes_by = 1 }]
"""


@pytest.fixture(scope="module")
def engine():
    if why := temporal.why_unavailable():
        pytest.skip(why)
    with temporal.Server() as started:
        yield started


@pytest.fixture
def fleet(home, server, engine):
    with temporal.Fleet(home, server.new_store(lease=3), engine) as made:
        yield made


@pytest.fixture
def ledger():
    with temporal.Ledger() as serving:
        yield serving


def opened(fleet, agent):
    return perdure.open(agent, store=fleet.url, embedder=None)


def fetched(fleet, agent, name):
    folder = fleet.folder / f"fetched-{time.monotonic_ns()}"
    assert fleet.cli("fleet", "fetch", folder, "--agent", agent).code == 0
    return (folder / name).read_text()


def dies(fleet, point):
    worker = fleet.start(env={"PERDURE_CRASH_AT": point})
    assert worker.wait(120) == -signal.SIGKILL, worker.log()
    return worker


def one_line(ran, code):
    assert (ran.code, ran.out, ran.err.count("\n")) == (code, "", 1), ran
    assert postgres.PASSWORD not in ran.err
    return ran.err


@pytest.mark.slow
def test_bad_input_gets_one_line_and_creates_nothing(cli, home):
    (home / "task.toml").write_text(WRITE)
    nowhere = f"127.0.0.1:{postgres.free_port()}"
    store = f"postgresql://bot:{postgres.PASSWORD}@{nowhere}/agents"
    elsewhere = {"TEMPORAL_ADDRESS": "", "TEMPORAL_CONFIG_FILE": str(home / "none.toml")}
    assert "needs a store in PostgreSQL" in one_line(cli("fleet", "submit", ".", "--temporal", nowhere), 2)
    assert "--temporal HOST:PORT" in one_line(cli("fleet", "status", "--store", store, env=elsewhere), 2)
    assert "HOST:PORT" in one_line(cli("fleet", "stop", "--store", store, "--temporal", store), 2)
    assert f"cannot reach Temporal at {nowhere}" in one_line(
        cli("fleet", "worker", "--store", store, "--temporal", nowhere), 5
    )
    assert "for the operator" in one_line(
        cli("fleet", "submit", ".", "--store", store, env={"PERDURE_ROLE": "agent"}), 4
    )
    without = "import sys; sys.modules['temporalio'] = None; from perdure.cli import main; main()"
    assert "`fleet` extra" in one_line(
        run([sys.executable, "-c", without, "fleet", "worker", "--store", store], home), 2
    )
    (home / ".gitignore").write_text("*.toml")
    assert "is ignored" in one_line(cli("fleet", "submit", ".", "--store", store, "--temporal", nowhere), 2)
    assert sorted(one.name for one in home.iterdir()) == [".gitignore", "task.toml"]


def test_a_schedule_means_in_temporal_what_it_means_here_or_is_refused():
    assert spec_of(Schedule(cron="0 9 1 JUL MON")).cron_expressions == ["0 9 1 7 *", "0 9 * 7 1"]
    assert spec_of(Schedule(cron="0 9 */15 7 5-7")).cron_expressions == ["0 9 1,16,31 7 0,5,6"]
    for unfit in (Schedule(every=0.5), Schedule(cron="0 9 L * *"), Schedule(cron="0 9 * * 1#2")):
        with pytest.raises(perdure.BadInput):
            spec_of(unfit)


@slow
def test_a_task_travels_runs_and_leaves_nothing_of_itself_in_temporal(fleet, engine):
    task = 'goal = "The gooseberry is out"\n[vars]\nword = "x"\nkey = { env = "SHOP_KEY" }\n' + WRITE + PUBLISH
    folder = fleet.write("scrivener", task + "approve = true", **SOURCE, **{".env": "TOKEN=quetzal"})
    worker = fleet.start()
    submitted = fleet.cli("fleet", "submit", folder, "--var", "word=persimmon", "--wait")
    assert (submitted.code, "Not sent: .env" in submitted.err) == (1, True), submitted
    assert "SHOP_KEY" in submitted.out  # the worker lacks it
    worker.terminate()
    assert worker.wait(60) == 0

    fleet.start(env={"SHOP_KEY": "tamarind-key"})
    waiting = fleet.reaches("scrivener", "waiting", "blocked")
    assert f"perdure approve {waiting.action.id[:9]}" in fleet.cli("fleet", "status").out
    assert fleet.cli("approve", waiting.action.id).code == 0
    fleet.reaches("scrivener", "idle", "done")
    assert fetched(fleet, "scrivener", "published.txt") == "marmalade\n"
    assert not (folder / "draft.txt").exists()
    told = fleet.cli("fleet", "status", "--json").json
    assert (told["tasks"][0]["status"], len(told["workers"])) == ("done", 2)

    events = [event for history in engine.histories(waiting.id) for event in history.events]
    assert sum(event.HasField("workflow_execution_signaled_event_attributes") for event in events) >= 2
    recorded = b"".join(event.SerializeToString() for event in events).decode(errors="replace")
    assert waiting.id in recorded
    for word in (
        "marmalade",
        "gooseberry",
        "persimmon",
        "scrivener",
        "draft",
        "SHOP_KEY",
        "tamarind",
        postgres.PASSWORD,
    ):
        assert word not in recorded

    with opened(fleet, "scrivener") as agent:  # on a host that has no copy, a fact cannot be read, and is not refuted
        agent.recheck()
        assert (agent.get("draft").value, agent.get("draft").status) == ("marmalade", "verified")
    assert "Namespace" in one_line(fleet.cli("fleet", "status", "--namespace", "nope"), 2)
    assert "another worker uses" in one_line(
        fleet.cli("fleet", "worker", "--folder", fleet.workers[1].host / "perdure-worker"), 4
    )


@slow
def test_a_takeover_restores_the_last_checkpoint_and_owns_up_to_what_it_lost(fleet):
    fleet.submit("bot", WRITE + PUBLISH, **SOURCE)
    dies(fleet, "verdict.committed:2")
    with opened(fleet, "bot") as agent:
        assert [one.status for one in agent.actions()] == ["verified", "verified"]
        fleet.start()
        waiting = fleet.reaches("bot", "waiting", "unknown")
        assert [one.status for one in agent.actions()] == ["verified", "unknown"]
        assert "no checkpoint held it" in waiting.action.error
        agent.prune_checkpoints(keep=0, older_than=0)
        agent.resolve(waiting.action.id, False)
    fleet.reaches("bot", "idle", "done")
    assert fetched(fleet, "bot", "published.txt") == "marmalade\n"


@slow
def test_a_worker_that_comes_back_to_its_own_folder_loses_nothing(fleet):
    fleet.submit("bot", WRITE + PUBLISH, **SOURCE)
    fleet.start(like=dies(fleet, "attempt.returned:2"))
    fleet.reaches("bot", "idle", "done")
    with opened(fleet, "bot") as agent:
        assert [(one.reason, one.attempts) for one in agent.actions()] == [(None, 1), ("recovered", 1)]


@slow
def test_an_attempt_whose_only_trace_went_with_its_folder_is_not_made_again(fleet, ledger):
    post = f'curl -fsS --noproxy "*" -X POST {ledger.url}/pay > receipt'
    fleet.submit("bot", f"[[step]]\nintent = 'Pay'\nrun = '{post}'\nexpect = [{{ file = 'receipt' }}]")
    worker = fleet.start("--folder", "other", like=dies(fleet, "attempt.returned"))  # so it knows that it has ended
    job = fleet.reaches("bot", "waiting", "unknown").id
    worker.terminate()
    assert worker.wait(60) == 0
    # The next look comes soon, however many pauses the takeover took.
    (fleet.folder / "perdure-workspaces").mkdir()
    host = activities.Host(store=fleet.store, name="test", turn=60, log=print)
    assert 5 <= activities.take(host, workflows.Order(job, 3, pauses=12), activities.Pulse(), lambda: False).wait < 200
    assert ledger.counts == {"pay": 1}


@slow
def test_a_goal_that_was_done_as_its_worker_died_keeps_the_files_it_was_judged_on(fleet):
    fleet.submit("bot", 'program = "echo 42 > answer"\ndone = [{ file = "answer", equals = 42 }]')
    dies(fleet, "tick.save")
    fleet.start()
    fleet.reaches("bot", "idle", "done")
    assert fetched(fleet, "bot", "answer") == "42\n"


@slow
def test_an_effect_in_an_ignored_file_is_made_again_only_if_it_is_repeatable(fleet):
    files = SOURCE | {".gitignore": "draft.txt"}
    worker = fleet.start("--keep", 0)  # so every turn starts from the checkpoint
    fleet.submit("once", WRITE + PUBLISH + "approve = true", **files)
    fleet.submit("again", WRITE + "repeatable = true" + PUBLISH + "approve = true", **files)
    for name in ("once", "again"):
        with opened(fleet, name) as agent:
            agent.approve(fleet.reaches(name, "waiting", "blocked").action.id)
    fleet.reaches("again", "idle", "done")
    assert fleet.reaches("once", "waiting", "unknown").action.intent == "Write the draft"
    with opened(fleet, "once") as agent:
        assert agent.get("draft").doubt
    fleet.until(lambda: not [*(worker.host / "perdure-worker" / "perdure-workspaces").iterdir()])


@slow
def test_a_paused_worker_that_wakes_after_a_takeover_commits_nothing(fleet, ledger):
    gate = fleet.folder / "gate"
    slowly = f'touch "{gate}.reached"; until test -e "{gate}"; do sleep 0.1; done; '
    fleet.submit("bot", ledger.step("first", "in_flight = 1", before=slowly) + ledger.step("second"))
    paused = fleet.start("--slots", 1)  # so that it has no request for a turn open, which would hold the takeover up
    fleet.until(gate.with_suffix(".reached").exists)
    paused.send_signal(signal.SIGSTOP)
    fleet.start()
    fleet.reaches("bot", "waiting", "unknown")
    gate.touch()  # the effect lands late, and a later look finds it
    fleet.reaches("bot", "idle", "done")
    with opened(fleet, "bot") as agent:
        before = agent.actions()
        paused.send_signal(signal.SIGCONT)
        fleet.until(lambda: "lost its lease" in paused.log())
        assert agent.actions() == before
        assert [one.reason for one in before] == ["late", None]
    assert ledger.counts == {"first": 1, "second": 1}
    assert paused.poll() is None


@slow
def test_missed_due_times_are_one_run_and_a_stopped_schedule_is_gone(fleet, engine):
    fleet.submit(
        "bot", 'every = "1s"\n' + COUNT + '[[step]]\nintent = "Fail"\nrun = "true"\nexpect = [{ file = "never" }]'
    )
    job = fleet.standings()["bot"].id

    async def schedule(client):
        return (await client.get_schedule_handle(job).describe()).info

    fleet.until(lambda: engine.ask(schedule).num_actions_skipped_overlap >= 2)
    assert engine.ask(schedule).num_actions == 1
    fleet.start()
    fleet.until(lambda: fleet.standings()["bot"].runs >= 3)  # each fails for good, and the next starts afresh
    assert fleet.cli("fleet", "stop").code == 0
    fleet.until(lambda: fleet.standings()["bot"].state == "stopped")
    assert fetched(fleet, "bot", "runs.txt").count("run") == fleet.standings()["bot"].runs
    with pytest.raises(Exception, match=r"not found|completed"):
        engine.ask(schedule)


@slow
def test_temporal_and_perdure_agree_on_when_a_cron_line_is_due(fleet, engine):
    lines = ["30 9 13 * FRI,7", "0 9 * * 1-7", "0 9 * * 5-7", "0 9 * * 1/2", "0 9 */2 * 1-7/3", "5/20 3 * jan-mar *"]
    for number, line in enumerate(lines):
        fleet.submit(f"bot{number}", f'cron = "{line}"\ntimezone = "Asia/Tokyo"\n' + COUNT)
        job = fleet.standings()[f"bot{number}"]
        described = engine.ask(lambda client, job=job: client.get_schedule_handle(job.id).describe())
        theirs = [one.timestamp() for one in described.info.next_action_times]
        ours = Schedule(cron=line, timezone="Asia/Tokyo")
        assert [ours.after(one) for one in theirs[:-1]] == theirs[1:] != [], line
        assert job.state == "idle"


@slow
def test_a_message_starts_a_run_and_a_second_submission_sends_only_the_edits(fleet):
    fleet.start()
    fleet.submit("bot", COUNT, **{"old.txt": "old", "runs.txt": ""})
    fleet.reaches("bot", "idle", "done")
    assert fleet.cli("send", "Once more", "--agent", "bot").code == 0
    assert fleet.reaches("bot", "idle", "done").runs == 2
    (fleet.folder / "tasks" / "bot" / "old.txt").unlink()
    fleet.submit("bot", COUNT + WRITE + "approve = true", **SOURCE)
    fleet.reaches("bot", "waiting", "blocked")
    assert fetched(fleet, "bot", "runs.txt") == "run\n" * 3
    with pytest.raises(FileNotFoundError):
        fetched(fleet, "bot", "old.txt")
    other = fleet.write("other", COUNT)
    assert "already has the task bot" in one_line(fleet.cli("fleet", "submit", other, "--agent", "bot"), 2)
    fleet.submit("bot", COUNT, fresh=True)
    assert fleet.reaches("bot", "idle", "done").runs == 4


@slow
def test_a_long_run_continues_as_new(fleet, engine):
    steps = workflows.TURNS_IN_A_HISTORY + 2
    fleet.submit("bot", '[[step]]\nintent = "Look"\nexpect = [{ file = "task.toml" }]\n' * steps)
    fleet.start("--turn", 0)
    histories = engine.histories(fleet.reaches("bot", "idle", "done").id)
    assert len(histories) == 2
    assert histories[0].events[-1].HasField("workflow_execution_continued_as_new_event_attributes")


@slow
def test_an_agent_goes_from_a_laptop_to_a_fleet_and_back_and_repeats_nothing(fleet, ledger, tmp_path):
    def step(name, more=""):
        post = f'curl -fsS --noproxy "*" -X POST {ledger.url}/{name}; echo {name} >> log'
        check = f'{{ file = "log", contains = "{name}", fact = "log" }}'
        return f"[[step]]\nintent = 'Post {name}'\nrun = '{post}'\nexpect = [{check}]\n{more}\n"

    def at(folder, store):
        return lambda *words: run([*PERDURE, *words], folder, fleet.env | {"PERDURE_STORE": store})

    def reviewed(cli, *words):
        return cli(*words, "--confirm", cli(*words, "--json").json["confirmation"])

    (task := tmp_path / "laptop" / "errand").mkdir(parents=True)
    steps = step("one") + step("two", "approve = true") + step("three", "approve = true")
    (task / "task.toml").write_text('agent = "bot"\ndone = [{ file = "log", equals = "one\\ntwo\\nthree" }]\n' + steps)
    laptop, office = at(task.parent, str(task.parent / ".perdure")), at(fleet.folder, fleet.url)
    out, back = tmp_path / "out.envelope", tmp_path / "back.envelope"
    assert laptop("run", "errand").code == 4
    assert reviewed(laptop, "handoff", "send", out, "--to", fleet.url).code == 0

    arrival = office("handoff", "receive", out, "--json").json
    assert "unfinished run of" in one_line(office("fleet", "submit", task), 2)  # not the folder that it came to
    assert office("restore", arrival["checkpoint"]).code == 0
    fleet.start()
    assert office("fleet", "submit", "errand", "--wait").code == 4
    with opened(fleet, "bot") as agent:
        agent.approve(fleet.standings()["bot"].action.id)
    fleet.until(lambda: (action := fleet.standings()["bot"].action) is not None and action.intent == "Post three")
    assert "perdure fleet withdraw" in one_line(office("handoff", "return", back), 2)
    assert office("fleet", "withdraw", "errand", "--json").json["written"] == ["log"]
    assert fleet.standings() == {} and ledger.counts == {"one": 1, "two": 1}
    assert reviewed(office, "handoff", "return", back).code == 0
    assert "left this store" in one_line(office("fleet", "submit", "errand"), 4)

    with perdure.open("bot", store=task.parent / ".perdure", embedder=None) as agent:
        agent.restore(agent.handoff.receive(back).checkpoint)
        assert laptop("run", "errand").code == 4
        agent.approve(agent.actions("blocked")[0].id)
        assert laptop("run", "errand").code == 0
        assert [goal.status for goal in agent.goals()] == ["done"]
    assert (task / "log").read_text() == "one\ntwo\nthree\n" and ledger.counts == {"one": 1, "two": 1, "three": 1}


@slow
def test_a_run_moves_into_the_fleet_and_out_with_its_facts_keys_and_counters(fleet):
    task = WRITE + 'key = "draft"' + COUNT + "approve = true" + PUBLISH
    folder = fleet.write("bot", task, **SOURCE)
    with opened(fleet, "bot") as agent:
        assert perdure.loop.run(folder, store=fleet.url).status == "blocked"
        fleet.submit("bot", task)
        worker = fleet.start(env={"PERDURE_CRASH_AT": "step.ended:2"})
        agent.approve(fleet.reaches("bot", "waiting", "blocked").action.id)
        assert worker.wait(60) == -signal.SIGKILL  # so the line that it counted is in no checkpoint
        (folder / "mine.txt").write_text("edited meanwhile")
        assert "is bot, not x" in one_line(fleet.cli("fleet", "withdraw", fleet.write("x", COUNT), "--agent", "bot"), 2)
        assert "Its run is unfinished" in fleet.cli("fleet", "withdraw", folder).out
        assert [one.status for one in agent.actions()] == ["verified", "unknown"]
        assert perdure.loop.run(folder, store=fleet.url).status == "unknown"
        agent.resolve(agent.actions("unknown")[0].id, False)
        (folder / "draft.txt").write_text("jam")
        assert [(one.key, one.value) for one in agent.recheck() if one.status == "verified"] == [("draft", "jam")]
    assert (folder / "mine.txt").exists() and not (folder / "runs.txt").exists()


@slow
def test_a_fleets_checkpoints_list_nothing_of_other_agents(fleet):
    with opened(fleet, "other") as other, opened(fleet, "bot") as agent:
        _, own = (one.act("Ask", "true", expect=[], approve=True) for one in (other, agent))
        fleet.submit("bot", WRITE, **SOURCE)
        fleet.start()
        fleet.reaches("bot", "idle", "done")
        rows = [*checkpoints.TABLE.in_space(fleet.store, agent._ctx.space)]
    assert [row.state["keys_without_effect"] for row in rows] == [[own.id]] * 2


@slow
def test_a_withdrawal_waits_for_the_tick_and_leaves_no_schedule_behind(fleet, engine):
    gate = fleet.folder / "gate"
    wait = f'touch "{gate}.reached"; until test -e "{gate}"; do sleep 0.1; done'
    held = COUNT.replace('"echo run >> runs.txt"', f"'{wait}; echo run >> runs.txt'")
    fleet.submit("bot", 'every = "1s"\n' + held + WRITE, **SOURCE)
    job, folder = fleet.standings()["bot"].id, fleet.folder / "tasks" / "bot"
    fleet.start()
    fleet.until(gate.with_suffix(".reached").exists)
    with ThreadPoolExecutor() as pool:
        withdrawal = pool.submit(fleet.cli, "fleet", "withdraw", folder, "--json")
        try:
            fleet.until(lambda: fleet.standings()["bot"].state == "stopping")
        finally:
            gate.touch()
    assert withdrawal.result().json["written"] == ["runs.txt"]

    async def is_gone(client):
        with suppress(RPCError):
            return not await client.get_schedule_handle(job).describe()
        return True

    fleet.until(lambda: engine.ask(is_gone))
    assert perdure.loop.run(folder, store=fleet.url).status == "done" and (folder / "runs.txt").read_text() == "run\n"


@slow
def test_a_worker_stops_a_task_whose_agent_is_fenced_and_says_so(fleet):
    fleet.submit("bot", 'every = "1s"\n' + COUNT)
    with opened(fleet, "bot") as agent, agent._ctx.store.transaction():
        agents.set_fence(agent._ctx.store, agent._ctx.agent, "h" + "0" * 20)  # `handoff` itself would refuse
    worker = fleet.start()
    assert "left this store" in fleet.reaches("bot", "stopped", "error").problem
    assert "left this store" in fleet.cli("fleet", "status").out
    assert worker.log().count("bot: stopped: the agent bot left this store") == 1


@slow
def test_a_scripted_model_goes_on_though_its_workspace_is_restored_at_every_tick(fleet):
    tools = """
from pathlib import Path
from perdure.loop import tool

@tool(expect=lambda: [{"file": "loud.txt", "equals": "HI"}])
def shout():
    "Copy hello.txt in capitals."
    here = Path(__file__).parent
    (here / "loud.txt").write_text((here / "hello.txt").read_text().upper())
"""
    script = json.dumps([{"tool": "write", "path": "hello.txt", "content": "hi"}, {"tool": "shout"}, {"tool": "done"}])
    task = 'model = "scripted:script.json"\nfunctions = "tools.py"\ndone = [{ file = "loud.txt", equals = "HI" }]'
    fleet.submit("bot", task, **{"script.json": script, "tools.py": tools})
    fleet.start("--turn", 0, "--keep", 0)
    with opened(fleet, "bot") as agent:
        agent.approve(fleet.reaches("bot", "waiting", "blocked").action.id)  # the function has no undo
        fleet.reaches("bot", "idle", "done")
        assert [one.status for one in agent.actions()] == ["verified", "verified"]


def notifying(fleet):
    """The line for a task, and a function that lists what it was told. It fails while the file `deaf` exists."""
    heard = fleet.folder / "heard"
    heard.touch()
    command = f"test ! -e '{fleet.folder}/deaf' && test -e task.toml && cat >> '{heard}'"
    return f"notify = {json.dumps(command)}\n", lambda: [*map(json.loads, heard.read_text().split("\n")[:-1])]


@slow
def test_each_need_and_failure_is_told_once_whichever_worker_has_the_task(fleet):
    notify, heard = notifying(fleet)
    (fleet.folder / "deaf").touch()
    fleet.submit(
        "bot", notify + WRITE + 'approve = true\n[[step]]\nintent = "Fail"\nexpect = [{ file = "no" }]', **SOURCE
    )
    first = fleet.start()
    waiting = fleet.reaches("bot", "waiting", "blocked")
    fleet.until(lambda: "notify failed" in first.log())
    first.terminate()
    assert first.wait(60) == 0
    (fleet.folder / "deaf").unlink()
    fleet.start()
    assert f"perdure approve {waiting.action.id[:9]} --agent bot" in fleet.until(heard)[0]["message"]
    assert fleet.cli("approve", waiting.action.id).code == 0
    fleet.until(lambda: heard()[1:])
    assert "file no" in heard()[1]["message"] and "perdure fleet status --agent bot" in heard()[1]["message"]
    with opened(fleet, "bot") as agent:  # a need that no turn made
        agent.remember("The shop has moved", source="external")
    fleet.until(lambda: heard()[2:])
    assert [one["kind"] for one in heard()] == ["approval", "failed", "memory"]


@slow
def test_a_resting_tasks_facts_are_rechecked_in_its_workspace_until_it_is_stopped(fleet, engine, ledger):
    fleet.submit(
        "bot", WRITE + ledger.step("sales").replace("at_least = 1", 'at_least = 1, fact = "sales"'), recheck=1, **SOURCE
    )
    first = fleet.start()
    job = fleet.reaches("bot", "idle", "done")
    first.terminate()
    assert first.wait(60) == 0
    with opened(fleet, "bot") as agent:
        ledger.counts["sales"], checked = 7, agent.get("draft").checked_at
        fleet.start()
        fleet.until(lambda: str(agent.get("sales").value) == "7" and agent.get("draft").checked_at > checked)
        assert (agent.get("draft").status, fleet.standings()["bot"].runs) == ("verified", 1)
    assert fleet.cli("fleet", "stop").code == 0
    fleet.until(
        lambda: engine.ask(lambda client: client.get_workflow_handle(job.id).describe()).status.name == "COMPLETED"
    )


@slow
def test_a_hung_turn_is_ended_with_its_commands_and_told_of_while_another_task_finishes_its_tick(fleet, ledger):
    notify, heard = notifying(fleet)
    gate, pids = fleet.folder / "gate", fleet.folder / "pids"
    fleet.submit("calm", ledger.step("calm", after=f'; until test -e "{gate}"; do sleep 0.1; done'))
    worker = fleet.start()
    fleet.until(lambda: ledger.counts["calm"])
    hang = f"""[[step]]
intent = "Hang"
run = 'echo $$ >> "{pids}"; test -e "{gate}2" || sleep 600; touch done'
expect = [{{ file = "done" }}]
repeatable = true
"""
    fleet.submit("bot", f'hung_after = "4s"\n{notify}{hang}')
    fleet.until(lambda: "bot: hung: no tick and no output" in worker.log())
    gate.touch()
    told = fleet.until(heard)[0]
    assert told["kind"] == "failing" and "no tick and no output" in told["message"]
    gate.with_name("gate2").touch()
    fleet.reaches("bot", "idle", "done")
    assert fleet.standings()["calm"].status == "done" and ledger.counts["calm"] == 1
    assert worker.poll() is None and not any(is_running(int(pid)) for pid in pids.read_text().split())


@slow
def test_a_worker_that_starts_while_the_store_is_down_waits_unless_it_is_turned_away(home, engine):
    with postgres.Server(durable=False) as own, temporal.Fleet(home, own.new_store(lease=3), engine) as fleet:
        fleet.submit("bot", WRITE, **SOURCE)
        stranger = fleet.url.replace("perdure", "stranger", 1)
        assert "authentication failed" in one_line(fleet.cli("fleet", "worker", "--store", stranger), 5)
        assert "sslmode" in one_line(fleet.cli("fleet", "worker", "--store", f"{fleet.url}&sslmode=on"), 5)
        own.stop()
        worker = fleet.start()
        eventually(lambda: "Waiting for the store" in worker.log() or worker.poll(), 120)
        own.start()
        fleet.ready(worker)
        fleet.reaches("bot", "idle", "done")
