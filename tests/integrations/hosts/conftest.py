"""What the tests with real coding agents share."""

import subprocess
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def folders():
    """A user's home and a project. Not under /tmp, where Codex will not keep its helper programs."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:
        project = Path(top, "mon café")
        (project / "tests").mkdir(parents=True)
        (project / "tests/check.sh").write_text("grep -q 43 VERSION\n")
        (project / "VERSION").write_text("41\n")
        subprocess.run(["git", "init", "-q"], cwd=project, check=True)
        yield Path(top, "user"), project
