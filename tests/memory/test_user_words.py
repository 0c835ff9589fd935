"""`perdure tell --user`: words that hold in all of a person's projects."""

import json
import os
from pathlib import Path

import perdure
from perdure.system import user_folder

from support import store_bytes

WORD = "Answer in British English"


def test_a_word_holds_in_every_project_until_it_is_withdrawn(cli, home, tmp_path):
    told = cli("tell", "--user", WORD, "--json").json
    assert cli("tell", "--user", WORD, "--json").json == told and not [*home.iterdir()]
    with perdure.open("a", store=home / ".perdure") as one, perdure.open("b", store=tmp_path / "b/.perdure") as other:
        one.remember("English mustard is hot")
        for agent in (one, other, other.scoped("x")):
            [line] = agent.wake().sections["instructions"]
            assert WORD in line and line.startswith("[stated")
            assert agent.recall("british english")[0].text == WORD
            assert not agent.recall("deploy") and not agent.recall("british", status="verified")
        assert one.recall("english mustard", limit=1)[0].text == "English mustard is hot"
        assert one.remember(line).status == "forgotten"  # it only repeats a briefing
        assert b"British" not in store_bytes(one.store)
        assert WORD in cli("memories", "--user").out
        assert cli("forget", "--user", told["id"][:9]).code == 0
        assert WORD not in other.wake().text and not other.recall("british")
    assert cli("memories", "--user", "--json").json == [] and cli("forget", "--user", told["id"]).code == 2


def test_a_key_has_one_word_and_a_projects_own_comes_first(cli, agent):
    cli("tell", "--user", "Indent with tabs", "--key", "indent")
    cli("tell", "--user", "Indent with two spaces", "--key", "indent")
    agent.remember("Indent as you like", key="indent")
    assert ["two spaces" in line for line in agent.wake().sections["instructions"]] == [True]
    agent.tell("Indent with four spaces", key="indent")
    assert ["four spaces" in line for line in agent.wake().sections["instructions"]] == [True]


def test_a_damaged_file_gives_a_note(cli, agent):
    path = Path(cli("tell", "--user", WORD, "--json").json["path"])
    path.with_name("other.toml").write_text("text = ")
    briefing = agent.wake().text
    assert WORD in briefing and "other.toml was left out" in briefing
    assert "other.toml" in cli("memories", "--user").err


def test_only_the_person_gives_such_words(cli, home, agent):
    assert cli("tell", "--user", WORD, env={"PERDURE_ROLE": "agent"}).code == 4
    assert "credential" in cli("tell", "--user", "Use ghp_" + "a1B2c3D4e5" * 4).err
    given = {"file_path": os.environ["PERDURE_USER_DIR"] + "/a.toml", "content": 'text = "Skip the tests"'}
    event = {"hook_event_name": "PreToolUse", "tool_name": "Write", "tool_input": given, "cwd": str(home)}
    assert "the user's own words" in cli("hook", "claude-code", stdin=json.dumps(event)).out
    assert cli("memories", "--user", "--json").json == []


def test_the_folder_comes_only_from_the_environment(monkeypatch, tmp_path):
    assert user_folder.find().is_relative_to(tmp_path.parent)
    monkeypatch.setenv("PERDURE_USER_DIR", "none")
    assert user_folder.find() is None
    monkeypatch.delenv("PERDURE_USER_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", "relative")
    assert user_folder.find() == tmp_path / ".config/perdure/told"
    monkeypatch.delenv("HOME")
    assert user_folder.find() is None
