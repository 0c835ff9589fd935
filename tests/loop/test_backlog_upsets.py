"""Rounds that are cut off, and rounds that upset the repository."""

import os
import time

import pytest

from perdure.loop import base

import repositories
from looping import items, night, outcomes
from support import python

pytestmark = pytest.mark.slow
WORK = 'echo ok > "$PERDURE_ITEM"'
GIT = "git -c user.name=T -c user.email=t@example.com"
COMMIT = f'git add -A; {GIT} commit -qm "Round $PERDURE_ROUND"'


def killed(home, script, point, before=""):
    code = f"from perdure import loop; {before}loop.run('.', command=['sh', '-c', {script!r}])"
    assert python(code, home, env={"PERDURE_CRASH_AT": point}).code == -9


def subjects(home):
    return repositories.git(home, "log", "--format=%s").splitlines()


@pytest.mark.parametrize("kills", [1, 2])
def test_a_task_that_a_killed_round_weakened_is_put_back_before_it_is_read(home, kills):
    repositories.start(home, {"task.toml": 'invariants = [{ file = "keep" }]\n' + items(a=[]), "keep": ""})
    script = f"test $PERDURE_ROUND = 1 && rm keep && tail -n +2 task.toml > t && mv t task.toml; {WORK}; {COMMIT}"
    for point in ("attempt.returned", "restore.written")[:kills]:
        killed(home, script, point)
    assert outcomes(night(home, None, script)) == {"a": ("done", 2)}
    assert (home / "keep").exists() and subjects(home) == ["Round 2", "A change"]


def test_a_fresh_run_does_not_pin_what_a_killed_round_wrote(home, cli):
    (home / "task.toml").write_text("[[item]]\nname = 'a'\ndone = [{ command = 'sh t.sh', pins = ['t.sh'] }]")
    (home / "t.sh").write_text("false")
    killed(home, "echo true > t.sh", "attempt.returned")
    assert "Its last work is not checked" in cli("why").out
    report = night(home, None, "true", fresh=True, max_rounds=1)
    assert outcomes(report) == {"a": ("active", 1)} and "Put back: t.sh" in report.notice


@pytest.mark.parametrize("point", ["attempt.returned:2", "round.damaged"])
def test_what_the_operator_did_after_a_kill_is_not_taken_back_with_the_round(home, monkeypatch, point):
    repositories.start(home, {"task.toml": items(a=[], b=[])})
    script = f"test $PERDURE_ROUND = 2 && rm a && mkdir new && touch new/its; {WORK}"
    killed(home, script, point)
    later = int(time.time()) + 3600
    for name, text in {"new/mine": "", "task.toml": items(a=[], b=[], c=[])}.items():
        (home / name).write_text(text)
        os.utime(home / name, (later, later))
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{later} +0000")
    repositories.git(home, *GIT.split()[1:], "commit", "-qam", "Mine")
    report = night(home, None, script)
    assert outcomes(report) == {"a": ("done", 1), "b": ("done", 2), "c": ("done", 1)}
    assert os.listdir(home / "new") == ["mine"] and subjects(home)[0] == "Mine" and "yours" in report.notice


def test_the_time_of_a_killed_round_is_spent(home, cli):
    (home / "task.toml").write_text(items(a=[]))
    killed(home, "sleep 1", "attempt.returned", "from perdure.loop import base; base.BEAT_SECONDS = 0; ")
    assert cli("report", "--json").json["seconds"] > 0


def test_a_store_that_is_deleted_in_a_long_round_is_written_again(home, monkeypatch):
    monkeypatch.setattr(base, "BEAT_SECONDS", 0)
    repositories.start(home, {"task.toml": items(a=[])})
    assert outcomes(night(home, None, f"git clean -qfdx; sleep 0.3; {WORK}")) == {"a": ("done", 1)}


@pytest.mark.parametrize(
    ("upset", "warning"),
    [
        (f"{GIT} commit -q --amend -m Other", "It rewrote the branch, which was at refs/perdure/"),
        ("git checkout -qb other", "to other."),
        (f"{GIT} stash -q", "It changed git's stash."),
    ],
)
def test_work_that_a_round_moved_out_of_sight_needs_you(home, cli, upset, warning):
    repositories.start(home, {"task.toml": items(a=[]), "mine": "1"})
    (home / "mine").write_text("2")
    night(home, None, f"{upset}; {WORK}")
    [told] = cli("report", "--json").json["needs_you"]
    assert warning in told and "A change" in repositories.git(home, "log", "--all", "--format=%s")


@pytest.mark.parametrize(
    ("upset", "left"),
    [
        (f"rm a; {COMMIT}; git update-ref refs/remotes/origin/main HEAD; touch x; {COMMIT}", ["Round 2"] * 2),
        ("git update-ref refs/remotes/origin/main HEAD~; git reset -q --hard HEAD~", []),
    ],
    ids=["pushed-in-part", "reset-to-what-is-pushed"],
)
def test_only_a_rounds_own_pushed_commits_keep_the_branch_from_going_back(home, upset, left):
    repositories.start(home, {"task.toml": items(a=[], b=[])})
    night(home, None, f"if test $PERDURE_ROUND = 2; then {upset}; else {WORK}; {COMMIT}; fi")
    assert subjects(home) == ["Round 3", *left, "Round 1", "A change"]
