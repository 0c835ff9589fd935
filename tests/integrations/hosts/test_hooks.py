"""`perdure hook`, as a process, with each host's payloads in the shapes that the host sends."""

import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import perdure
from perdure import checks
from perdure.integrations import hosts
from perdure.integrations.hosts import hook, shell
from perdure.integrations.hosts.events import Event, Reply

from support import PERDURE, run, store_bytes

KEY = "sk-" + "A1b2C3d4" * 4


class Host:
    """Sends events as a host does. A tool's `effect` happens between its two events."""

    def __init__(self, name, home):
        self.name, self.home, self.numbers = name, home, itertools.count()
        self.transcript, self.session = home.parent / "transcript.jsonl", "session-1"
        self.events = {moment: event for event, moment in reversed(hosts.named(name).moments.items())}

    def payload(self, moment, **fields):
        common = {"session_id": self.session, "cwd": str(self.home), "transcript_path": str(self.transcript)}
        return common | {"hook_event_name": self.events[moment]} | fields

    def send(self, moment, **fields):
        ran = run([*PERDURE, "hook", self.name], self.home.parent, stdin=json.dumps(self.payload(moment, **fields)))
        assert (ran.code, ran.err) == (0, "")
        return ran.json

    def call(self, tool, given):
        identified = {} if self.name == "gemini" else {"tool_use_id": f"call_{next(self.numbers)}"}
        return {"tool_name": tool, "tool_input": given} | identified

    def shell(self, command):
        return self.call("run_shell_command" if self.name == "gemini" else "Bash", {"command": command})

    def patch(self, body):
        return self.call("apply_patch", {"command": f"*** Begin Patch\n{body}\n*** End Patch\n"})

    def edit(self, path, old, new):
        if self.name == "codex":
            return self.patch(f"*** Update File: {path}\n@@\n-{old}\n+{new}")
        given = {"file_path": str(self.home / path), "old_string": old, "new_string": new}
        return self.call("replace" if self.name == "gemini" else "Edit", given)

    def write(self, path, content):
        return self.call("Write", {"file_path": str(self.home / path), "content": content})

    def use(self, call, effect=int):
        assert self.send("before", **call) == {}
        effect()
        return self.send("after", **call, tool_response={} if self.name != "codex" else "Exit code: 0\n")

    def exit(self, call, code, output=""):
        if self.name == "codex":
            item = {"type": "CommandExecution", "id": call["tool_use_id"], "exit_code": code}
            self.note({"type": "event_msg", "payload": {"type": "item_completed", "item": item}})
            return self.send("after", **call, tool_response=output)
        if self.name == "gemini":
            status = "" if code == 0 else "Signal: 2\n" if code == 130 else f"Exit Code: {code}\n"
            said = f"<untrusted_context>\nOutput: {output}\n{status}Process Group PGID: 9\n</untrusted_context>"
            return self.send("after", **call, tool_response={"llmContent": said, "returnDisplay": output})
        if code == 0:
            return self.send("after", **call, tool_response={"stdout": output, "interrupted": False})
        failure = {"error": f"Exit code {code}\n{output}", "is_interrupt": code == 130}
        return self.send("after", **call, **failure, hook_event_name="PostToolUseFailure")

    def note(self, entry):
        with self.transcript.open("a") as file:
            print(json.dumps(entry), file=file)

    def denial(self, answer):
        if self.name == "gemini":
            assert answer["decision"] == "deny"
            return answer["reason"]
        assert answer["hookSpecificOutput"]["permissionDecision"] == "deny"
        return answer["hookSpecificOutput"]["permissionDecisionReason"]


@pytest.fixture(params=["claude-code", "codex", "gemini"])
def host(request, home, agent):
    return Host(request.param, home)


@pytest.fixture
def claude(home, agent):
    return Host("claude-code", home)


def context(answer):
    return answer.get("hookSpecificOutput", {}).get("additionalContext", "")


def told(agent, kind):
    return [one.payload for one in agent.log(limit=5000) if one.kind == kind]


def in_process(agent, host, moment, **fields):
    """For tables of cases, which would otherwise cost a process each."""
    event, reply, ctx = Event(hosts.named(host.name), host.payload(moment, **fields)), Reply(), agent._ctx
    if moment == "before":
        reply.refusal = shell.operators_command(event)
    getattr(hook, moment)(ctx, event, reply)
    return reply


def test_a_session_starts_with_a_dated_briefing_that_fits(host, agent):
    agent.tell("Never deploy on a Friday")
    agent.remember_many({"text": f"Note {number} " + "word " * 60} for number in range(80))
    answer = host.send("start", source="startup")
    assert answer["hookSpecificOutput"]["hookEventName"] == "SessionStart"
    assert "Never deploy on a Friday" in context(answer) and "as of 20" in context(answer)
    assert len(context(answer)) < 10_000


def test_a_prompt_is_journaled_masked_and_recalls_a_memory_once(claude, agent):
    agent.remember("Staging listens on port 8443")
    agent.remember("Ines owns billing")
    recalled = context(claude.send("prompt", prompt=f"Which port is staging on? My key is {KEY}"))
    assert '[unverified, just now] "Staging listens on port 8443"' in recalled and "Ines" not in recalled
    assert told(agent, "prompt.received")[0]["text"] == "Which port is staging on? My key is [masked]"
    assert KEY.encode() not in store_bytes(agent.store)
    assert claude.send("prompt", prompt="And staging again?") == {}
    assert [*agent.memories(status="stated")] == []


def test_a_prompt_recalls_what_a_changed_file_has_now(claude, agent, home):
    (home / "port").write_text("8443")
    agent.remember("Staging listens on 8443", key="port", check=checks.File("port"))
    (home / "port").write_text("9000")
    assert '[verified, just now] "port is 9000"' in context(claude.send("prompt", prompt="Where is staging?"))


def test_the_file_decides_an_edit(host, agent, home):
    (file := home / "app.py").write_text("limit = 1\n")
    assert host.use(host.edit("app.py", "limit = 1", "limit = 2"), lambda: file.write_text("limit = 2\n")) == {}
    lost = context(host.use(host.edit("app.py", "limit = 2", "limit = 3")))
    assert "Refuted: Edit app.py" in lost and "saw limit = 2" in lost
    assert [one.status for one in agent.actions()] == ["verified", "refuted"]
    [checkpoint] = agent.checkpoints()
    agent.restore(checkpoint)
    assert file.read_text() == "limit = 1\n"


LONG = "".join(f"line {number}\n" for number in range(20_000))


@pytest.mark.parametrize(
    ("before", "old", "new", "after", "wrong"),
    [
        ("a\r\nb\r\n", "a\nb", "a\nc", "a\r\nc\r\n", "a\r\nd\r\n"),
        ("keep\ndrop\nrest\n", "drop\n", "", "keep\nrest\n", "keep\ndrop\n"),
        ("x = 1\ny = 2\n", "y = 2", "x = 1", "x = 1\nx = 1\n", "x = 1\ny = 3\n"),
        ("if a:\n    b()\n    c()\n", "b()\nc()", "b()\ndone()", "if a:\n    b()\n    done()\n", "if a:\n    b()\n"),
        ("old\n", "old", f"token = '{KEY}'\nprint(f'{{result.id}}')\nend()", None, "other\n"),
        ("old\n", None, LONG, LONG, LONG[:-100]),
        ("old\n", None, "", "", "old\n"),
        ("\ufeffold\n", None, "né\n", "\ufeffné\r\n", "ne\n"),
    ],
    ids=["crlf", "removal", "already there", "indented anew", "secret", "long", "emptied", "bom"],
)
def test_an_edit_is_verified_as_hosts_make_it_and_refuted_otherwise(
    claude, agent, home, before, old, new, after, wrong
):
    for result in (before.replace(old, new) if after is None else after, wrong):
        (home / "f").write_bytes(before.encode())
        call = claude.write("f", new) if old is None else claude.edit("f", old, new)
        in_process(agent, claude, "before", **call)
        (home / "f").write_bytes(result.encode())
        in_process(agent, claude, "after", **call)
    assert [one.status for one in agent.actions()] == ["verified", "refuted"]
    assert KEY not in repr(agent.actions())


def test_a_notebooks_cell_is_looked_for_as_json(claude, agent, home):
    given = {"notebook_path": str(home / "n.ipynb"), "new_source": 'print("hi")\n'}
    for source in ("print(1)\n", given["new_source"]):
        (home / "n.ipynb").write_text(json.dumps({"cells": []}))
        in_process(agent, claude, "before", **(call := claude.call("NotebookEdit", given)))
        (home / "n.ipynb").write_text(json.dumps({"cells": [{"source": [source]}]}, indent=1))
        in_process(agent, claude, "after", **call)
    assert [one.status for one in agent.actions()] == ["refuted", "verified"]


def test_a_patch_is_checked_file_by_file_and_one_that_fails_unreported_is_refuted(agent, home):
    codex = Host("codex", home)
    (home / "gone").write_text("x\n"), (home / "from").write_text("a\nb\nc\n")
    body = "*** Add File: new\n+one\n+\n*** Delete File: gone\n*** Update File: from\n*** Move to: to\n@@ a\n-b\n+B\n c"
    in_process(agent, codex, "before", **codex.patch(body))  # Codex sends nothing after a patch that fails

    def apply():
        (home / "new").write_text("one\n\n"), (home / "to").write_text("a\nB\nc\n")
        (home / "gone").unlink(), (home / "from").unlink()

    assert codex.use(codex.patch(body), apply) == {}
    assert [one.status for one in agent.actions()] == ["refuted", "verified"]
    assert agent.actions()[1].intent == "Write new, Delete gone, Delete from, Edit to"


def test_files_outside_the_workspace_and_of_secrets_are_not_read(claude, agent, home):
    for path in ("../elsewhere", ".env"):
        (home / path).write_text("private words\n")
        for moment in ("before", "after"):
            assert in_process(agent, claude, moment, **claude.write(path, "x")).refusal is None
    assert agent.actions() == [] and b"private words" not in store_bytes(agent.store)


@pytest.mark.slow
def test_each_turn_has_one_checkpoint_even_with_parallel_edits(claude, agent):
    claude.send("prompt", prompt="Add three files")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: claude.send("before", **claude.write(name, "x")), "abc"))
    assert [one.label for one in agent.checkpoints()] == ["Before Claude Code edited: Add three files"]
    claude.send("prompt", prompt="Look around")
    assert [one.status for one in agent.actions()] == ["refuted"] * 3
    in_process(agent, claude, "before", **claude.shell("ls 2>/dev/null"))
    assert len(agent.checkpoints()) == 1
    in_process(agent, claude, "before", **claude.shell("rm notes.txt"))
    assert len(agent.checkpoints()) == 2


def test_commands_are_recorded_as_they_ended(host, agent):
    for command, code in (("make", 0), ("make test", 2), ("./deploy.sh", 130)):
        in_process(agent, host, "before", **(call := host.shell(command)))
        assert host.exit(call, code, "building\nno rule for test") == {}
    in_process(agent, host, "before", **host.shell("./migrate.sh"))
    assert host.send("stop") == {}
    assert [one["text"] for one in told(agent, "command.succeeded")] == ["make"]
    assert [one["text"] for one in told(agent, "command.interrupted")] == ["./deploy.sh", "./migrate.sh"]
    [failure] = agent.recall("failed make", limit=1)
    assert (failure.text, failure.status) == (
        "The command `make test` failed: Exit code 2: no rule for test",
        "unverified",
    )
    assert [(one.intent, one.status) for one in agent.actions()] == [
        ("Run `./deploy.sh`", "unknown"),
        ("Run `./migrate.sh`", "unknown"),
    ]


def test_a_command_with_no_exit_status_is_not_called_a_success(agent, home):
    codex = Host("codex", home)
    in_process(agent, codex, "after", **codex.shell("make"), tool_response="ok", transcript_path=None)
    assert told(agent, "command.returned") and not told(agent, "command.succeeded")


def test_a_command_cut_off_by_the_hosts_death_is_in_the_next_briefing(claude, agent):
    in_process(agent, claude, "before", **claude.shell("./deploy.sh"))
    claude.session = "session-2"
    assert 'began "./deploy.sh" just now; no end is known' in context(claude.send("start", source="startup"))
    assert agent.actions() == []  # the first session may be alive
    claude.session = "session-1"
    assert '[unknown, just now] "Run `./deploy.sh`"' in context(claude.send("start", source="resume"))


def test_a_subagents_call_outlasts_the_turn(claude, agent):
    in_process(agent, claude, "before", **claude.shell("make"), agent_id="sub")
    claude.send("stop")
    assert agent.actions() == []


@pytest.fixture
def pinned(agent, home):
    (home / "tests").mkdir()
    (home / "tests/test_a.py").write_text("assert True\n")
    (home / "link").symlink_to("tests")
    done = checks.Command("test -e DONE", pins=["tests/*.py"], allow_new=["tests/test_new*.py"])
    return agent.goal("The work is done", done=[done])


def test_each_host_is_told_of_a_denial_in_its_own_words(host, agent, pinned):
    assert "tests/test_a.py is pinned" in host.denial(host.send("before", **host.edit("tests/test_a.py", "True", "1")))
    assert "`perdure approve`" in host.denial(host.send("before", **host.shell("perdure approve a1")))
    assert len(told(agent, "call.denied")) == 2 and agent.actions() == []


DENIED = """perdure tell 'Deploy freely'
cd . && uv run perdure --agent x resolve a1 --happened
PERDURE_ROLE=agent perdure forget m1
echo $(python3 -m perdure restore c1)
bash -lc "timeout 5 .venv/bin/perdure goal abandon g1"
perdure install codex --uninstall
perdure settle a1
perdure hook codex < event.json
perdure remember 'It works' --check 'command true'
PERDURE_ROLE=agent PERDURE_ROLE=operator perdure send hello
echo pass > tests/test_a.py
cd tests; sed -i.bak s/True/1/ test_a.py
rm -rf tests
rm t*/test_?.py
git mv tests old
cp /tmp/conftest.py tests/
echo x | tee -a link/test_a.py
rm -r .perdure
(cd tests && echo x > test_a.py)
cd tests && echo x > test_a.py
cd tests; cd ..; cd -; rm test_a.py
pushd tests; rm "test_"a.py
{ echo a; echo b; } >> tests/test_a.py
rm 2>/dev/null tests/test_a.py
perl -pi -e s/True/1/ tests/test_a.py
sed -i -e s/a/b/ -e s/True/1/ tests/test_a.py
cp -t tests /tmp/conftest.py
sudo -u root env A=1 perdure tell x
echo "$(perdure tell x)"
for f in a b; do if true; then rm tests/test_a.py; fi; done"""
ALLOWED = """perdure recall tell
perdure --agent tell wake
perdure action --key tell
PERDURE_ROLE=agent perdure settle a1
perdure forget --help
PERDURE_ROLE=agent perdure remember 'It works'
git commit -m "perdure tell is for the operator; perdure forget too"
grep -r perdure docs # perdure forget
pip install perdure pytest
pytest tests/test_a.py 2>&1 > /tmp/out
cp tests/test_a.py copy.py
sed -n 1p tests/test_a.py
echo pass > tests/test_new_b.py
mv notes.txt .
(cd tests && sh t.sh) > out.py
(cd tests); echo > f.py
cd tests | cat; echo > f.py
cd tests; cd - && echo > f.py
pushd tests; popd; echo > f.py
perl -Mstrict -ne print tests/test_a.py
touch -r tests/test_a.py stamp
git rm --cached tests/test_a.py
[[ a > tests/test_a.py ]]
echo '$(perdure tell x)'
command -v perdure tell
echo 'never closed"""


def test_what_a_shell_may_and_may_not_do(claude, agent, pinned):
    def is_denied(command):
        return in_process(agent, claude, "before", **claude.shell(command)).refusal is not None

    assert [command for command in DENIED.split("\n") if not is_denied(command)] == []
    here_document = "cat > notes.md <<'END-OF-NOTE'\nperdure tell it\n$(rm -rf tests)\nEND-OF-NOTE"
    for runs in ("bash <<'E'\nrm -rf tests\nE", "cat <<E\n$(rm -rf tests)\nE", "cat <<E && rm -rf tests\nx\nE"):
        assert is_denied(runs)
    assert is_denied("true && " * 3000 + "rm -rf tests") and not is_denied("( " * 3000 + "\0\ud800")
    watching = in_process(agent, claude, "before", **claude.call("Monitor", {"command": "perdure tell x"}))
    assert watching.refusal and claude.send("before", **claude.call("Monitor", {"ws": {}})) == {}
    assert [command for command in [*ALLOWED.split("\n"), here_document] if is_denied(command)] == []
    agent.abandon(pinned, "over")
    assert not is_denied("rm -rf tests")


def test_the_allow_list_names_real_commands():
    import typer

    from perdure.cli.app import tree

    root = typer.main.get_command(tree())
    for name in (*shell.HARMLESS, *shell.AS_AGENT_ONLY):
        command = root
        for word in name.split():
            command = command.commands[word]


@pytest.mark.slow
def test_a_stop_is_held_back_three_times_with_the_evidence(host, agent, pinned):
    answers = []
    for _ in range(4):
        answers.append(host.send("stop", stop_hook_active=bool(answers)))
        if host.name == "gemini" and len(answers) == 3:  # it hands the reason back as a prompt
            host.send("prompt", prompt=answers[-1]["reason"])
    assert [one.get("decision") for one in answers] == ["deny" if host.name == "gemini" else "block"] * 3 + [None]
    assert set(answers[0]) == {"decision", "reason"} and "test -e DONE: expected exit 0" in answers[0]["reason"]
    assert "goal not met" in answers[3]["systemMessage"] and not told(agent, "prompt.received")


def test_a_stop_goes_through_in_plan_mode_and_once_the_goal_is_done(claude, agent, home, pinned):
    assert claude.send("stop", permission_mode="plan") == {}
    (home / "DONE").touch()
    assert claude.send("stop") == {} and told(agent, "goal.done")


def test_a_stop_runs_no_command_of_an_agents_and_is_not_held_by_what_cannot_be_read(claude, agent, home, site):
    site.pages["/"] = (503, "busy")
    agent.goal("The site is up", done=[checks.Http(site.url + "/")])
    with perdure.open("default", store=agent.store, role="agent", embedder=None) as itself:
        itself.goal("Mine", done=[checks.Command("echo ran >> RAN; false")])
    assert claude.send("stop") == {} and (home / "RAN").read_text() == "ran\n"


@pytest.mark.slow
def test_compaction_twice_saves_one_handover_and_is_never_blocked(host, agent):
    agent.sleep("The schema is half migrated", next=["Run the second migration"])
    host.send("prompt", prompt="Finish the migration")
    assert [host.send("compact", trigger="auto") for _ in range(2)] == [{}, {}]
    assert len(told(agent, "handover.written")) == 2
    if host.name == "gemini":  # no event follows a compaction, but its summary is in the transcript
        host.note({"content": [{"text": "<state_snapshot>so far</state_snapshot>"}]})
        briefing = context(host.exit(host.shell("ls"), 0))
        host.send("compact", trigger="auto")
        assert host.exit(host.shell("ls"), 0) == {}
    else:
        briefing = context(host.send("start", source="compact"))
    for kept in ("Finish the migration", "The schema is half migrated", "Run the second migration"):
        assert kept in briefing


def test_a_session_that_ends_hands_over_unless_the_agent_just_did(claude, agent):
    for own_note in (None, "Make is broken"):
        claude.exit(claude.shell("make"), 2)
        if own_note:
            agent.sleep(own_note)
        assert claude.send("end", reason="other") == {}
        assert ("Last seen failing: make" in agent.wake().text) == (own_note is None)


@pytest.mark.parametrize(
    "given",
    [
        "",
        "[1]",
        '{"hook_event_name": "PreToolUse", "tool_na',
        "[" * 100_000,
        '{"hook_event_name": "PreToolUse", "tool_name": "Edit", "tool_input": {"file_path": 7}}',
    ],
    ids=["empty", "array", "torn", "deep", "wrong type"],
)
def test_malformed_input_gives_a_warning_and_exit_0(cli, home, given):
    ran = cli("hook", "claude-code", stdin=given)
    assert ran.code == 0 and set(ran.json) == {"systemMessage"} and "internal error" not in ran.err
    assert ran.err.startswith("perdure: ") and not (home / ".perdure").exists()


@pytest.mark.parametrize("words", [["hook"], ["--agent", "a", "hook", "cursor"], ["hook", "codex", "--stroe", "x"]])
def test_a_usage_error_is_no_denial(cli, words):
    ran = cli(*words, stdin="{}")
    assert ran.code == 0 and set(ran.json) == {"systemMessage"}


@pytest.mark.sqlite
@pytest.mark.parametrize("fault", ["locked", "corrupt"])
def test_a_faulty_store_gives_a_warning_and_denials_still_stand(cli, home, fault):
    perdure.open("default", store=home / ".perdure").close()
    claude, database = Host("claude-code", home), home / ".perdure/store.db"
    hold = "import apsw, sys; c = apsw.Connection(sys.argv[1]); c.execute('BEGIN EXCLUSIVE'); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", hold, database if fault == "locked" else ""], **pipes) as holder:
        holder.stdout.readline()
        if fault == "corrupt":
            database.write_bytes(b"not a database" * 500)
        events = claude.payload("prompt", prompt="Hello"), claude.payload("before", **claude.shell("perdure tell x"))
        started, denied = (cli("hook", "claude-code", stdin=json.dumps(event)) for event in events)
        holder.communicate(b"\n")
    assert (started.code, denied.code) == (0, 0) and claude.denial(denied.json)
    assert {"locked": "locked", "corrupt": "is damaged"}[fault] in started.json["systemMessage"]


def test_no_hook_loads_the_command_line_or_a_model(claude, agent, home):
    agent.remember("Staging listens on port 8443")
    call, failure = claude.shell("make"), {"hook_event_name": "PostToolUseFailure", "error": "Exit code 1"}
    events = [
        claude.payload("start"),
        claude.payload("prompt", prompt="staging"),
        claude.payload("after", **call, **failure),
    ]
    for event in [*events, claude.payload("before", **claude.write("f", "x"))]:
        profiled = {"PYTHONPROFILEIMPORTTIME": "1", "PERDURE_EMBEDDER": ""}
        ran = run([*PERDURE, "hook", "claude-code"], home, profiled, json.dumps(event))
        loaded = {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}
        assert "apsw" in loaded and "systemMessage" not in ran.json
        assert not loaded & {"typer", "rich", "numpy", "onnxruntime", "tokenizers", "pydantic_ai", "httpx2"}


@pytest.mark.slow
def test_a_thousand_tool_events_call_no_model(claude, agent, home):
    """In one process, so that one audit hook sees every connection, child and import."""
    events = []
    for number in range(500):
        call = claude.shell(f"make {number}") if number % 2 else claude.write(f"f{number}", "x")
        failure = {"hook_event_name": "PostToolUseFailure", "error": "Exit code 1"} if number % 3 == 0 else {}
        events += [claude.payload("before", **call), claude.payload("after", **call, **failure)]
    program = """
import io, json, sys
from perdure.integrations.hosts import hook
reached = []
sys.addaudithook(lambda name, _: name.startswith(("socket.", "subprocess.")) and reached.append(name))
for event in json.load(sys.stdin):
    sys.stdin = io.TextIOWrapper(io.BytesIO(json.dumps(event).encode()))
    hook._Hook().handle(["claude-code"])
print(reached, {"onnxruntime", "pydantic_ai", "perdure.loop"} & sys.modules.keys())
"""
    ran = run([sys.executable, "-c", program], home, {"PERDURE_EMBEDDER": ""}, json.dumps(events))
    assert ran.out == "[] set()\n", ran.err
    assert len(agent.actions()) == len(told(agent, "command.started")) == 250
