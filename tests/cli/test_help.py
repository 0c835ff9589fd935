"""`--help` has examples that the commands accept, and a real shell completes commands, flags, ids and agents."""

import os
import shlex
import sys
from pathlib import Path

import pytest
import typer

from perdure.cli import invocation
from perdure.cli.app import MODULES, tree
from perdure.cli.help import EXAMPLES

import forks
from support import run
from surface import commands


def test_every_command_is_found_in_its_own_module():
    for names in map(str.split, MODULES.values()):
        assert {*typer.main.get_command(tree(names[0])).commands} == {*names}


def test_every_command_has_examples_that_it_accepts():
    assert {*EXAMPLES} == {*commands()}
    for name, command in commands().items():
        for example in EXAMPLES[name]:
            assert f"{example} ".startswith(f"perdure {name} ")
            words, _ = invocation.arrange(shlex.split(example)[1:])
            command.make_context(name, words[len(name.split()) :])


@pytest.mark.parametrize(("words", "shown"), [([], "do"), (["do"], "do"), (["goal"], "goal add")])
def test_help_shows_an_example_on_one_line(cli, words, shown):
    assert f"\n  {EXAMPLES[shown][0]}\n" in cli(*words, "--help").out


@pytest.mark.slow
def test_bash_completes(agent, home):
    known = agent.remember("The shop opens at nine").id[:9]
    script = """
        source <(perdure --show-completion)
        PATH=$FORKED:$PATH  # the real program has found out its shell, and forks of it do the rest
        for line in "perdure check" "perdure goal a" "perdure do --ens" "perdure why m" "perdure status --agent d"; do
            read -ra COMP_WORDS <<<"$line"
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _perdure_completion perdure
            echo "${COMPREPLY[@]}"
        done
    """
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    ran = run(["bash", "-c", script], home, {"PATH": path, "FORKED": str(forks.perdure_folder())})
    assert ran.out.splitlines() == ["checkpoint checkpoints", "add abandon", "--ensure", known, "default"], ran.err
