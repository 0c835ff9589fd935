"""`--help` has examples that the commands accept, and a real shell completes commands, flags, ids and agents."""

import os
import random
import shlex
import sys
from pathlib import Path

import pytest
import typer
from rich.cells import cell_len
from rich.text import Text

from perdure.cli import invocation, parameters, welcome
from perdure.cli.app import MODULES, _groups, tree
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


@pytest.mark.parametrize("name", ["run", "install", "goal add"])
def test_a_command_without_its_argument_shows_an_example(cli, name):
    assert cli(*name.split()).err.endswith(f"For example: {EXAMPLES[name][0]}\n")


def test_the_bare_command_fits_a_narrow_screen_and_offers_only_what_exists(cli):
    bare, everything = cli(), cli("--help").out
    assert bare.code == 0 and max(map(len, bare.out.splitlines())) < 80 and len(bare.out.splitlines()) <= 30
    for line in (line for way in welcome.WAYS.values() for line in way):
        (name, *words), _ = invocation.arrange(shlex.split(line)[1:])
        assert line in bare.out and commands()[name].make_context(name, words)
    assert all(f"\n  {name} " in bare.out and name in commands() for name in welcome.EVERYDAY)
    assert "fleet" in everything and "fleet" not in bare.out


def test_a_line_that_is_read_without_typer_means_what_it_would_with_it():
    chance, read = random.Random(24), 0
    odd = ["-", "--", "-5", "", "1_0", " 7", "2.5", "x=y", "--json", "--json=1", "--agent=", "-n3", "-n=3", "-h"]
    for command in (one for group in _groups(None) for one in group.members):
        name, own = " ".join(command.words), command.parameters
        pool = odd + [word for one in own for flag in one.flags for word in (flag, f"{flag}=4")]
        for example in EXAMPLES[name]:
            words = invocation.arrange(shlex.split(example)[1:])[0][len(command.words) :]
            for extra in (0, 1, 1, 2, 2, 3):
                line = [*words]
                for word in chance.choices(pool, k=extra):
                    line.insert(chance.randint(0, len(line)), word)
                if (given := parameters.read(own, line)) is not None:
                    theirs = commands()[name]
                    with theirs.make_context(name, [*line]) as context:
                        assert theirs.invoke(context)[1] == given, line
                    read += 1
    assert read > 200


@pytest.mark.slow
@pytest.mark.sqlite
@pytest.mark.parametrize("words", [["status"], ["recall", "port", "-n", "3"]])
def test_a_look_at_the_store_loads_no_heavy_library(cli, home, words):
    (home / "PORT").write_text("5432")
    assert cli("do", "Move the port", "--expect", "file PORT equals=5432 fact=port").code == 0
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from perdure.cli import main; main()"
    *shown, loaded = run([sys.executable, "-c", code, *words], home, {"PERDURE_EMBEDDER": "none"}).out.splitlines()
    assert "5432" in "".join(shown)
    heavy = "typer pydantic rich.console rich.text httpx2 numpy asyncio subprocess inspect dataclasses perdure.loop"
    assert not {*heavy.split()} & {*loaded.split()}


def test_lines_are_styled_only_for_a_terminal_and_cut_to_its_width(cli):
    cli("remember", "寿司 " * 40)
    plain, coloured, mono = (
        cli("status", env={"COLUMNS": "60", "TERM": "xterm", **more}).out
        for more in ({}, {"FORCE_COLOR": "1"}, {"FORCE_COLOR": "1", "NO_COLOR": "1"})
    )
    assert "\x1b" not in plain and cell_len(plain.splitlines()[-1]) == 60 and "…  just now" in plain
    assert "\x1b[33m? unverified" in coloured and "\x1b[33m" not in mono and "\x1b[1m" in mono
    assert Text.from_ansi(coloured).plain.split() == plain.split()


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
