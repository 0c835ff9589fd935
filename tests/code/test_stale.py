"""`perdure stale`, which needs no store."""

import pytest

from repositories import Repository

CODE = "def parse(x):\n    return 1\n\n\ndef render(x):\n    return 2\n\n\ndef old_helper():\n    pass\n"
NOTES = """# Notes
- `parse()` returns a number.
- `render()` in app/core.py is pure.
- Settings are in app/settings.py, and the build goes to dist/out.js.
- Use `old_helper()`, and make sure that `print()` is not left in.
- `scale()` is in app/maths.py.

```sh
npm run build
npm run lint
```
"""
FILES = {
    "app/core.py": CODE,
    "app/settings.py": "A = 1\n",
    "app/maths.py": "def scale(x):\n    return x * 2\n",
    "package.json": '{"scripts": {"build": "tsc", "lint": "eslint"}}',
}
LATER = {
    "app/core.py": CODE.replace("return 1", "return 'one'").replace("2", "2  # why").partition("def old")[0],
    "app/settings.py": None,
    "app/maths.py": None,
    "app/sums.py": FILES["app/maths.py"],
    "package.json": '{"scripts": {"build": "tsc"}}',
}


def lines_of(ran):
    return [one["line"] for one in ran.json["stale"]]


@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_it_lists_the_lines_whose_code_has_gone_or_changed(home, cli, saved):
    (home / "CLAUDE.md").write_text(NOTES, **saved)
    repo = Repository(home, FILES)
    assert (cli("stale", "CLAUDE.md").code, cli("stale", "CLAUDE.md").out) == (0, "0 stale, of 7 lines about code.\n")
    commit = repo.commit("Rework", LATER)
    ran = cli("stale", "CLAUDE.md")
    assert ran.code == 1
    assert f"CLAUDE.md:2: - `parse()` returns a number.\n    parse in app/core.py changed in commit {commit}" in ran.out
    assert "scale in app/maths.py moved to app/sums.py" in ran.out
    assert lines_of(cli("stale", "CLAUDE.md", "--json")) == [2, 4, 5, 6, 10]
    assert not (home / ".perdure").exists()
    assert [one["gone"] for one in cli("stale", "--json").json["stale"]] == [False, True, True, True, True]
    assert ran.out.splitlines()[-4].startswith("CLAUDE.md:2:") and "For the last, the code has changed" in ran.out


def test_a_function_that_changed_in_a_renamed_file_is_not_called_gone(home, cli):
    (home / "CLAUDE.md").write_text("- `parse()` is pure.\n- `render()` is in core.py.\n- Use `old_helper()`.\n")
    twin = "def old_helper():\n    return 0\n"
    repo = Repository(home, {"core.py": CODE, "tests/test_core.py": twin})
    repo.commit("Rename", {"core.py": None, "kernel.py": CODE.replace("return", "yield").partition("def old")[0]})
    parse, render, helper = cli("stale", "--json").json["stale"]
    assert parse["why"][0].startswith("parse in core.py changed, and moved to kernel.py, in commit ")
    assert (parse["gone"], render["gone"], helper["gone"]) == (False, True, True) and "is gone" in helper["why"][0]


def test_with_no_file_it_reads_the_usual_ones_once(home, cli):
    assert "this folder has none of AGENTS.md, CLAUDE.md" in cli("stale").err
    (home / "AGENTS.md").write_text(NOTES)
    (home / "CLAUDE.md").symlink_to("AGENTS.md")
    Repository(home, FILES).commit("Rework", LATER)
    assert [one["file"] for one in cli("stale", "--json").json["stale"]] == ["AGENTS.md"] * 5


def test_a_line_that_was_written_after_a_change_is_stale_only_for_what_is_gone(home, cli):
    repo = Repository(home, FILES)
    repo.commit("Rework", LATER)
    repo.write({"AGENTS.md": NOTES})
    assert "is not committed" in cli("stale", "AGENTS.md").err
    repo.commit("Add notes")
    assert lines_of(cli("stale", "AGENTS.md", "--json")) == [4, 5, 6, 10]


def test_no_git_and_a_shallow_clone_give_a_note(home, cli, tmp_path):
    (origin := tmp_path / "origin").mkdir()
    repo = Repository(origin, FILES | {"CLAUDE.md": NOTES})
    repo.commit("Rework", {"app/core.py": LATER["app/core.py"]})
    repo.git("clone", "-q", "--depth", "1", origin.as_uri(), str(home / "clone"))
    ran = cli("stale", "clone/CLAUDE.md")
    assert (ran.code, "shallow" in ran.err) == (0, True)
    (home / "app").mkdir()
    (home / "notes.md").write_text("See app/gone.py")
    ran = cli("stale", "notes.md")
    assert (ran.code, "no commits" in ran.err, "app/gone.py is gone" in ran.out) == (1, True, True)


@pytest.mark.parametrize(("name", "error"), [("none.md", "No such file"), (".", "not a file"), ("a.bin", "binary")])
def test_what_is_no_file_of_notes_is_refused(home, cli, name, error):
    (home / "a.bin").write_bytes(bytes(range(256)))
    ran = cli("stale", name)
    assert (ran.code, error in ran.err) == (2, True)


def test_a_link_and_a_file_that_is_now_built_are_not_stale(home, cli):
    repo = Repository(home, {"dist/out.js": "a()"})
    repo.commit("Build it instead", {"dist/out.js": None, ".gitignore": "dist/\n"})
    (home / "CLAUDE.md").symlink_to("AGENTS.md")
    repo.commit("Notes", {"AGENTS.md": "The build writes dist/out.js\n", "README.md": "Agents read CLAUDE.md first\n"})
    assert lines_of(cli("stale", "AGENTS.md", "README.md", "--json")) == []


def test_a_products_name_and_a_samples_classes_and_own_functions_raise_no_alarm(home, cli):
    code = "class FastShop:\n    def sell(self): return 1\n\ndef on_sale(): return 1\n"
    sample = "```python\nshop = FastShop()\ndef on_sale():\n    FastShop.sell(shop)\n```\n```sh\nnpm start\n```\n"
    notes = f"# Why FastShop?\n`FastShop` keeps no state.\n{sample}"
    repo = Repository(home, {"fastshop/app.py": code, "README.md": notes, "package.json": "{}"})
    repo.commit("Change both", {"fastshop/app.py": code.replace("1", "2")})
    assert lines_of(cli("stale", "README.md", "--json")) == [2, 6]
