"""The coding agents that `--with` starts: the flags under which each works unattended and reports what it used."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from perdure import system
from perdure.errors import BadInput
from perdure.loop.options import Budget
from perdure.system import children
from perdure.system.text import choice


class Host(NamedTuple):
    command: str
    permits: tuple[str, ...]  # with none of these flags, it may be unable to edit
    reports_cost: bool = False
    reports_with: tuple[str, ...] = ("json", "stream-json")  # with none of these words, it prints no usage


HOSTS = {
    "claude-code": Host(
        "claude -p --output-format stream-json --verbose"
        " --allowedTools Bash,mcp__perdure --permission-mode acceptEdits",
        ("--permission-mode", "--allowedTools", "--allowed-tools", "--dangerously-skip-permissions", "--settings"),
        reports_cost=True,
    ),
    "codex": Host(
        "codex exec --json --sandbox workspace-write --skip-git-repo-check -c approval_policy=never",
        ("--sandbox", "-s", "--full-auto", "--dangerously-bypass-approvals-and-sandbox", "--profile", "-p"),
        reports_with=("--json", "exec"),
    ),
    "gemini": Host(
        "gemini --output-format stream-json --approval-mode yolo --skip-trust", ("--approval-mode", "--yolo", "-y")
    ),
}


def valid_name(name: object) -> str:
    return choice(name, "the coding agent", tuple(HOSTS))


def command_for(name: str, more: Sequence[str] = ()) -> list[str]:
    return [*HOSTS[name].command.split(), *more]


def _recognised(command: children.CommandLine) -> tuple[str, Host, set[str]] | None:
    with suppress(ValueError):
        words = shlex.split(command) if isinstance(command, str) else list(command)
        for name, host in HOSTS.items():
            if words and system.program_name(words[0]) == host.command.partition(" ")[0]:
                return name, host, {part for word in words for part in word.split("=", 1)}
    return None


def advice(command: children.CommandLine) -> str | None:
    if (found := _recognised(command)) and found[2].isdisjoint(found[1].permits):
        return f"This program can edit only if its own settings let it. --with {found[0]} starts it so that it can."
    return None


def require_measurable(command: children.CommandLine, budget: Budget) -> None:
    """Of any other program, only its first round can tell."""
    if not (budget.tokens or budget.cost) or not (found := _recognised(command)):
        return
    name, host, words = found
    if words.isdisjoint(host.reports_with) or (budget.cost and name == "codex" and "--json" not in words):
        raise BadInput(
            f"the budget cannot be measured, since this command does not print what it uses; use --with {name}"
        )
    if budget.cost and not (host.reports_cost or budget.prices):
        raise BadInput(f"`cost` cannot be measured, since {name} reports tokens and no cost; {budget.HOW_TO_PRICE}")


def capped(command: children.CommandLine, dollars: float | None) -> children.CommandLine:
    """Claude Code can stop itself within a round, at what is left of the budget."""
    if (
        dollars is None
        or isinstance(command, str)
        or [*command[:2]] != ["claude", "-p"]
        or "--max-budget-usd" in command
    ):
        return command
    return [*command[:2], "--max-budget-usd", f"{max(dollars, 0.0001):.4f}", *command[2:]]
