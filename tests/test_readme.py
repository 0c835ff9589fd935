"""The README's three ways in print what it shows. The coding agent is the real one, with a scripted model."""

import os
import re
import sys

import pytest

import real_hosts
import transcripts
from repositories import Repository
from support import ROOT, python

TEXT = (ROOT / "README.md").read_text()
SPANS = "def parse_span(text):\n    return int(text[:-1])\n"
FILES = {
    "CLAUDE.md": "- Read every duration with `parse_span()`.\n",
    "PLAN.md": "".join(re.findall(r"(?m)^- \[ \].*\n", TEXT)),
    "spans.py": SPANS,
    "hours_test.py": "import spans\nassert spans.HOUR == 3600\n",
    ".gitignore": ".perdure\n__pycache__\n",
}


@pytest.mark.slow
@pytest.mark.skipif(not real_hosts.program("claude-code"), reason="needs Claude Code: source .ci/services")
def test_the_three_ways_in_print_what_is_shown(home, tmp_path):
    (project := home / "project").mkdir()
    Repository(project, FILES).commit("Rename the parser", {"spans.py": SPANS.replace("_span", "")})
    assert "not done" in python(re.search(r"```python\n(.*?)```", TEXT, re.DOTALL)[1], project).out
    hours, changes = (
        ("Bash", {"command": line}) for line in ["echo 'HOUR = 3600' >> spans.py", "echo Hours > CHANGES"]
    )
    with real_hosts.scripted_model("claude-code", [None, hours, None, changes, None], None) as model:
        env = real_hosts.environment("claude-code", tmp_path / "user", project, model.url)
        transcripts.play(TEXT, project, env | {"PATH": f"{os.path.dirname(sys.executable)}:{env['PATH']}"})
