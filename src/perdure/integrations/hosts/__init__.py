"""Coding agents as hosts: `perdure install HOST` and `perdure hook HOST`. Nothing here is public."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from perdure.system.text import choice

if TYPE_CHECKING:
    from perdure.integrations.hosts.dialect import Dialect

NAMES = ("claude-code", "codex", "gemini")


def named(name: str) -> Dialect:
    dialect: Dialect = import_module(f"{__name__}.{choice(name, 'HOST', NAMES).replace('-', '_')}").DIALECT
    return dialect
