"""perdure's pytest plugin. Every run of pytest loads it, so only its fixtures import perdure."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from perdure import Agent
    from perdure.testing import Trial


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """pytest compiles anew each module that is installed with a plugin, and has no public way to decline that."""
    getattr(early_config.pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("perdure")


@pytest.fixture
def perdure_agent(
    tmp_path: Path, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Agent]:
    """The agent `default` in a new store. `tmp_path` is its workspace and the current folder.

    `perdure.open` and the `perdure` command find the same store during the test.
    """
    import perdure
    from perdure.testing.isolation import variables

    for name, value in variables(tmp_path, tmp_path_factory.mktemp("perdure-user")).items():
        monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    with perdure.open("default", workspace=tmp_path) as agent:
        yield agent


@pytest.fixture
def perdure_crash_test(tmp_path: Path) -> Callable[..., list[Trial]]:
    """`perdure.testing.crash_test`, with its folders under `tmp_path`."""
    from perdure.testing import crash_test

    return functools.partial(crash_test, folder=tmp_path)
