"""A model's command check, in the read-only sandbox and without one."""

import re
import sys
from pathlib import Path

import pytest

from perdure.checks import Command
from perdure.integrations.mcp import server
from perdure.system import sandbox

from mcp_clients import Model

needs_sandbox = pytest.mark.skipif(bool(sandbox.why_unavailable()), reason="needs bubblewrap")


@needs_sandbox
@pytest.mark.parametrize(("claim", "status"), [("True", "verified"), ("False", "refuted")])
@pytest.mark.slow(both_stores=True)
def test_pytest_is_judged_by_its_tests_and_not_by_its_cache(home, agent, claim, status):
    (home / "pytest.ini").write_text("[pytest]\nfilterwarnings = error\n")
    (home / "test_a.py").write_text(f"def test_a():\n    assert {claim}\n")
    check = Command(f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q")
    assert agent.restricted().remember("The tests pass", check=check).status == status


@needs_sandbox
def test_a_command_that_the_sandbox_stopped_refutes_nothing(home, agent):
    claim = agent.restricted().remember("It builds", check=Command("touch out"))
    assert (claim.status, (home / "out").exists()) == ("unverified", False)
    assert "it tried to write" in claim.evidence[0].seen


def test_without_bubblewrap_the_refusal_names_a_mend_that_works(agent, monkeypatch):
    monkeypatch.setattr(sandbox, "_program", lambda: None)
    model, claim = Model(server(agent)), {"text": "It runs", "check": {"command": "true"}}
    setting, table, file = re.search(
        r"`([^`]*)` under (\S+) in (.*\.toml)", model.refused("remember", **claim)
    ).groups()
    Path(file).write_text(f"{table}\n{setting}\n")
    model("remember", **claim)
    assert [one.status for one in agent.memories()] == ["verified"]
