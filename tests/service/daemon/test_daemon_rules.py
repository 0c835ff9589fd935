"""Schedules, names, logs, binding and a served task's rules, with no daemon."""

import asyncio
import os
from datetime import datetime
from itertools import pairwise

import pytest

from perdure.errors import BadInput, Unbound
from perdure.loop import task as tasks
from perdure.loop.schedule import Schedule
from perdure.service.daemon import logs, protocol, task_config
from perdure.service.daemon.files import DaemonFiles
from perdure.service.daemon.launcher import Launcher, Worker
from perdure.service.daemon.protocol import Peer
from perdure.service.daemon.served_task import ServedTask, pause_after
from perdure.store import location
from perdure.system import clock

from daemons import APPEND, write_task


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("cron", "after", "due"),
    [
        ("0 9 * * MON-FRI", "2027-01-01T09:00+01:00", "2027-01-04T09:00+01:00"),
        ("30 2 * * *", "2027-03-28T00:00+01:00", "2027-03-28T03:00+02:00"),  # 02:30 is skipped that night
        ("30 2 * * *", "2027-10-31T02:30+02:00", "2027-11-01T02:30+01:00"),  # and comes twice in this one
        ("30 2 * * *", "2027-10-31T02:10+01:00", "2027-11-01T02:30+01:00"),
    ],
)
def test_cron_follows_its_zone_and_runs_once_when_the_clocks_change(cron, after, due):
    assert Schedule(cron=cron, timezone="Europe/Paris").after(at(after)) == at(due)


def test_every_does_not_drift_and_counts_anew_after_a_late_run():
    assert Schedule(every=60).catch_up(1000, 1000.3) == (1000, 0)
    assert Schedule(every=60).catch_up(1000, 1200) == (1200, 3)
    assert [str(Schedule(every=n)) for n in (0.5, 90, 5400, 86400)] == [
        "every 0.5s",
        "every 90s",
        "every 90m",
        "every 1d",
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("every = 0", "at least 0.1"),
        ('every = "1h"\ncron = "@daily"', "not both"),
        ('cron = "* * * *"', "five fields"),
        ('cron = "0 0 30 2 *"', "bad day-of-month"),
        ("cron = 5", "`cron` must be"),
        ('cron = "@daily"\ntimezone = "europe/pariss"', "did you mean `Europe/Paris`"),
        ('cron = "@daily"\ntimezone = "../../etc/passwd"', "no time zone"),
        ('timezone = "UTC"', "has no `cron`"),
        ('schedule = "@daily"', "did you mean `cron`"),
        ('[vars]\nevery = "1h"', "move it above"),
        ("notify = {}", "either `command` or `url`"),
        ('notify = { url = "http://127.0.0.1/", token = "abc" }', "never written out"),
    ],
)
def test_a_bad_setting_is_refused_with_its_place(home, text, said):
    write_task(home, "job", f"{text}\n{APPEND}")
    with pytest.raises(BadInput, match=r"task\.toml:\d") as refused:
        tasks.load(home / "job")
    assert said in str(refused.value)


def test_a_model_may_not_rewrite_the_script_that_notifies(home):
    write_task(home, "job", f'notify = "sh tell.sh"\n{APPEND}')
    (home / "job/tell.sh").touch()
    assert "tell.sh" in tasks.load(home / "job").defining_files()


def test_tasks_get_the_shortest_names_that_tell_them_apart(home):
    given = [str(home / one) for one in ("a/job", "b/job", "b/job/task.toml", "b/daily.toml")]
    assert [*task_config.named(given)] == ["a-job", "b-job", "daily"]


def test_tasks_lead_to_the_store_that_run_would_use(home, monkeypatch):
    monkeypatch.chdir(home)
    paths = [home / name / "task.toml" for name in "ab"]

    def found():
        return task_config.store_of(paths, lambda start: location.find(start=start)).folder

    assert found() == home / ".perdure"
    location.find(home / "a/.perdure").open().close()
    assert found() == home / "a/.perdure"
    location.find(home / "b/.perdure").open().close()
    with pytest.raises(BadInput, match="different stores"):
        found()


def test_logs_rotate_within_their_bound_and_are_read_across_files(home, monkeypatch):
    monkeypatch.setattr(logs, "FILE_BYTES", 300)
    for number in range(200):
        logs.write(home / "job.log", f"line {number}")
    sizes = [path.stat().st_size for path in home.iterdir()]
    assert len(sizes) == logs.OLDER_FILES + 1 and max(sizes) <= 300
    assert [line.split()[-1] for line in logs.tail(home / "job.log", 25)] == [*map(str, range(175, 200))]
    assert logs.tail(home / "job.log", 0) == []


def test_pauses_double_up_to_five_minutes():
    assert all(a < b for a, b in pairwise(map(pause_after, range(1, 11)))) and 240 <= pause_after(10**6) <= 300


@pytest.fixture
def files(home):
    made = DaemonFiles(location.find(home / ".perdure"))
    made.prepare(home / "logs")
    return made


def test_days_of_missed_cron_times_make_one_run(home, files, monkeypatch):
    write_task(home, "job", f'cron = "0 9 * * *"\n{APPEND}')

    def restarted(now):
        monkeypatch.setattr(clock, "now", lambda: at(now))
        (task := ServedTask("job", home / "job/task.toml", files, "job", (None, "default"))).reread()
        return task

    assert restarted("2027-01-01T08:00Z").status().state == "idle"
    task = restarted("2027-01-04T10:00Z")
    assert task.status().state == "queued"
    assert task.run_started("r1", None) == 3
    task = restarted("2027-01-04T10:01Z")  # killed before the run's end was known
    assert task.record.open_run == "r1"
    task.ended(protocol.Ending(status="done", follows="done", run="r1"), 1)
    assert restarted("2027-01-04T10:02Z").status().next_run.timestamp() == at("2027-01-05T09:00Z")

    write_task(home, "job", f'cron = "0 10 * * *"\n{APPEND}')
    assert restarted("2027-01-04T10:03Z").status().state == "idle"  # an edit makes no time a missed one

    next(files.folder.glob("task-*.json")).write_text("{")
    assert "is damaged" in restarted("2027-01-05T10:00Z").status().problem


def test_a_nonce_binds_only_the_process_that_it_was_issued_to_and_only_once(files):
    async def launches():
        launcher, nonces, outcomes = Launcher(files, -1, print), [], []

        async def listen(reader, writer):
            nonce = (await reader.readline()).decode().split('"')[-2]
            real = Peer.of(writer.get_extra_info("socket"))
            for peer in [real, real] if nonces else [Peer(os.getpid(), real.uid), real]:
                try:
                    outcomes.append(type(await launcher.bind(nonce, peer)).__name__)
                except Unbound as error:
                    outcomes.append(str(error).rpartition(" ")[2])
            nonces.append(nonce)
            writer.close()

        with protocol.short_address(files.socket) as address:
            async with await asyncio.start_unix_server(listen, address):
                for _ in range(2):
                    assignment = protocol.Assignment(store="", agent="a", beat=1)
                    await launcher.run_to_end(Worker(assignment=assignment, hung_after=60, log=print))
        await launcher.end()
        return outcomes, nonces

    outcomes, nonces = asyncio.run(launches())
    assert outcomes == ["process", "spent", "Worker", "spent"] and nonces[0] != nonces[1]
