"""A missing extra is mended by whatever installed perdure."""

import sys

import pytest

import perdure
from perdure.system import extras


@pytest.mark.parametrize(
    ("mark", "extra", "command"),
    [
        ("pyvenv.cfg", "mcp", 'pip install ".[mcp]"'),
        ("uv-receipt.toml", "mcp", 'uv tool install --force ".[agents]"'),
        ("pipx_metadata.json", "serve", 'pipx install --force ".[agents,serve]"'),
    ],
)
def test_the_error_names_the_installer_of_this_environment(tmp_path, monkeypatch, mark, extra, command):
    (tmp_path / mark).touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with pytest.raises(perdure.MissingExtra) as raised:
        extras.require(extra, "no_such_module")
    assert str(raised.value).endswith(command)
