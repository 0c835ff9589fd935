"""The examples that are programs. `make examples` runs them at full size."""

import json
import os
import re
import runpy
import sys
from pathlib import Path

import pytest

import real_hosts
from support import mypy, python, run

EXAMPLES = Path(__file__).parent.parent / "examples"
pytestmark = pytest.mark.slow


@pytest.mark.sqlite
def test_the_support_example_holds_its_claims_at_a_small_size(home):
    ran = run([sys.executable, EXAMPLES / "support/run.py", "100"], home)
    assert ran.code == 0, ran.out + ran.err
    assert json.loads(ran.out.splitlines()[-1])["refunded"] == 100


@pytest.mark.sqlite
def test_the_proxy_example_catches_a_silent_failure_and_survives_a_kill(home):
    ran = run([sys.executable, EXAMPLES / "proxy/run.py"], home)
    assert ran.code == 0, ran.out + ran.err
    assert "top_up(ana, 40): refuted, as an error. The file has 60." in ran.out
    assert "top_up(ana, 50): no answer" in ran.out and ran.out.endswith("and has 150.\n")


@pytest.mark.sqlite
def test_a_job_goes_through_three_sessions_of_claude_code(home, monkeypatch):
    if not (claude := real_hosts.program("claude-code")):
        pytest.skip("needs Claude Code, and CODING_AGENTS=FOLDER")
    monkeypatch.setenv("PATH", f"{Path(claude).parent}{os.pathsep}{os.environ['PATH']}")
    ran = run([sys.executable, EXAMPLES / "coding/run.py"], home)
    assert ran.code == 0, ran.out + ran.err
    _, _, second, third, last = (" ".join(part.replace(">", "").split()) for part in re.split(r"\n\d\. ", ran.out))
    assert "1 test failed: test_cart.Cart.test_discount" in second and "takes the percentage off as dollars" in second
    assert re.search(r"to_cents in money.py changed in commit \w+ \(Round to the nearest cent\) by Teammate", second)
    assert '[done on the branch "worktree-discount", not judged on this one' in third
    assert "other work on the branch" in third and third.count("Write cart.py") == 1
    assert "verified A discount is a percentage" in last and "[verified" not in third.partition("## Goals")[0]


@pytest.mark.parametrize("name", ["support", "migrate", "proxy", "coding"])
def test_an_example_passes_a_users_strict_mypy(home, name):
    ran = mypy(EXAMPLES / name, home)
    assert ran.code == 0, ran.out


def test_the_generated_export_has_the_shape_that_mem0_writes(home):
    pytest.importorskip("mem0", reason="Mem0 is not installed")
    exported = python(
        "import json, pathlib; from perdure.lab import peers\n"
        "memory = peers.mem0(pathlib.Path('mem0').resolve(), lambda text: [1, 0], dimensions=2)\n"
        "text = 'Is allergic to peanuts and shellfish'\n"
        "memory.add(text, user_id='user-0', metadata={'generated': True}, infer=False)\n"
        "print(json.dumps(memory.get_all(filters={'user_id': 'user-0'})))",
        home,
    )
    runpy.run_path(str(EXAMPLES / "migrate/old_memories.py"))["write_mem0"](home / "ours.json")
    theirs, ours = json.loads(exported.out), json.loads((home / "ours.json").read_text())
    assert [*ours] == [*theirs] and [*ours["results"][0]] == [*theirs["results"][0]]
    differing = {name for name, value in theirs["results"][0].items() if value != ours["results"][0][name]}
    assert differing == {"id", "created_at", "updated_at"}
