"""`perdure install`: it adds what is perdure's to a host's settings, and leaves every other byte alone."""

import codecs
import json
import os
import subprocess
import sys
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import perdure
from perdure.integrations import hosts
from perdure.integrations.hosts import install, jsonc

OPTIONS = ["--store", "/work space/.perdure", "--agent", "bot"]
THEIRS = {"type": "command", "command": "./format.sh"}


def apply(host, home, options=OPTIONS):
    for file in install.plan(hosts.named(host), home, options, server=True):
        file.save()


def files(home):
    return {str(path.relative_to(home)): path.read_bytes() for path in home.rglob("*") if path.is_file()}


def put(home, name, data):
    (home / name).parent.mkdir(exist_ok=True)
    (home / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return home / name


@pytest.mark.sqlite
@pytest.mark.parametrize("host", ["claude-code", "codex", "gemini"])
def test_the_installed_command_works_from_anywhere_and_leaves_with_uninstall(cli, home, host):
    dialect = hosts.named(host)
    assert cli("install", host, "--agent", "bot").code == 0
    with perdure.open("bot", store=home / ".perdure") as agent:
        agent.tell("Never deploy on a Friday")
    hooks = json.loads((home / dialect.hooks_file).read_text())["hooks"]
    assert set(hooks) == set(dialect.moments)
    [hook] = hooks["SessionStart"][0]["hooks"]
    assert hook["timeout"] == (60_000 if host == "gemini" else 60)
    event = json.dumps({"hook_event_name": "SessionStart", "cwd": "/"})
    ran = subprocess.run(hook["command"], shell=True, cwd="/", env={}, input=event, text=True, capture_output=True)
    assert "Never deploy on a Friday" in ran.stdout
    text = (home / dialect.servers_file).read_text()
    server = (tomllib.loads(text)["mcp_servers"] if host == "codex" else json.loads(text)["mcpServers"])["perdure"]
    assert server["args"][-7:] == ["mcp", "--store", str(home / ".perdure"), "--agent", "bot", "--workspace", str(home)]
    assert cli("install", host, "--uninstall").code == 0
    assert [path.name for path in home.iterdir()] == [".perdure"]


def test_a_dry_run_shows_the_change_and_makes_none(cli, home):
    put(home, ".gemini/settings.json", '{\n  "key": "private",\n  "ui": {}\n}\n')
    before, ran = files(home), cli("install", "gemini", "--dry-run")
    assert "would be changed" in ran.out and '+    "BeforeTool": [' in ran.out and "private" not in ran.out
    assert files(home) == before


SAVED = {
    "plain": json.dumps({"model": "x", "hooks": {"SessionStart": [{"hooks": [THEIRS]}]}}, indent=2) + "\n",
    "one line": json.dumps({"hooks": {"SessionStart": [{"hooks": [THEIRS]}]}, "mcpServers": {"a": {"command": "é"}}}),
    "comments": '// me\n{\n\t"u": "http://a/*b*/", /* why */\n\t"hooks": {\n\t\t"enabled": true // on\n\t} // end\n}',
    "trailing commas": '{\n    "a": [1,],\n    "hooks": {"SessionEnd": [{"hooks": []},],},\n}\n',
    "only a comment inside": "{\n  // nothing yet\n}\n",
    "bom and crlf": codecs.BOM_UTF8 + b'{\r\n  "a": 1.50\r\n}\r\n',
    "utf-16": '{\r\n  "a": "é"\r\n}'.encode("utf-16"),
    "latin-1": b'{\n  "a": "caf\xe9"\n}\n',
}


@pytest.mark.parametrize("name", SAVED)
def test_settings_as_people_save_them_survive_to_the_byte(home, name):
    path = put(home, ".gemini/settings.json", SAVED[name])
    original = path.read_bytes()
    apply("gemini", home)
    once = path.read_bytes()
    value = jsonc.Document(once.decode("utf-16" if name == "utf-16" else "utf-8-sig", "replace")).value
    assert (
        "perdure" in value["mcpServers"] and "hook gemini" in value["hooks"]["SessionStart"][-1]["hooks"][0]["command"]
    )
    assert name != "bom and crlf" or once.count(b"\n") == once.count(b"\r\n")
    apply("gemini", home)
    assert path.read_bytes() == once
    apply("gemini", home, ["--agent", "another"])
    assert len(path.read_bytes()) < len(once)
    apply("gemini", home, None)
    assert path.read_bytes() == original


@pytest.mark.parametrize(
    "text",
    [
        '# mine\nmodel = "x"  # why\n\n[mcp_servers.other]\ncommand = "a"\n\n[tui]\nanimations = false\n',
        'model = "x"\r\n',
        'model = "x" # no final newline',
        'mcp_servers.other.command = "a"\n',
        'mcp_servers = { other = { command = "a" } }\n',
    ],
)
def test_codex_keeps_its_configuration(home, text):
    path = put(home, ".codex/config.toml", text)
    apply("codex", home)
    apply("codex", home, ["--agent", "another"])
    assert tomllib.loads(path.read_text())["mcp_servers"]["perdure"]["args"][-1] == "another"
    apply("codex", home, None)
    assert tomllib.loads(path.read_text()) == tomllib.loads(text)
    assert "{" in text or path.read_bytes() == text.encode()


def test_what_the_user_added_beside_perdures_entries_stays(home):
    apply("gemini", home)
    path = home / ".gemini/settings.json"
    value = json.loads(path.read_text())
    value["hooks"]["AfterTool"][0]["hooks"].append(THEIRS)
    value["mcpServers"]["perdure"]["trust"] = True
    path.write_text(json.dumps(value))
    apply("gemini", home, ["--agent", "another"])
    assert json.loads(path.read_text())["mcpServers"]["perdure"]["trust"]
    apply("gemini", home, None)
    assert [group["hooks"] for groups in json.loads(path.read_text())["hooks"].values() for group in groups] == [
        [THEIRS]
    ]


def test_a_link_and_a_mode_are_kept(home):
    target = put(home, "dotfiles/mcp.json", "{}\n")
    target.chmod(0o640)
    (home / ".mcp.json").symlink_to(target)
    for options in (OPTIONS, None):
        apply("claude-code", home, options)
        assert (home / ".mcp.json").is_symlink() and target.stat().st_mode & 0o777 == 0o640
        assert ("perdure" in target.read_text()) == bool(options)


@pytest.mark.parametrize(
    ("host", "name", "text", "why"),
    [
        ("claude-code", ".mcp.json", '{\n"a": 1\n"b": 2}', "line 3"),
        ("claude-code", ".mcp.json", '{"mcpServers": {"perdure": {"command": "other"}}}', "another MCP server"),
        ("gemini", ".gemini/settings.json", "[]", "JSON object"),
        ("gemini", ".gemini/settings.json", '{"hooks": {"BeforeTool": 1}}', "must be a list"),
        ("gemini", ".gemini/settings.json", '{"a": 1} /* never closed', "Extra data"),
        ("gemini", ".gemini/settings.json", "[" * 5000, "recursion"),
        ("codex", ".codex/config.toml", "model = ", "Invalid value"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_edited_is_refused_and_none_is_changed(home, host, name, text, why):
    put(home, name, text)
    with pytest.raises(perdure.BadInput, match=f"cannot edit {name}.*{why}"):
        apply(host, home)
    assert files(home) == {name: text.encode()}


def test_install_is_the_operators_and_for_one_project(cli, home):
    assert cli("install", "codex", env={"PERDURE_ROLE": "agent"}).code == 4
    assert "every project" in cli("install", "codex", env={"HOME": str(home)}).err
    assert "did you mean `claude-code`" in cli("install", "claude").err
    assert files(home) == {}


@pytest.mark.parametrize("portable", [[], ["--portable"]])
@pytest.mark.parametrize("host", hosts.NAMES)
def test_a_second_install_changes_nothing_and_uninstall_leaves_nothing(cli, home, host, portable):
    first = cli("install", host, *portable, "--json").json["files"]
    assert {one["change"] for one in first} == {"created"}
    assert not portable or not any(path in one["diff"] for one in first for path in ("mon caf", sys.prefix))
    assert {one["change"] for one in cli("install", host, *portable, "--json").json["files"]} == {"unchanged"}
    assert cli("install", host, "--uninstall").code == 0
    assert {path.name for path in home.iterdir()} <= {".perdure"}


def test_the_other_hosts_own_settings_are_kept(home):
    theirs = {
        ".cursor/hooks.json": '{\n  "version": 1,\n  "hooks": {\n    "stop": [{"command": "./a.sh"}]\n  }\n}\n',
        "opencode.jsonc": '{\n  // mine\n  "mcp": {\n    "a": {"type": "remote"}\n  }\n}\n',
    }
    for name, text in theirs.items():
        put(home, name, text)
    for host in ("cursor", "opencode"):
        apply(host, home)
    assert len(json.loads((home / ".cursor/hooks.json").read_text())["hooks"]["stop"]) == 2
    assert "mcp" in jsonc.Document((home / "opencode.jsonc").read_text()).value["mcp"]["perdure"]["command"]
    (script := home / ".opencode/plugins/perdure.js").write_text(theirs.setdefault(str(script.relative_to(home)), "//"))
    with pytest.raises(perdure.BadInput, match="did not write it"):
        apply("opencode", home)
    for host in ("cursor", "opencode"):
        apply(host, home, None)
    assert files(home) == {name: text.encode() for name, text in theirs.items()}


def test_claude_code_has_one_set_of_hooks(cli, home):
    for portable, name in (([], "settings.local.json"), (["--portable"], "settings.json"), ([], "settings.local.json")):
        cli("install", "claude-code", *portable)
        assert [path.name for path in (home / ".claude").iterdir()] == [name]


def test_codex_passes_its_server_the_database(home):
    put(home, ".codex/config.toml", '[mcp_servers.perdure]\ncommand = "perdure"\nenv_vars = ["MINE"]\n')
    apply("codex", home, ["--agent", "bot"])
    passed = tomllib.loads((home / ".codex/config.toml").read_text())["mcp_servers"]["perdure"]["env_vars"]
    assert {"MINE", "PERDURE_STORE", "PGPASSWORD"} <= {*passed}


def repository(folder):
    subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


def briefing_in(folder, hooks_file, user):
    """From the installed command, with no more than a host gives it."""
    command = json.loads(hooks_file.read_text())["hooks"]["SessionStart"][0]["hooks"][0]["command"]
    env = {"HOME": str(user), "PATH": os.path.dirname(sys.executable)}
    event = json.dumps({"hook_event_name": "SessionStart", "cwd": str(folder)})
    return subprocess.run(command, shell=True, cwd=folder, env=env, input=event, text=True, capture_output=True).stdout


@pytest.mark.sqlite
@pytest.mark.parametrize("portable", [[], ["--portable"]])
def test_two_repositories_below_a_store_each_get_their_own(cli, home, agent, portable):
    agent.sleep("Work in the home folder")
    one, other = repository(home / "one"), repository(home / "other")
    for project in (one, other):
        assert "was left alone" in cli("install", "codex", *portable, cwd=project, env={"HOME": str(home)}).err
    cli("sleep", "The quokka is half done", cwd=one)
    (one / "src").mkdir()
    assert "quokka" in briefing_in(one / "src", one / ".codex/hooks.json", home)
    assert "Handover" not in (told := briefing_in(other, other / ".codex/hooks.json", home)) and "Briefing" in told
    assert cli("install", "codex", "--store", home / ".perdure", "--json", cwd=one).json["store"] == str(agent.store)


@pytest.mark.sqlite
def test_portable_hooks_find_the_repository_that_they_run_in(cli, home, agent, tmp_path):
    project, who = repository(home / "project"), ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    cli("install", "codex", "--portable", cwd=project)
    cli("tell", "Never deploy on a Friday", cwd=project)
    for words in (["add", "-A"], ["commit", "-qm", "Add"], ["worktree", "add", "-q", tmp_path / "tree"]):
        subprocess.run(["git", *who, *words], cwd=project, check=True)
    hooks = project / ".codex/hooks.json"
    assert "Friday" in briefing_in(tmp_path / "tree", hooks, home)
    (home / "downloads").mkdir()
    assert briefing_in(home / "downloads", hooks, home) == "{}\n" and not [*(home / "downloads").iterdir()]
    assert "no git repository" in cli("mcp", "--here", cwd=home / "downloads", env={"HOME": str(home)}).err
    assert "whole repository" in cli("install", "codex", "--portable", cwd=project / ".codex").err


_VALUES = st.recursive(
    st.none() | st.integers() | st.text('a"/*\\{,é', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab/", max_size=2), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60)
@given(st.dictionaries(st.text("ab/", max_size=2), _VALUES, min_size=1), st.sampled_from([None, 0, 4]), st.data())
def test_an_edit_to_json_agrees_with_the_standard_parser(value, indent, data):
    document = jsonc.Document(text := json.dumps(value, indent=indent))
    document.add([], "new", added := data.draw(_VALUES))
    assert json.loads(document.text) == value | {"new": added}
    document.remove(["new"])
    assert document.text == text
    document.remove([gone := data.draw(st.sampled_from(sorted(value)))])
    assert json.loads(document.text) == {key: item for key, item in value.items() if key != gone}
