"""The fields of what each command prints with `--json`, from really running it."""

import os
import shlex
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import in_process
import postgres
import surface
import temporal
from daemons import Daemons

# What these hold is the user's own, or is keyed by names that are.
_OPEN = {"value", "result", "payload", "tables", "trace", "variables", "meta", "rows", "heads", "manifest", "facts"}
_TASK = """
goal = "The note is there"
done = [{ file = "note" }]

[[step]]
intent = "Write the note"
run = "echo done > note"
expect = [{ file = "note", fact = "note" }]
"""


def _records():
    named = (item for module in surface.PUBLIC_MODULES[:3] for item in surface.public_names(module).values())
    return {tuple(surface.fields(cls)): cls.__name__ for cls in named if isinstance(cls, type) and surface.fields(cls)}


def _shape(value, records, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _shape(item, records, f"{path}[]")
    elif isinstance(value, dict) and tuple(value) in records:
        yield f"{path or '.'} is {records[tuple(value)]}"
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield f"{path}.{name}"
            yield from () if name in _OPEN else _shape(inner, records, f"{path}.{name}")


class _Session:
    def __init__(self):
        self.lines, self._records = set(), _records()

    def note(self, name, document):
        kind = "a list" if isinstance(document, list) else "one value"
        self.lines |= {f"{name} gives {one}" for one in (kind, *_shape(document, self._records))}
        return document

    def __call__(self, line, fails=False):
        words = shlex.split(line)
        document = in_process.call(["--json", *words], Path.cwd(), dict(os.environ)).json
        assert fails == (isinstance(document, dict) and [*document] == ["error"]), (line, document)
        name = " ".join(words[:2]) if " ".join(words[:2]) in surface.commands() else words[0]
        return self.note("an error" if fails else name, document)


def _work(run):
    Path("task.toml").write_text(_TASK)
    run("run task.toml")
    done = run("do Touch --expect 'file touched' -- touch touched")["id"]
    run(f"undo {done} -- rm touched")
    asked = run("do Ask --key ask --approve --expect 'file asked' -- touch asked")["id"]
    unsure = run("do Try --at-most-once --expect 'file never' -- true")["id"]
    run("remember Rumour --source external")
    run("status")
    run(f"approve {asked}")
    run(f"deny {run('do Other --approve -- true')['id']}")
    run(f"resolve {unsure} --did-not-happen")
    goal = run("""goal add Aim --done 'command "test -f aim" pins=task.toml'""")["id"]
    for line in ["goal list", "goal check", f"goal repin {goal}", f"repin {goal}", f"goal abandon {goal} --reason no"]:
        run(line)
    for line in ["actions", "log", f"why {done}"]:
        run(line)
    run("why nothing", fails=True)


def _memory(run):
    claim = run("remember 'The shop opens at nine' --key opens --value 9")["id"]
    run(f"remember 'So come at ten' --because {claim}")
    Path("note").write_text("changed")
    Path("notes.jsonl").write_text('{"text": "Tea is at four"}\n{"no": "text"}\n')
    run("remember Hello --agent other")
    run(f"verify {run('remember Touched')['id']} --check 'file note'")
    for line in ["tell Hurry", "made task.toml", "recall shop", "memories", "get opens", "recheck", f"retract {claim}"]:
        run(line)
    for line in [f"forget {claim}", "prune --older-than 90d", "grant other", "import notes.jsonl"]:
        run(line)


def _continuity(run):
    for line in ["sleep Later", "send Hello", "inbox", "wake", "identity edit --file note", "identity show"]:
        run(line)
    for line in ["state set page 3", "state get page", "state list"]:
        run(line)
    frozen = run("checkpoint")["id"]
    Path("note").write_text("again")
    for line in ["checkpoints", f"diff {frozen}", f"restore {frozen}"]:
        run(line)


def _stores(run):
    for verb in ["list", "show default", "save default", "open default", "archive other", "unarchive other"]:
        run(f"agent {verb}")
    run("agent delete other")
    for line in ["export ../bundle", "import ../bundle --store ../second", "backup ../copy", "doctor"]:
        run(line)
    run("migrate --store ../copy --to ../moved")
    run("install claude-code --dry-run")
    token = run("token create dashboard --operator")["id"]
    run("token list")
    run(f"token revoke {token}")


def _handoff(run):
    def confirmed(line):
        return run(f"{line} --confirm {run(line)['confirmation']}")

    away = "--store ../away/.perdure"
    os.mkdir("../away")
    run(f"handoff keep-local {run('remember Private')['id']}")
    run(f"handoff invite ../invitation {away}")
    confirmed("handoff send ../out --to ../invitation")
    run("handoff reclaim")
    run(f"handoff receive ../out {away}")
    confirmed(f"handoff return ../back {away}")
    run("handoff receive ../back")
    run("handoff status")


def _browser(run):
    Path(".perdure/settings.toml").write_text("[browser]\nenabled = true\n")
    run(f"approve {run('packet set ada --origin https://example.com --fact name=Ada --confirmation Thanks')['id']}")
    for line in ["packet list", "packet show ada", "packet revoke ada", "packet forget ada"]:
        run(line)
    for verb in ["status", "arm", "disarm", "handoff", "resume", "release", "receipts"]:
        run(f"browser {verb}")
    Path("state.json").write_text('{"cookies": [{"name": "s", "value": "1", "domain": "example.com", "path": "/"}]}')
    for line in ["login https://example.com --state state.json", "status", "logout https://example.com"]:
        run(f"browser {line}")


def _daemon(run):
    daemons = Daemons(Path.cwd())
    try:
        run.note("serve", daemons.serve("task.toml"))
        name = run("ps")[0]["name"]
        for line in [f"stop {name}", f"start {name}", "logs", "stop"]:
            run(line)
    finally:
        daemons.close()


def _lab(run):
    run("lab truth --out ../truth --policy perdure --fault no_fault --seeds 1 --jobs 1")
    run("lab audit ../truth")


def fleet_documents():
    """Apart from the rest, since it needs PostgreSQL and Temporal."""
    run = _Session()
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres.Server(durable=False) as database,
        temporal.Server() as engine,
        temporal.Fleet(Path(folder), database.new_store(), engine) as fleet,
    ):
        fleet.ready(fleet.start())
        task, agent = fleet.write("bot", _TASK), ["--agent", "bot"]
        for verb, *words in [
            ("submit", task, "--wait"),
            ("status",),
            ("fetch", "fetched", *agent),
            ("stop", *agent),
            ("withdraw", task),
        ]:
            ran = fleet.cli("fleet", verb, *words, "--json")
            assert ran.code == 0, ran
            run.note(f"fleet {verb}", ran.json)
    return run.lines


def documents():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PERDURE_")}
    run = _Session()
    with (
        mock.patch.dict(os.environ, environment, clear=True, PERDURE_EMBEDDER="none"),
        tempfile.TemporaryDirectory() as folder,
    ):
        Path(folder, "project", ".perdure").mkdir(parents=True)
        with chdir(Path(folder, "project")):
            for part in (_work, _memory, _continuity, _stores, _browser, _handoff, _daemon, _lab):
                part(run)
    return run.lines
