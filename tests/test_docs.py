"""The docs' examples run, their links lead somewhere, and they leave out no kind of check or crash point."""

import os
import re
import sys
from pathlib import Path

import pytest

from perdure.checks.base import KINDS

import forks
import transcripts
from support import ROOT, libraries_in, python

PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
EXAMPLES = {
    f"{name}-{number}": code
    for name, path in PAGES.items()
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL), 1)
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_example_runs(home, example):
    ran = python(EXAMPLES[example], home, libraries=libraries_in(EXAMPLES[example]))
    assert ran.code == 0, ran.err


def test_the_tutorial_prints_what_it_shows(home):
    text = PAGES["tutorial.md"].read_text()
    (home / "task.toml").write_text(re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1])
    path = f"{forks.perdure_folder()}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    transcripts.play(text, home, {"PATH": path})
    assert (home / "VERSION").read_text() == "2\n"


def test_every_kind_and_crash_point_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    points = set(re.findall(r'crash[._]point[(=]"([\w.]+)"', source))
    assert "verdict.writing" in points and "job.leased" in points
    for page, pattern, names in [("checks.md", "| `{}` |", KINDS), ("guarantees.md", "`{}`", points)]:
        assert [name for name in names if pattern.format(name) not in PAGES[page].read_text()] == []


def prose(path):
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text())


def anchors(path):
    """As GitHub makes them, but for the numbered ones of repeated headings, which shift when a page is edited."""
    return {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in re.findall(r"(?m)^#+ (.*)", prose(path))}


@pytest.mark.parametrize(
    "page", [*PAGES.values(), *sorted(ROOT.glob("examples/*/*.md"))], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in re.findall(r"\]\(([^):]+)\)", prose(page)) if not leads_somewhere(link)] == []
