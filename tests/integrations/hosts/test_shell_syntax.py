"""Shell lines of unusual length."""

import pytest

from perdure.integrations.hosts import shell_syntax
from perdure.integrations.hosts.shell_syntax import commands


@pytest.mark.slow
@pytest.mark.parametrize("tangle", ["cat <<a " * 10_000, "a=( " * 20_000], ids=lambda one: one[:4])
def test_a_long_malformed_line_is_read_only_in_part(tangle, monkeypatch):
    parser, sizes = shell_syntax._parser(), []

    class Counting:
        def parse(self, source):
            sizes.append(len(source))
            return parser.parse(source)

    monkeypatch.setattr(shell_syntax, "_parser", Counting)
    assert commands(f"rm first\n{tangle}", "/")[0].arguments == ["first"]
    assert max(sizes) < len(tangle)


def test_a_long_here_document_is_read_to_the_command_after_it():
    found = commands("cat > table.md <<END\n" + "| a | b |\n" * 9_000 + "END\nrm last", "/")
    assert [one.program for one in found] == ["cat", "rm"]


def test_a_very_long_pipeline_is_read_as_several():
    found = commands("a |" * 600 + "b && c", "/")
    assert len(found) == 602
    assert shell_syntax._parsed(b"a |" * 600 + b"b").named_child_count == 2
