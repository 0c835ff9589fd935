"""Plugins as a user has them: a distribution on the path, with the classes that docs/plugins.md shows."""

import json
import re
import shutil
import sys
from datetime import date
from decimal import Decimal
from threading import Event

import pytest

import perdure
from perdure import checks
from perdure.checks import base, custom, isolation
from perdure.integrations import hosts
from perdure.integrations.importers import formats, import_memories
from perdure.system import plugins

from support import PERDURE, ROOT, run

DOCUMENTED = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL))
ENTRY_POINTS = """
[perdure.check_kinds]
lines = acme:Lines
gauge = acme:Gauge
[perdure.hosts]
acme = acme:Acme
[perdure.importers]
diary = acme:Diary
"""
GAUGE = """
import os
print("a plugin that prints")

class Gauge(Check):
    kind, is_remote, env_options = "gauge", True, ("key",)
    own_options = {"port": lambda value, name: int(value), "key": lambda value, name: str(value)}
    world = {"pid": os.getpid}

    def read(self, place):
        print("and prints again")
        return Reading(value=self.spec.get("key") or self.world[self.target]())
"""


class Site:
    """A folder on the path, of this process and of those that `perdure` starts."""

    def __init__(self, folder, home):
        self.folder, self.home = folder, home

    def install(self, name, entry_points, code=""):
        (info := self.folder / f"{name}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(entry_points)
        (self.folder / f"{name}.py").write_text(code)
        self.restart()

    def uninstall(self, name):
        shutil.rmtree(self.folder / f"{name}-1.0.dist-info")
        self.restart()

    def restart(self):
        for group in (base.INSTALLED, custom._INSTALLED, hosts._INSTALLED, formats._INSTALLED):
            group._loaded.clear()
            group._scanned = None
        for module in self.folder.glob("*.py"):
            sys.modules.pop(module.stem, None)
        base._DEFINED.clear()
        plugins._warned.clear()

    def perdure(self, *words, **options):
        return run([*PERDURE, *words], self.home, {"PYTHONPATH": str(self.folder)}, **options)


@pytest.fixture
def site(tmp_path_factory, home, monkeypatch):
    made = Site(tmp_path_factory.mktemp("site"), home)
    monkeypatch.syspath_prepend(made.folder)
    made.install("acme", ENTRY_POINTS, DOCUMENTED + GAUGE)
    yield made
    made.restart()


def world():
    return type(checks.parse("gauge x")).world


def test_a_kind_has_every_spelling_and_may_name_an_option_like_another_kind(site):
    line = checks.parse("gauge depth port=80 equals=1")
    assert (
        line == checks.parse({"port": 80, "gauge": "depth", "equals": "1"}) == type(line)("depth", port=80, equals="1")
    )
    assert repr(line) == "Gauge('depth', port=80, equals='1')"
    for wrong, why in [
        ("gauge depth port=http", "in `port`, invalid literal"),
        ("guage depth", "did you mean `gauge`"),
        ("gauge depth file=x", "has both `gauge` and `file`"),
        ({"file": "x", "_plugin": 1}, "set by perdure"),
    ]:
        with pytest.raises(perdure.BadInput, match=why):
            checks.parse(wrong)


def test_a_read_that_edits_its_options_changes_nothing_that_is_expected(site, agent, monkeypatch):
    check = checks.parse("gauge depth equals=4")
    monkeypatch.setattr(type(check), "read", lambda self, _: checks.Reading(value=self.spec.pop("equals") + "0"))
    assert agent.act("Look", int, expect=[check]).status == "refuted"


def test_a_custom_check_that_yields_is_unreadable(agent, monkeypatch):
    monkeypatch.setitem(custom._probes, "rows", lambda: (row for row in ()))
    assert agent.act("Look", int, expect=["custom rows"]).status != "verified"


def test_built_in_names_look_for_no_plugin(site, agent, home, monkeypatch):
    monkeypatch.setattr(plugins, "_entry_points", None)
    (home / "notes.md").write_text("A note")
    assert agent.act("Look", int, expect=["file notes.md contains=note", {"tree": ".", "same_as": "."}])
    assert hosts.named("codex") and import_memories(agent, home / "notes.md", format="markdown").added == 1


@pytest.mark.parametrize(
    ("read", "matchers", "outcome"),
    [
        (lambda: Decimal("1.5"), "at_least=1 at_most=2", "held"),
        (lambda: {"on": date(2026, 1, 2)}, "at=on matches=^2026 contains=01", "held"),
        (lambda: b"", "sha256=e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", "held"),
        (lambda: None, "exists=false", "held"),
        (lambda: False, "", "failed"),
        (lambda: 1 / 0, "exists=false", "unreadable"),
        (sys.exit, "", "unreadable"),
        (lambda: filter(None, []), "", "unreadable"),
        (ConnectionError, "", "unreadable"),
        (lambda: Event().wait(5), "timeout=0.05", "unreadable"),
    ],
)
def test_whatever_a_kind_reads_is_judged(site, agent, read, matchers, outcome):
    world()["it"] = read
    assert agent.remember("It is so", check=f"gauge it {matchers}").evidence[0].outcome == outcome


def test_a_credential_reaches_the_kind_and_not_the_evidence(site, agent, monkeypatch):
    monkeypatch.setenv("GAUGE_KEY", "opensesame")
    (evidence,) = agent.remember(
        "It is so", check={"gauge": "it", "key": {"env": "GAUGE_KEY"}, "matches": "me$"}
    ).evidence
    assert evidence.outcome == "held" and "opensesame" not in str(evidence)


def test_a_model_needs_a_rule_for_a_plugins_kind(site, agent, home):
    (home / "f").write_text("one\n")
    with pytest.raises(perdure.Forbidden, match="no rule allows `check:lines`"):
        agent.restricted().remember("It has a line", check="lines f")
    (settings := home / ".perdure/settings.toml").write_text('[policy]\nallow = ["check:lines"]')
    with pytest.raises(perdure.Forbidden, match="outside the workspace"):
        agent.restricted().remember("It has a line", check="lines ../f")
    assert agent.restricted().remember("It has a line", check="lines f equals=1").status == "verified"
    settings.write_text("")
    (home / "f").write_text("")
    assert agent.recheck() == []


@pytest.mark.parametrize("fate", ["uninstalled", "broken"])
def test_checks_outlast_their_plugin(site, agent, home, fate):
    sent = []
    # Read as the built-in kind `port`, these would hold: nothing listens there.
    absent, counter = "gauge none port=1 exists=false", "gauge sent port=1 changes_by=1"
    world().update(none=lambda: None, sent=sent.__len__)
    fact = agent.remember("None were sent", key="sent", check="gauge sent port=1")
    goal = agent.goal("Send", done="gauge sent port=1 at_least=1")
    actions = [agent.intend("Send", expect=check, deadline=0, key=check) for check in (absent, counter)]
    agent.export(home / "bundle")
    sent.append(1)
    site.uninstall("acme")
    if fate == "broken":
        site.install("acme", ENTRY_POINTS, "import redis_that_is_gone")

    assert "None were sent" in agent.wake().text
    why = "redis_that_is_gone" if fate == "broken" else "has no `gauge` check"
    assert [(one.status, one.reason, why in one.message) for one in agent.actions()] == [
        ("unknown", "unreadable", True)
    ] * 2
    assert agent.recheck() == [] and agent.goals()[0].status == "active"
    assert all(agent.why(one.id) for one in (fact, goal, *actions))
    with pytest.raises(perdure.BadInput, match="gauge"):
        agent.act("Send", lambda: sent.append(2), expect=counter, key=counter)
    with perdure.open("default", store=home / "elsewhere", embedder=None) as other:
        assert other.import_bundle(home / "bundle").added["memory"] == 1

    if fate == "broken":
        site.uninstall("acme")
    site.install("acme", ENTRY_POINTS, DOCUMENTED + GAUGE)
    world()["sent"] = sent.__len__
    assert agent.act("Send", lambda: sent.append(2), expect=counter, key=counter) and sent == [1]


@pytest.mark.parametrize(
    ("entry", "code", "why"),
    [
        ("odd = bad:Odd", "raise OSError('two\\nlines')", "OSError: two"),
        ("odd = bad:Odd", "import sys; sys.exit(3)", "SystemExit: 3"),
        ("odd = bad:Odd", "Odd = 1", "subclass of Check"),
        ("odd = bad:Odd", "from perdure.checks import Check\nclass Odd(Check): kind = 'odd'", "lacks `read`"),
        ("odd = acme:Lines", "", "named as its `kind`"),
        ("odd = not a module", "", "module:name"),
        ("gauge = acme:Gauge", "", "acme and bad"),
        ("file = acme:Gauge", "", "perdure has that name"),
        ("no equals sign", "", "entry points of bad cannot be read"),
    ],
)
def test_a_broken_plugin_gives_one_line_and_stops_nothing_else(site, caplog, entry, code, why):
    site.install("bad", f"[perdure.check_kinds]\n{entry}", code)
    assert type(checks.parse("file f")) is checks.File and checks.parse("lines f")
    for _ in range(2):
        with pytest.raises(perdure.BadInput, match=r"one of .*lines"):
            checks.parse("zzz f")
    (line,) = caplog.messages
    assert why in line and "bad" in line and "\n" not in line


def test_a_custom_function_comes_from_an_entry_point(site, agent):
    site.install("more", "[perdure.checks]\nmore.one = more:one\nmore.two = more:two", "one = lambda: 1")
    assert agent.remember("It is one", check="custom more.one equals=1").status == "verified"
    with pytest.raises(perdure.BadInput, match=r"the plugin `more.two` of more .* AttributeError"):
        agent.remember("It is two", check="custom more.two")


def test_a_kind_is_judged_in_a_new_process_only_if_that_can_load_it_safely(site, home):
    class Here(checks.Check):
        kind = "here"

        def read(self, place):
            return checks.Reading(value=1)

    class Impostor(Here):
        kind = "file"

    def pid(check, workspace):
        (found,) = isolation.run_all([check], checks.Place(workspace))
        assert found.held, found.evidence
        return found.value

    this = world()["pid"]()
    assert pid(checks.parse("gauge pid"), home) != this
    assert pid(checks.parse("gauge pid"), site.folder) == this
    assert pid(Here("."), home) == 1
    with pytest.raises(perdure.BadInput, match="another class is the kind `file`"):
        Impostor(".")


@pytest.mark.slow
def test_a_task_is_judged_by_a_plugins_kind(site, home):
    (home / "task.toml").write_text('goal = "Write two lines"\ndone = [{ lines = "out", equals = 2 }]\n')
    ran = site.perdure("run", "task.toml", "--json", "--", "sh", "-c", "echo line >> out")
    assert ran.code == 0 and ran.json and (home / "out").read_text() == "line\n" * 2, ran.err


@pytest.mark.slow
def test_a_host_is_installed_and_its_events_are_answered(site, agent, home):
    def send(name, **fields):
        ran = site.perdure("hook", "acme", stdin=json.dumps({"hook_event_name": name, "cwd": str(home)} | fields))
        assert ran.code == 0
        return ran.json

    assert "Acme Coder now works" in site.perdure("install", "acme").out
    assert (
        "hook acme"
        in json.loads((home / ".acme/settings.json").read_text())["hooks"]["Begin"][0]["hooks"][0]["command"]
    )
    call = {"tool_name": "save", "tool_input": {"path": "f", "text": "new"}}
    assert send("ToolCall", **call) == {}
    (home / "f").write_text("new")
    assert send("ToolDone", **call) == {} and [one.status for one in agent.actions()] == ["verified"]
    assert "the plugin `acme` failed: KeyError" in send("ToolCall", tool_name="shell", tool_input={})["systemMessage"]


def test_a_format_is_detected_beside_broken_ones(site, agent, home):
    code = """
from perdure.integrations.importers import Importer
class Bad(Importer):
    detect = lambda self, source: 1 / 0
    read = lambda self, source: ["text"]
"""
    site.install("bad", "[perdure.importers]\nbad = bad:Bad\ngone = bad:Gone", code)
    (home / "d.csv").write_text("DIARY\n2026-03-04 | Moved the queue\n# aside\n")
    ran = site.perdure("import", "d.csv", "--json")
    assert (ran.code, ran.json["format"], ran.json["added"], len(ran.json["skipped"])) == (0, "diary", 1, 1)
    assert sorted(re.findall(r"(?m)^perdure: the plugin `(\w+)`", ran.err)) == ["bad", "gone"]
    with pytest.raises(perdure.BadInput, match=r"the plugin `bad` failed: .* not a Row"):
        import_memories(agent, home / "d.csv", format="bad")


def test_a_command_that_goes_well_loads_no_checks_actions_or_memory(agent, home):
    for name in ("PreToolUse", "PostToolUse"):
        event = {"hook_event_name": name, "tool_name": "Bash", "tool_input": {"command": "ls"}}
        ran = run([*PERDURE, "hook", "claude-code"], home, {"PYTHONPROFILEIMPORTTIME": "1"}, json.dumps(event))
        assert ran.json == {} and not re.search(r"perdure\.(checks|actions|memory)", ran.err)
