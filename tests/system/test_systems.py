"""What each system does in its own way, with the same result. The commands are Python, which all of them have."""

import os
import subprocess
import sys

import psutil
import pytest

import perdure
from perdure import system
from perdure.checks import Command, File, Process, Tree
from perdure.system import children, durable, locks, processes

import forks
from support import PERDURE, eventually, is_running, pid_in

pytestmark = pytest.mark.any_store


def python(code, *words):
    return [sys.executable, "-IS", "-c", code, *words]


def holds(agent, check):
    return agent.act("Look", int, expect=check).status == "verified"


HOLD = """
import sys, time
from perdure.system import locks
held = getattr(locks, sys.argv[1]).take(sys.argv[2], "a", wait=600)
print(flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("kind", ["NativeLock", "PooledLock"])
def test_a_lock_has_one_holder_and_dies_with_it(home, kind):
    lock, folder = getattr(locks, kind), str(home)
    with lock.take(folder, "a"), lock.take(folder, "b"):
        assert lock(folder, "a").is_held() and lock.take(folder, "a") is None and not lock(folder, "c").is_held()
    with forks.start([sys.executable, "-c", HOLD, kind, folder], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            assert lock(folder, "a").is_held() and lock.take(folder, "a") is None
        finally:
            holder.kill()
    lock.take(folder, "a", wait=60).release()


# It leaves its parent, its session and its group, and then the command that started it ends.
STRAY = """
import os, subprocess, sys, time
stray = '''
import os, time
with open("pid", "w") as file:
    file.write(str(os.getpid()))
for _ in range(3000):
    print("tick", flush=True)
    with open("ticks", "a") as file:
        file.write(".")
    time.sleep(0.2)
'''
subprocess.Popen([sys.executable, "-IS", "-c", stray], start_new_session=True)
while not os.path.exists("ticks"):
    time.sleep(0.01)
time.sleep(int(sys.argv[1]))
"""


def test_what_a_refuted_action_left_running_is_ended(home, agent):
    assert agent.act("Start", python(STRAY, "0"), expect=File("never")).status == "refuted"
    assert not is_running(pid_in(home / "pid"))


def test_what_a_verified_action_left_running_lives_on_and_can_print(home, agent):
    assert agent.act("Start", python(STRAY, "0"), expect=Process("pid"))
    stray = psutil.Process(pid_in(home / "pid"))
    try:
        ticks = (home / "ticks").stat().st_size
        eventually(lambda: (home / "ticks").stat().st_size > ticks + 1, 60)
    finally:
        stray.kill()
    eventually(lambda: holds(agent, Process("pid", exists=False)), 60)


def test_no_retry_starts_while_the_tree_of_a_killed_owner_lives(home, agent):
    words = ["do", "Work", "--key", "k", "--expect", "file out", "--", *python(STRAY, "600")]
    with forks.start([*PERDURE, *words], cwd=home, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as owner:
        try:
            eventually((home / "ticks").exists, 120)
        finally:
            owner.kill()
    stray = pid_in(home / "pid")
    if system.WINDOWS:  # which has told the tree to end, and does not say when it has
        eventually(lambda: not is_running(stray), 60)
    assert agent.act("Work", lambda: {"alive": is_running(stray)}, expect=File("out"), key="k").result == {
        "alive": False
    }


def test_a_timeout_ends_the_command(agent):
    hung = agent.act("Hang", python("import time; time.sleep(600)"), expect=File("done"), timeout=0.2, in_flight=0)
    assert (hung.status, hung.error) == ("refuted", "timed out after 0.2 seconds")


def test_a_command_gets_its_words_as_they_are(agent):
    words = ["", "a b", 'say "hi"', "it's", "*", "C:\\dir\\", '\\"', "%PATH%", "$HOME", "a&b", "né 語", "two\nlines"]
    action = agent.act("Echo", python("import sys; print(ascii(sys.argv[1:]))", *words), expect=[])
    assert action.result["stdout"].strip() == ascii(words)


def test_a_string_is_run_by_sh_and_a_missing_program_frees_the_key(home, agent):
    assert agent.act("Write", "echo \"$PERDURE_ACTION_KEY\" > 'a b'", expect=File("a b", equals="k"), key="k")
    assert "No such file" in agent.act("Run", ["no-such-program"], expect=File("c"), key="c").error
    assert agent.act("Run", (home / "c").touch, expect=File("c"), key="c")


def test_looking_at_a_process_does_it_no_harm_and_one_that_has_ended_does_not_run(home, agent):
    with subprocess.Popen(python("input()"), stdin=subprocess.PIPE) as process:
        (home / "pid").write_text(str(process.pid))
        assert holds(agent, Process("pid")) and process.poll() is None
        process.stdin.write(b"\n")
        process.stdin.flush()
        eventually(lambda: holds(agent, Process("pid", exists=False)), 60)  # a zombie, or an open handle
    assert process.returncode == 0


def test_files_are_read_and_restored_byte_for_byte(home, agent):
    data = b"one\r\ntwo\n\x1a after the end-of-file mark\r"
    (folder := home / "Deep" / "er").mkdir(parents=True)
    (folder / "data").write_bytes(data)
    assert holds(agent, File(folder / "data", contains="after the end"))
    checkpoint = agent.checkpoint("before")
    (folder / "data").write_bytes(data.replace(b"\r\n", b"\n"))
    (folder / "new").touch()
    assert [(one.path, one.change) for one in agent.diff(checkpoint)] == [
        ("Deep/er/data", "modified"),
        ("Deep/er/new", "added"),
    ]
    assert not agent.restore(checkpoint).restored.left
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"data": data}


def test_a_change_that_keeps_the_size_and_the_time_is_seen(home, agent):
    (path := home / "VERSION").write_text("1")
    os.utime(path, (1e9, 1e9))
    assert agent.remember("It is 1", check=File("VERSION", equals=1)).status == "verified"
    checkpoint = agent.checkpoint("before")
    path.write_text("2")
    os.utime(path, (1e9, 1e9))
    assert [one.path for one in agent.diff(checkpoint)] == ["VERSION"]


def test_a_restore_gives_a_name_its_case_back(home, agent):
    (home / "Readme").write_text("first")
    checkpoint = agent.checkpoint("before")
    (home / "Readme").unlink()
    (home / "README").write_text("second")
    assert not agent.restore(checkpoint).restored.left
    assert {path.name: path.read_text() for path in home.glob("[Rr]*")} == {"Readme": "first"}


@pytest.mark.parametrize("expected", [{"equals": 1}, {"changes_by": 1}], ids=["equals", "changes_by"])
def test_a_change_under_a_name_in_another_case_is_not_taken_for_ones_own(home, agent, monkeypatch, expected):
    monkeypatch.setattr(system, "LINUX", False)
    (home / "count").write_text("0")
    if not (home / "Count").exists():
        (home / "Count").symlink_to("count")
    assert agent.act("Mine", int, expect=File("count", **expected), key="k").status == "refuted"
    assert agent.act("Another", lambda: (home / "Count").write_text("1"), expect=File("Count", **expected))
    assert agent.act("Mine", int, expect=File("count", **expected), key="k").reason == "overlap"


def test_a_read_only_file_is_replaced_whole(home):
    (path := home / "kept").write_text("old")
    path.chmod(0o444)
    with durable.replacing(path) as file:
        file.write(b"new\n")
    assert [one.read_bytes() for one in home.iterdir()] == [b"new\n"]


@pytest.mark.posix
def test_a_path_on_a_windows_drive_is_not_taken_for_a_missing_file(agent):
    assert agent.act("Delete", int, expect=File("C:\\data\\old.txt", exists=False)).status == "unknown"


@pytest.mark.posix
def test_off_linux_a_flush_reaches_the_drive(home, monkeypatch):
    import fcntl

    asked = []
    monkeypatch.setattr(system, "LINUX", False)
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    with durable.replacing(home / "file") as file:
        file.write(b"data")
    assert asked == [51, 51]  # the file, and its folder


@pytest.fixture
def marked_and_other(monkeypatch):
    """Two processes as macOS is asked about them, of which the first has the mark."""
    monkeypatch.setattr(system, "LINUX", False)
    options = {"args": python("import sys; print(flush=True); sys.stdin.read()"), "stdin": -1, "stdout": -1}
    with subprocess.Popen(**options, env=os.environ | {"MARK": "m"}) as marked, subprocess.Popen(**options) as other:
        assert marked.stdout.readline()
        monkeypatch.setattr(psutil, "pids", lambda: [other.pid, marked.pid])
        yield marked.pid, other.pid
        marked.stdin.close()


@pytest.mark.posix
def test_an_application_that_a_command_opened_does_not_take_the_users_others_with_it(marked_and_other, monkeypatch):
    monkeypatch.setattr(os, "getsid", lambda pid: 1 if pid else 2)
    assert processes.marked("MARK", "m") == [marked_and_other[0]]


@pytest.mark.posix
def test_a_process_whose_environment_psutil_fails_on_does_not_end_the_search(marked_and_other, monkeypatch):
    def environ(process, read=psutil.Process.environ):
        if process.pid == marked_and_other[1]:
            raise SystemError("<built-in function proc_environ> returned a result with an exception set")
        return read(process)

    monkeypatch.setattr(psutil.Process, "environ", environ)
    assert processes.marked("MARK", "m") == [marked_and_other[0]]


@pytest.mark.parametrize(
    ("words", "instead"),
    [(["serve"], "perdure run TASK"), (["start", "task"], "perdure ui"), (["fleet", "worker"], "on this machine")],
)
def test_what_needs_linux_says_so_in_one_line(home, monkeypatch, words, instead):
    from in_process import call

    monkeypatch.setattr(system, "LINUX", False)
    ran = call(words, home, dict(os.environ))
    assert ran.code == 2 and len(ran.err.splitlines()) == 1 and "needs Linux" in ran.err and instead in ran.err
    assert not [*home.iterdir()]


def test_off_linux_a_task_that_asks_for_the_sandbox_does_not_run(home, cli, monkeypatch):
    monkeypatch.setattr(system, "LINUX", False)
    (home / "task.toml").write_text('goal = "Write"\ndone = [{ file = "out" }]\n[policy]\nsandbox = true\n')
    ran = cli("run", "task.toml", "--", *python("open('out', 'w').close()"))
    assert ran.code == 2 and "needs Linux" in ran.err and "--no-sandbox" in ran.err and not (home / "out").exists()


# It dies once Windows has made the process, before any more of perdure's code can run.
DIE_AT_THE_START = """
import os, pathlib, sys, time
from perdure.system import children
from perdure.system.windows import api
def create_and_die(*arguments, create=api.create_process):
    create(*arguments)
    for _ in range(6000):
        if os.path.exists("ready"):
            os._exit(9)
        time.sleep(0.01)
api.create_process = create_and_die
children.start(sys.argv[1:], cwd=pathlib.Path.cwd(), env={})
"""


@pytest.mark.windows
class TestOnWindows:
    def test_an_owner_killed_as_it_starts_a_command_leaves_no_process(self, home):
        stay = "import os, time; open('pid', 'w').write(str(os.getpid())); open('ready', 'w'); time.sleep(600)"
        assert subprocess.run([sys.executable, "-c", DIE_AT_THE_START, *python(stay)], cwd=home).returncode == 9
        eventually(lambda: not is_running(pid_in(home / "pid")), 60)

    def test_an_error_just_after_the_start_does_not_free_the_key(self, home, agent, monkeypatch):
        from perdure.system.windows import api

        def interrupted(*arguments, create=api.create_process):
            create(*arguments)
            eventually(lambda: (home / "log").exists() and (home / "log").read_text(), 60)
            raise TimeoutError  # as from a signal's handler

        monkeypatch.setattr(api, "create_process", interrupted)
        for _ in range(2):
            append = python("open('log', 'a').write('x')")
            assert agent.act("Append", append, key="k", expect=File("log", contains="x"), at_most_once=True)
        assert (home / "log").read_text() == "x"

    def test_a_variable_reaches_a_command_whole_or_is_refused(self, home):
        env = {"z": "né 語 🙂 a=b", "A": "two\nlines"}
        code = "import os; print(ascii({name: os.environ[name] for name in 'zA'}))"
        assert children.capture(python(code), cwd=home, env=env, timeout=60).stdout.decode().strip() == ascii(env)
        for env in ({"A": "1\0B=2"}, {"A=1": "2"}):
            with pytest.raises(ValueError, match="environment"):
                children.capture(python(""), cwd=home, env=env, timeout=60)

    def test_every_name_of_a_file_finds_it(self, home, agent):
        (folder := home / "Sub").mkdir()
        (path := folder / "Old.txt").write_text("here")
        for name in (str(path), path.as_posix(), str(path).upper(), f"\\\\?\\{path}", "sub\\old.TXT", "Sub/Old.txt"):
            assert holds(agent, File(name, equals="here")) and not holds(agent, File(name, exists=False)), name
        assert holds(agent, f"file '{path}' equals=here")

    @pytest.mark.parametrize("name", ["C:old.txt", "/old.txt", "old.txt.", "old.txt:stream", "NUL", "a?", "Q:/old.txt"])
    def test_a_name_that_may_mean_another_file_proves_no_absence(self, agent, name):
        assert agent.act("Delete", int, expect=File(name, exists=False)).status == "unknown"

    def test_a_long_path_is_read(self, home, agent):
        inside = "/".join(["d" * 60] * 5)
        os.makedirs(folder := system.locate(home, inside))
        with open(f"{folder}\\file", "w") as file:
            file.write("deep")
        assert holds(agent, File(f"{inside}/file", equals="deep"))

    @pytest.mark.parametrize("name", ["nul", "x.", "x" * 250], ids=["device", "dot", "long"])
    def test_a_tree_is_read_whatever_its_files_are_named(self, home, agent, name):
        for folder, text in (("a", "1"), ("b", "2"), ("c", "1")):
            (home / folder).mkdir()
            with open(f"\\\\?\\{home / folder}\\{name}", "w") as file:
                file.write(text)
        try:
            assert holds(agent, Tree("a", same_as="c")) and not holds(agent, Tree("a", same_as="b"))
        finally:
            for folder in "abc":
                os.unlink(f"\\\\?\\{home / folder}\\{name}")

    def test_a_restore_leaves_a_file_that_is_held_open_and_says_so(self, home, agent):
        for name in ("held", "free"):
            (home / name).write_text("first")
        checkpoint = agent.checkpoint("before")
        for name in ("held", "free"):
            (home / name).write_text("second")
        with (home / "held").open():
            left = agent.restore(checkpoint).restored.left
        assert [*left] == ["held"] and "has it open" in left["held"] and (home / "free").read_text() == "first"
        assert not agent.restore(checkpoint).restored.left and (home / "held").read_text() == "first"

    def test_a_batch_file_is_found_on_the_path_and_gets_its_words_as_text(self, home, agent, monkeypatch):
        (folder := home / "bin").mkdir()
        (folder / "tool.cmd").write_text("@echo %1> out\n")
        monkeypatch.setenv("PATH", f"{folder};{os.environ['PATH']}")
        assert agent.act("Run", ["tool", "a&b"], expect=File("out", equals='"a&b"'))
        assert "cannot be given" in agent.act("Run", ["tool", "%PATH%"], expect=File("other")).error

    def test_a_batch_file_hands_on_a_word_that_ends_in_a_backslash(self, home, agent):
        (home / "tool.cmd").write_text(f'@"{sys.executable}" -IS -c "import sys; print(sys.argv[1:])" %*\n')
        words = ["C:\\my dir\\", "next one"]
        assert agent.act("Run", ["./tool", *words], expect=[]).result["stdout"].strip() == str(words)

    def test_sh_gets_a_string_as_it_is(self, agent):
        text = r"""\\host\share a\\\b \" \\" "q" end\\"""
        assert agent.act("Print", f"printf %s '{text}'", expect=[]).result["stdout"] == text
        line = f'{system.slashed(sys.executable)} -IS -c "print(6 * 7)"'
        assert agent.act("Print", line, expect=[]).result["stdout"].strip() == "42"

    def test_a_program_in_the_workspace_does_not_stand_in_for_one_on_the_path(self, home, monkeypatch):
        (home / "python.cmd").write_text("@exit 1\n")
        monkeypatch.chdir(home)
        assert children.find_program("python", home).endswith("python.exe")

    def test_with_no_sh_a_string_is_not_run(self, agent, monkeypatch):
        monkeypatch.setenv("PATH", "")
        assert "Git for Windows" in agent.act("Write", "echo hi > out", expect=File("out")).error
        assert agent.act("Check", int, expect=Command("exit 0")).status == "unknown"

    def test_a_process_is_not_gone_because_sh_numbers_it_otherwise(self, home, agent):
        with subprocess.Popen(children.by_shell("echo $$; read line"), stdin=-1, stdout=-1) as shell:
            (home / "pid").write_bytes(shell.stdout.readline())
            assert not holds(agent, Process("pid", exists=False))

    def test_a_crash_is_no_answer(self, agent):
        crash = Command(python("import os; os._exit(-1073741819)"))
        assert agent.act("Check", int, expect=crash).status == "unknown"

    def test_doctor_does_not_vouch_for_what_it_cannot_see(self, agent, cli):
        ran = cli("doctor")
        assert ran.code == 0 and "not checked on Windows" in ran.out

    def test_postgresql_is_refused(self):
        with pytest.raises(perdure.BadInput, match="needs Linux or macOS"):
            perdure.open("default", store="postgresql://localhost/perdure")
