"""Checks: a probe that reads one thing in the world, and matchers that say what it should be."""

from perdure.checks.base import Check
from perdure.checks.command import Command
from perdure.checks.custom import Custom, register
from perdure.checks.file import File
from perdure.checks.git import Git
from perdure.checks.http import Http
from perdure.checks.link import Link
from perdure.checks.parser import parse
from perdure.checks.port import Port
from perdure.checks.process import Process
from perdure.checks.reading import Place, Reading, Unreadable, missing
from perdure.checks.references import Env
from perdure.checks.sql import Sql
from perdure.checks.symbol import Symbol
from perdure.checks.tools import Mcp
from perdure.checks.tree import Tree

__all__ = [
    "Check",
    "Command",
    "Custom",
    "Env",
    "File",
    "Git",
    "Http",
    "Link",
    "Mcp",
    "Place",
    "Port",
    "Process",
    "Reading",
    "Sql",
    "Symbol",
    "Tree",
    "Unreadable",
    "missing",
    "parse",
    "register",
]
