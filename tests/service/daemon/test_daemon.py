"""The daemon, as real processes on a real store."""

import json
import os
import signal
import socket
import sys
import time
from contextlib import closing

import httpx2
import pytest

import perdure
from perdure import checks
from perdure.errors import Unbound
from perdure.service.daemon import protocol
from perdure.service.web import tokens
from perdure.store import location

from daemons import APPEND, Daemons, kill, lines_of, write_task
from support import eventually, is_running, pid_in, store_bytes

slow = pytest.mark.slow
GATED = """
[[step]]
intent = "Wait for the gate"
run = "echo $$ > pid; until [ -e gate ]; do sleep 0.02; done; echo x >> first"
expect = [{ file = "first" }]
"""
POKE = """
import pathlib, subprocess
from perdure import loop

@loop.tool(read_only=True)
def poke() -> None:
    "Start a process."
    print("poking")
    pathlib.Path("pid").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
"""


@pytest.fixture
def daemon(home, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home.parent / "state"))
    with closing(Daemons(home)) as daemons:
        yield daemons


def opened(home, name):
    return perdure.open(name, store=home / ".perdure", workspace=home, embedder=None)


@pytest.mark.slow(both_stores=True)
def test_tasks_run_on_their_schedules_and_a_broken_one_stops_no_other(home, daemon, cli):
    write_task(home, "often", "every = 0.2\n" + APPEND.replace("echo x", "echo hello; echo x"))
    write_task(home, "once", APPEND)
    write_task(home, "yearly", 'cron = "@yearly"\ntimezone = "Asia/Tokyo"\n' + APPEND)
    write_task(home, "broken", 'cron = "61 * * * *"\n' + APPEND)
    daemon.serve("often", "once", "yearly", "broken", "missing")
    daemon.until("often", runs=3)
    daemon.until("once", "idle", "done")

    listed = {task["name"]: task for task in cli("ps", "--json").json}
    assert listed["yearly"]["next_run"][4:19] == "-12-31T15:00:00"
    assert "bad minute" in listed["broken"]["problem"] and listed["missing"]["state"] == "broken"
    assert lines_of(home / "once/out") == ["x"] and not (home / "yearly/out").exists()
    assert "| hello" in daemon.log("often")

    write_task(home, "broken", APPEND)
    daemon.until("broken", "idle", "done")
    second = cli("serve", "--no-http")
    assert second.code == 4 and f"pid {daemon.process.pid}" in second.err
    assert cli("stop", "--json").json == {"stopped": True, "pid": daemon.process.pid}
    assert daemon.processes() == {} and daemon.process.wait() == 0


@pytest.mark.slow(both_stores=True)
def test_a_run_that_waits_for_a_person_tells_them_once_and_goes_on_after_the_decision(home, daemon):
    step = APPEND.replace("Append", "Pay $(touch pwned)") + "approve = true\n"
    notify = """notify = 'cat >> ../told; echo "$PERDURE_NOTICE_KIND" >> ../kinds'\n"""
    for name in ("allowed", "denied"):
        write_task(home, name, notify + step)
    daemon.serve("allowed", "denied")
    eventually(lambda: len(lines_of(home / "kinds")) == 2)
    notices = {one["agent"]: one for one in map(json.loads, lines_of(home / "told"))}
    assert "echo x >> out" in notices["allowed"]["message"] and not [*home.rglob("pwned")]
    daemon.until("allowed", "waiting")
    daemon.until("denied", "waiting")

    with opened(home, "allowed") as allowed, opened(home, "denied") as denied:
        allowed.approve(notices["allowed"]["subject"])
        denied.deny(notices["denied"]["subject"])
    assert daemon.until("allowed", "idle", "done")["runs"] == 1
    assert "denied" in daemon.until("denied", "idle", "blocked")["last"]["reason"]
    daemon.stop()
    assert lines_of(home / "kinds") == ["approval", "approval", "failed"]
    assert lines_of(home / "allowed/out") == ["x"] and not (home / "denied/out").exists()


@pytest.mark.slow(both_stores=True)
def test_no_process_outlives_a_killed_daemon_and_the_next_goes_on(home, daemon):
    server = (
        '[[step]]\nintent = "Serve"\nrun = "setsid sleep 600 & echo $! > server"\nexpect = [{ process = "server" }]\n'
    )
    write_task(home, "job", server + GATED)
    daemon.serve("job")
    pid_in(home / "job/pid")
    assert is_running(pid_in(home / "job/server"))
    daemon.process.kill()
    eventually(lambda: not daemon.processes())

    (home / "job/gate").touch()
    daemon.serve("job")
    assert daemon.until("job", "idle", "done")["runs"] == 1
    assert lines_of(home / "job/first") == ["x"]


@pytest.mark.slow(both_stores=True)
def test_only_the_operator_and_bound_workers_are_heard(home, daemon):
    stop = f"env -u PERDURE_ROLE setsid -w {sys.executable} -m perdure stop --json > answer"
    write_task(home, "sly", f"[[step]]\nintent = 'Stop the daemon'\nrun = '{stop}; true'\n")
    daemon.serve("sly")
    daemon.until("sly", "idle", "done")
    assert json.loads((home / "sly/answer").read_text())["error"]["code"] == "unbound"
    for nonce in ("0" * 64, None, ["x"]):
        with pytest.raises(Unbound):
            daemon.ask("bind", nonce=nonce, agent="sly")
    with pytest.raises(perdure.BadInput, match="needs an `op`"):
        daemon.ask("ended", ending={"status": "done"})
    for malformed in (b"{\n", b"[]\n", b"\xff\n", b"[" * 100_000 + b"\n"):
        with protocol.connect(daemon.files.socket, 20) as link, link.makefile("rb") as replies:
            link.sendall(malformed)
            assert json.loads(replies.readline())["error"]["code"] == "bad_input"
    assert daemon.task("sly")["runs"] == 1


@slow
def test_a_message_starts_one_run_but_not_the_agents_own_or_where_the_task_declines(home, daemon):
    echo = f"[[step]]\nintent = 'Note to self'\nrun = '{sys.executable} -m perdure send hello'\n"
    write_task(home, "eager", 'cron = "@yearly"\n' + APPEND + echo)
    write_task(home, "deaf", 'cron = "@yearly"\non_message = false\n' + APPEND)
    daemon.serve("eager", "deaf")
    for runs in (1, 2):
        for name in ("deaf", "eager"):
            with opened(home, name) as agent:
                agent.send("Go")
        daemon.until("eager", "idle", "done", runs)
    daemon.stop()
    write_task(home, "witness", 'cron = "@yearly"\n' + APPEND)
    daemon.serve("eager", "deaf", "witness")
    with opened(home, "witness") as agent:
        agent.send("Go")
    daemon.until("witness", "idle", "done")  # the look that found its message has been through the others' too
    assert [(one["state"], one["runs"]) for one in map(daemon.task, ("eager", "deaf"))] == [("idle", 2), ("idle", 0)]
    assert len(lines_of(home / "eager/out")) == 2 and not (home / "deaf/out").exists()


@slow
def test_a_message_answers_a_models_question(home, daemon):
    script = [{"tool": "ask", "question": "Which colour?"}, {"tool": "write", "path": "colour", "content": "red"}]
    write_task(home, "painter", 'on_message = false\nmodel = "scripted:script.json"\ndone = [{ file = "colour" }]\n')
    (home / "painter/script.json").write_text(json.dumps([*script, {"tool": "done"}]))
    daemon.serve("painter")
    daemon.until("painter", "waiting")
    with opened(home, "painter") as agent:
        agent.send("Red")
    assert daemon.until("painter", "idle", "done")["runs"] == 1
    assert "simulated" in daemon.log("painter")


@slow
def test_what_a_function_tool_prints_is_logged_and_what_it_starts_ends_with_its_worker(home, daemon):
    write_task(home, "job", 'model = "scripted:script.json"\nfunctions = "tools.py"\ndone = [{ file = "pid" }]\n')
    (home / "job/script.json").write_text(json.dumps([{"tool": "poke"}, {"tool": "done"}]))
    (home / "job/tools.py").write_text(POKE)
    daemon.serve("job")
    daemon.until("job", "idle", "done")
    assert "| poking" in daemon.log("job")
    eventually(lambda: not is_running(pid_in(home / "job/pid")))


@slow
def test_after_a_failed_run_the_next_starts_afresh_and_a_webhook_is_retried_until_it_hears(home, daemon, site):
    heard = []

    def post(request):
        heard.append((json.loads(request.rfile.read(int(request.headers["Content-Length"]))), request.headers))
        request.send_response(503 if len(heard) == 1 else 204)
        request.end_headers()

    site.RequestHandlerClass.do_POST = post
    notify = 'notify = { url = { env = "HOOK" }, token = { env = "HOOK_KEY" } }\n'
    watch = '[[step]]\nintent = "Find <!channel>"\nexpect = [{ file = "mended" }]\n'
    write_task(home, "flaky", "every = 0.3\n" + notify + APPEND + watch)
    daemon.serve("flaky", env={"HOOK": site.url + "/hook", "HOOK_KEY": "sesame"})
    eventually(lambda: len(lines_of(home / "flaky/out")) >= 3 and len(heard) == 2)
    (home / "flaky/mended").touch()
    daemon.until("flaky", last="done")
    daemon.stop()
    (refused, _), (notice, headers) = heard
    assert (notice["kind"], notice["id"], headers["Authorization"]) == ("failed", refused["id"], "Bearer sesame")
    assert "<!channel>" in notice["message"] and "<" not in notice["text"]
    assert "HTTP 503" in daemon.log()


@slow
def test_missed_runs_collapse_and_a_restart_repeats_nothing(home, daemon):
    write_task(home, "hourly", 'every = "1h"\n' + APPEND)
    write_task(home, "once", APPEND)
    write_task(home, "held", "every = 0.1\n" + APPEND)
    write_task(home, "late", "every = 0.2\n" + APPEND)
    names = ("hourly", "once", "held", "late")
    daemon.serve(*names)
    for name in names:
        daemon.until(name, last="done")
    daemon.ask("stop", task="held")
    daemon.ask("stop", task="late")
    before = {name: daemon.task(name)["runs"] for name in names}
    daemon.stop()

    write_task(home, "late", "every = 0.2\n" + GATED)
    time.sleep(1)
    daemon.serve(*names)
    daemon.ask("start", task="late", fresh=True)
    pid_in(home / "late/pid")
    assert {name: daemon.task(name)["runs"] for name in names} == before | {"late": before["late"] + 1}
    assert daemon.task("held")["state"] == "stopped"
    assert int(daemon.log("late").rpartition("stands for ")[2].split()[0]) >= 5


@slow
def test_a_stop_lets_the_tick_end_and_is_forced_after_the_grace(home, daemon, cli):
    for name in ("willing", "stubborn"):
        write_task(home, name, GATED + APPEND)
    daemon.serve("willing", "stubborn", "--grace", "4")
    pids = [pid_in(home / name / "pid") for name in ("willing", "stubborn")]
    assert cli("stop", "stubborn", "--json").json["last"]["reason"].startswith("by force")
    eventually(lambda: not is_running(pids[1]))

    daemon.process.terminate()
    daemon.until("willing", "stopping")
    (home / "willing/gate").touch()
    assert daemon.process.wait(30) == 0 and daemon.processes() == {}
    assert lines_of(home / "willing/first") == ["x"] and not (home / "willing/out").exists()

    (home / "stubborn/gate").touch()
    daemon.serve("willing", "stubborn")
    assert cli("start", "stubborn/task.toml").code == 0
    for name in ("willing", "stubborn"):
        assert daemon.until(name, "idle", "done")["runs"] == 1
        assert lines_of(home / name / "first") == lines_of(home / name / "out") == ["x"]


@slow
@pytest.mark.parametrize("trouble", ["frozen", "silent", "killed", "nursery killed"])
def test_a_worker_that_hangs_or_dies_is_replaced(home, daemon, trouble):
    write_task(home, "job", f"hung_after = {2 if trouble in ('frozen', 'silent') else 600}\n" + GATED)
    daemon.serve("job")
    command, worker = pid_in(home / "job/pid"), daemon.task("job")["pid"]
    if trouble == "frozen":
        os.kill(worker, signal.SIGSTOP)
    elif trouble != "silent":
        kill(worker if trouble == "killed" else next(p for p, n in daemon.processes().items() if "nursery" in n))
    ended = daemon.until("job", last="crashed" if "killed" in trouble else "hung")["last"]
    assert {"frozen": "no heartbeat", "silent": "no tick"}.get(trouble, "signal 9") in ended["reason"]
    eventually(lambda: not is_running(worker) and not is_running(command))
    (home / "job/gate").touch()
    task = daemon.until("job", "idle", "done")
    assert task["restarts"] >= 1 and task["runs"] == 1 and lines_of(home / "job/first") == ["x"]


@slow
def test_errors_are_retried_with_backoff_and_told_and_workers_are_limited(home, daemon):
    write_task(home, "erring", '[vars]\ntag = { command = "cat tag" }\n' + APPEND)
    for name in ("a", "b"):
        write_task(home, name, GATED)
    daemon.serve("erring", "a", "b", "--workers", "1", "--notify", "cat >> told")
    daemon.until("a", "running")
    assert daemon.task("b")["state"] == "queued"
    for name in ("a", "b"):
        (home / name / "gate").touch()
    assert json.loads(eventually(lambda: lines_of(home / "told"), 60)[0])["kind"] == "failing"
    assert daemon.until("erring", "backoff", "error")["next_run"]
    (home / "erring/tag").write_text("7")
    daemon.until("erring", "idle", "done")


@slow
def test_upkeep_settles_extracts_and_rechecks_for_agents_that_have_no_task(home, daemon):
    (home / "version").write_text("1")
    with opened(home, "idle") as agent:
        alice = agent.scoped("alice")
        alice.remember("The version is 1", key="version", check=checks.File("version", equals="1"))
        goal = agent.goal("It is shipped", done=[checks.File("shipped")])
        late = agent.intend("Ship", expect=[checks.File("shipped")], deadline=1)
        agent.intend("Email", expect=[], deadline=1)
        agent.state["decision"] = "Ship on Mondays"
        agent.save(memory="defer")
        (home / "version").write_text("2")
        (home / "shipped").touch()
        daemon.serve("--recheck", "1", "--notify", "cat >> told")

        def journalled(kind, subject):
            return any((event.kind, event.subject) == (kind, subject) for event in agent.log())

        eventually(lambda: alice.get("version").value == "2")
        eventually(lambda: journalled("action.verified", late.id) and journalled("goal.done", goal.id))
        eventually(lambda: {json.loads(line)["kind"] for line in lines_of(home / "told")} == {"unknown", "memory"})
    daemon.stop()
    daemon.serve("--notify", "cat >> told")
    with opened(home, "idle") as agent:  # notices go out in order, and this one arises after the daemon's first look
        witness = agent.intend("Call", expect=[], deadline=0.1)
    eventually(lambda: witness.id in (home / "told").read_text())
    assert len(lines_of(home / "told")) == 3


@slow
def test_logs_mask_credentials_and_keep_nothing_in_the_store(home, daemon, cli):
    step = '[[step]]\nintent = "Greet"\nrun = \'echo "$key"; printf "\\033[2Jplain\\n"\'\n'
    write_task(home, "job", '[vars]\nkey = { env = "PAY_KEY" }\n' + step)
    daemon.serve("job", env={"PAY_KEY": "opensesame42"})
    daemon.until("job", "idle", "done")
    daemon.stop()
    printed = cli("logs", "job").out
    assert "plain" in printed and "opensesame42" not in printed and "\033" not in printed
    assert b"Served by the daemon" not in store_bytes(home / ".perdure")
    assert (
        "did you mean `job`" in cli("logs", "jobb").err and len(cli("logs", "job", "--limit", "2", "--json").json) == 2
    )


@slow
def test_the_store_may_be_deeper_than_a_sockets_address_allows(home, daemon):
    daemon.store = home / ("d" * 150) / ".perdure"
    write_task(home, "job", APPEND)
    daemon.serve("job")
    daemon.until("job", "idle", "done")


@slow
def test_a_postgresql_store_is_served_alike(home, daemon, server, cli):
    daemon.store = server.new_store()
    write_task(home, "job", APPEND + "approve = true\n")
    daemon.serve("job", "--notify", "cat >> told")
    subject = json.loads(eventually(lambda: lines_of(home / "told"), 60)[0])["subject"]
    assert cli("serve", "--no-http", "--store", daemon.store).code == 4
    daemon.process.kill()
    daemon.serve("job")
    with perdure.open("job", store=daemon.store, workspace=home, embedder=None) as agent:
        agent.approve(subject)
        daemon.until("job", "idle", "done")
        agent.send("Again")
    daemon.until("job", "waiting", runs=2)
    assert cli("stop", "--store", daemon.store).code == 0 and daemon.processes() == {}
    assert lines_of(home / "job/out") == ["x"]


@slow
def test_the_api_steers_the_daemon_and_systemd_hears_when_it_is_ready(home, daemon):
    write_task(home, "job", 'cron = "@yearly"\n' + APPEND)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("\0" + (name := os.urandom(8).hex()))
        systemd.settimeout(30)
        ready = daemon.serve("job", http=True, env={"NOTIFY_SOCKET": "@" + name})
        assert systemd.recv(100) == b"READY=1"
    with closing(location.find(daemon.store).open()) as store:
        headers = {"Authorization": f"Bearer {tokens.create(store, None).secret}"}
    with httpx2.Client(base_url=ready["url"], trust_env=False, timeout=30) as api:
        assert api.post("/api/tasks/job/start").status_code == 401
        assert api.post("/api/tasks/job/start", headers=headers).is_success
        daemon.until("job", "idle", "done")
        assert "Verified: Append" in api.get("/api/tasks/job/logs", headers=headers).text
        assert api.post("/api/tasks/job/stop", headers=headers).json()["state"] == "stopped"
    daemon.stop()


@slow
def test_bad_input_gets_one_line_and_runs_nothing(home, daemon, cli):
    write_task(home, "job", APPEND)
    write_task(home, "bad", 'every = "soon"\n' + APPEND)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, said in [
            (["serve", "job", "--port", taken.getsockname()[1]], "is in use"),
            (["serve", "bad"], "task.toml:2: `every` must be a duration"),
            (["serve", "job", "--notify", "ftp://127.0.0.1/x"], "http:// or https://"),
            (["serve", "job", "--logs", "job/task.toml"], "--logs"),
            (["start", "job"], "no daemon runs"),
        ]:
            ran = cli(*words)
            assert (ran.code, ran.err.count("\n")) == (2, 1) and said in ran.err, ran
    assert not (home / "job/out").exists()
    assert cli("ps", "--json").json == [] and "No daemon runs" in cli("stop").out
    assert cli("ps", env={"PERDURE_ROLE": "agent"}).code == 4


@pytest.mark.slow(both_stores=True)
def test_an_approval_with_a_key_does_not_hold_up_the_schedule(home, daemon):
    deploy = '[[step]]\nintent = "Deploy"\nkey = "v1"\napprove = true\nrun = "echo x >> site"\n'
    write_task(home, "job", 'every = "1s"\n[[step]]\nintent = "Back up"\nrun = "echo x >> out"\n' + deploy)
    daemon.serve("job")
    eventually(lambda: len(lines_of(home / "job/out")) >= 3, 60)
    with opened(home, "job") as agent:
        (waiting,) = agent.actions("blocked")
        agent.approve(waiting)
    daemon.until("job", last="done")
    assert lines_of(home / "job/site") == ["x"]


@pytest.mark.slow(both_stores=True)
def test_the_task_of_an_agent_that_was_handed_off_backs_off(home, daemon):
    write_task(home, "job", APPEND)
    with opened(home, "job") as agent, perdure.open("far", store=home.parent / "far/.perdure", embedder=None) as far:
        envelope = home.parent / "envelope"
        agent.handoff.send(envelope, to=far.store, confirm=agent.handoff.send(envelope, to=far.store).confirmation)
    daemon.serve("job")
    task = daemon.until("job", "backoff", "error")
    assert "left this store" in task["last"]["reason"] and not (home / "job/out").exists()


@slow
@pytest.mark.parametrize("schedule", ["", 'every = "1h"\n'])
def test_a_denied_step_that_is_approved_after_all_runs(home, daemon, schedule):
    write_task(home, "job", schedule + APPEND + APPEND.replace("out", "paid") + "approve = true\n")
    daemon.serve("job")
    run = daemon.until("job", "waiting")["last"]["run"]
    with opened(home, "job") as agent:
        agent.deny(step := agent.actions("blocked")[0])
        daemon.until("job", "idle", "blocked")
        agent.approve(step)
    assert daemon.until("job", "idle", "done")["last"]["run"] == run
    assert lines_of(home / "job/out") == lines_of(home / "job/paid") == ["x"]


@slow
def test_a_start_says_that_the_budget_is_spent_until_it_is_raised(home, daemon, cli):
    write_task(home, "job", "budget = { rounds = 1 }\n" + APPEND + APPEND)
    daemon.serve("job")
    daemon.until("job", "idle", "not_met")
    daemon.stop()
    daemon.serve("job")
    assert "has spent its budget" in cli("start", "job").out
    assert daemon.until("job", "idle", "not_met", runs=2)["budget_spent"]
    assert "spent" not in cli("start", "job", "--fresh").out
    daemon.until("job", "idle", "not_met", runs=3)
    write_task(home, "job", "budget = { rounds = 5 }\n" + APPEND + APPEND)
    assert "spent" not in cli("start", "job").out
    daemon.until("job", "idle", "done")
