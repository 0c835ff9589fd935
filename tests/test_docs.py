"""The docs' examples run, and the docs leave out no command, kind of check or crash point."""

import re

import pytest
import typer

from perdure.checks.base import KINDS
from perdure.cli.app import tree
from perdure.system.crash import POINTS

from support import ROOT, python

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLES = {
    f"{name}-{number}": code
    for name, path in PAGES.items()
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL), 1)
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_example_runs(home, example):
    ran = python(EXAMPLES[example], home)
    assert ran.code == 0, ran.err


def test_every_command_kind_and_crash_point_is_documented():
    for page, pattern, names in [
        ("commands.md", "`perdure {}", typer.main.get_command(tree()).commands),
        ("checks.md", "| `{}` |", KINDS),
        ("guarantees.md", "`{}`", POINTS),
    ]:
        assert [name for name in names if pattern.format(name) not in PAGES[page].read_text()] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", PAGES[page].read_text())
    assert [link for link in links if not (PAGES[page].parent / link).exists()] == []
