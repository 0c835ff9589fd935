"""Memories that are in doubt while the code that they name is otherwise."""

import pytest

from perdure.code import symbols

from repositories import Repository
from support import store_bytes

CONVERT = "def convert(x):\n    return 'STRING'\n"
OTHER = "\n\ndef other():\n    return 1\n"
FILES = {
    "src/m.py": CONVERT + OTHER,
    "src/shapes.ts": "export class Circle { area() { return 3 } }\nexport class Square { area() { return 4 } }\n",
    "tests/test_m.py": "def convert():\n    pass\n",
    "package.json": '{"scripts": {"build": "tsc", "lint": "eslint ."}}',
    "Makefile": "test: build\n\tpytest -q\n\nbuild:\n\tcc a.c\n",
    ".env": "A=1",
    "VERSION": "1",
}


@pytest.fixture
def repo(home):
    return Repository(home, FILES)


def doubt_of(agent, memory):
    agent.wake()
    return next(one.doubt for one in agent.memories() if one.id == memory.id)


@pytest.mark.parametrize(
    ("sentence", "anchors"),
    [
        ("convert() returns STRING", ["src/m.py:convert"]),
        ("`convert` lives in m.py.", ["src/m.py:convert"]),
        ("See src/m.py::other, and m.convert(x)", ["src/m.py:convert", "src/m.py:other"]),
        ("In src/m.py, convert is slow", ["src/m.py:convert"]),
        ("Circle.area is approximate", ["src/shapes.ts:Circle.area"]),
        ("src/m.py has the helpers, and tests/ the tests", ["src/m.py", "tests"]),
        ("Run `npm run build`, then make test", ["package.json:build", "Makefile:test"]),
        ("We convert the other prices, e.g. and/or make sure of it: https://a.example/src/m.py", []),
        ("`area` and `tests`", []),
        ("The release reads `VERSION`", ["VERSION"]),
        ("See [the shapes](src/shapes.ts), or [why](why.md#convert)", ["src/shapes.ts"]),
        ("The key is in .env or ../m.py or /etc/hosts", []),
    ],
)
def test_a_sentence_is_anchored_to_what_it_names(agent, repo, sentence, anchors):
    memory = agent.remember(sentence, anchor=True)
    assert (sorted(memory.anchors), memory.status) == (sorted(anchors), "unverified")


def test_a_change_casts_doubt_that_names_the_commit_and_lifts_when_the_code_comes_back(agent, repo):
    memory = agent.remember("convert() returns STRING", anchor=True)
    resting = agent.remember("So callers can compare it with text", because=memory)
    repo.commit(
        "Tidy", {"src/m.py": f"import os\n\n{CONVERT.replace(chr(39), chr(34))}  # why{OTHER.replace('1', '2')}"}
    )
    assert doubt_of(agent, memory) is None
    repo.git("switch", "-qc", "topic")
    repo.write({"src/m.py": CONVERT.replace("STRING", "TEXT") + OTHER})
    assert doubt_of(agent, memory) == "convert in src/m.py changed in the working tree"
    commit = repo.commit("Return text")
    repo.commit("Something else", {"src/m.py": CONVERT.replace("STRING", "TEXT")})
    assert doubt_of(agent, memory) == f"convert in src/m.py changed in commit {commit} (Return text) by Tester"
    assert "in doubt" in doubt_of(agent, resting)
    repo.git("switch", "-q", "main")
    assert (doubt_of(agent, memory), doubt_of(agent, resting)) == (None, None)


def test_a_check_that_still_holds_does_not_lift_the_doubt(agent, repo):
    check = {"file": "src/m.py", "contains": "def convert("}
    memory = agent.restricted().remember("convert() returns STRING", check=check, anchor=True)
    assert '] "convert() returns STRING"; of which only this is proved' in agent.wake().text
    commit = repo.commit("Return text", {"src/m.py": CONVERT.replace("STRING", "TEXT")})
    assert commit in agent.recall("convert", recheck=True)[0].doubt
    agent.recheck()
    assert commit in doubt_of(agent, memory)
    assert "[in doubt, once verified" in agent.wake().text


def test_code_that_moved_unchanged_is_followed(agent, repo):
    symbol, file = (agent.remember(text, anchor=True) for text in ("convert() is pure", "src/shapes.ts has no tests"))
    repo.git("switch", "-qc", "topic")
    repo.commit(
        "Move",
        {"src/m.py": OTHER, "lib/text.py": CONVERT, "src/shapes.ts": None, "lib/forms.ts": FILES["src/shapes.ts"]},
    )
    assert agent.recheck() == []
    assert sorted(one.anchors for one in agent.memories()) == [["lib/forms.ts"], ["lib/text.py:convert"]]
    repo.git("switch", "-q", "main")
    assert (doubt_of(agent, symbol), doubt_of(agent, file)) == (None, None)
    commit = repo.commit("Drop it", {"src/m.py": OTHER})
    assert doubt_of(agent, symbol).startswith(f"convert in src/m.py is gone, in commit {commit}")


def test_only_its_own_script_counts(agent, repo):
    build, test = (agent.remember(text, anchor=True) for text in ("`npm run build` works", "`make test` works"))
    repo.write(
        {
            "package.json": '{"version": "2", "scripts": {"build": "tsc"}}',
            "Makefile": "# All\ntest: build\n\tpytest -q\n",
        }
    )
    assert agent.recheck() == []
    repo.write({"package.json": '{"scripts": {}}', "Makefile": "test: build\n\tpytest -x\n"})
    assert ("is gone" in doubt_of(agent, build), "changed" in doubt_of(agent, test)) == (True, True)


def test_saying_it_again_or_confirming_it_anchors_it_anew(agent, repo, cli):
    memory = agent.remember("convert() is quick", anchor=True)
    repo.write({"src/m.py": CONVERT.replace("STRING", "TEXT")})
    assert doubt_of(agent, memory)
    assert cli("remember", "convert() is quick", "--anchor").code == 0
    assert doubt_of(agent, memory) is None
    repo.write({"src/m.py": CONVERT})
    assert doubt_of(agent, memory)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("def convert(x:\n    return (1\n", "does not parse"),
        (f"<<<<<<< a\n{CONVERT}=======\nx = 1\n>>>>>>> b\n", "has a conflict"),
    ],
)
def test_a_file_that_cannot_be_read_as_code_gives_a_note_and_no_doubt(agent, repo, text, note):
    memory = agent.remember("convert() returns STRING", anchor=True)
    repo.write({"src/m.py": text})
    assert f"src/m.py {note}" in agent.wake().text
    assert doubt_of(agent, memory) is None


def test_a_rebase_under_way_gives_a_note_and_no_doubt(agent, repo):
    repo.git("switch", "-qc", "topic")
    repo.commit("One", {"Makefile": "one"})
    repo.commit("Two", {"src/m.py": CONVERT.replace("STRING", "TEXT")})
    memory = agent.remember("convert() returns TEXT", anchor=True)
    repo.git("switch", "-q", "main")
    repo.commit("Three", {"Makefile": "three"})
    repo.git("rebase", "main", "topic", check=False)
    assert "A rebase is under way" in agent.wake().text
    assert doubt_of(agent, memory) is None


def test_with_no_git_and_no_grammars_anchors_are_whole_files(home, agent, monkeypatch):
    monkeypatch.setattr(symbols, "has_grammars", lambda: False)
    (home / "m.py").write_text(CONVERT + OTHER)
    memory = agent.remember("convert() returns STRING", anchor=True)
    assert (memory.anchors, doubt_of(agent, memory)) == (["m.py"], None)
    (home / "m.py").write_text(CONVERT)
    assert doubt_of(agent, memory) == "m.py changed"


def test_forgetting_a_memory_forgets_what_it_named(home, agent, repo):
    repo.write({"src/unannounced.py": CONVERT})
    agent.forget(agent.remember("src/unannounced.py is next", anchor=True))
    assert b"unannounced" not in store_bytes(home / ".perdure")


def test_a_sentence_that_comes_back_with_its_branch_is_compared_at_once(agent, repo):
    repo.commit("Settings", {"app.toml": "port = 1"})
    agent.remember("convert() uses port 1", key="port", check="file app.toml at=port equals=1", anchor=True)
    repo.git("switch", "-qc", "topic")
    repo.commit("Another port", {"app.toml": "port = 22"})
    agent.wake()
    repo.git("switch", "-q", "main")
    commit = repo.commit("Return text", {"src/m.py": CONVERT.replace("STRING", "TEXT")})
    assert "[verified" not in agent.wake().text
    assert commit in agent.get("port").doubt


def test_a_keyed_fact_is_anchored_anew_without_its_check(agent, repo):
    check = {"file": "src/m.py", "contains": "def convert("}
    memory = agent.remember("convert() is quick", key="speed", check=check, anchor=True)
    repo.write({"src/m.py": CONVERT.replace("STRING", "TEXT")})
    assert doubt_of(agent, memory)
    agent.remember("convert() is quick", key="speed", anchor=True)
    assert doubt_of(agent, memory) is None


def test_what_git_ignores_is_no_anchor(agent, repo):
    repo.write({".gitignore": ".perdure\ndist/\n*.log\n", "dist/out.js": "a()", "app.log": "Started"})
    memory = agent.remember("src/shapes.ts is built to dist/out.js, and dist/ is logged in app.log", anchor=True)
    assert memory.anchors == ["src/shapes.ts"]
