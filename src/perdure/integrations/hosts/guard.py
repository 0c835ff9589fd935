"""What a host's model is denied: the operator's commands, pinned files and the store."""

from __future__ import annotations

import os
from itertools import pairwise

from perdure.authority.context import Context
from perdure.integrations.hosts import shell
from perdure.integrations.hosts.dialect import Event
from perdure.system.text import one_line

AS_AGENT = "PERDURE_ROLE=agent"
# A host's shell gives `perdure` the operator's authority. These commands do the same with either.
HARMLESS = (
    *("status", "actions", "log", "why", "recall", "memories", "get", "wake", "sleep", "inbox", "checkpoint", "diff"),
    *("goal list", "identity show", "state list", "state get", "agent show"),
)
# These are an agent's too, but would be recorded as the operator's own word or check.
AS_AGENT_ONLY = (
    *("remember", "made", "verify", "retract", "recheck", "do", "send", "checkpoints"),
    *("goal add", "goal check", "identity edit", "state set", "agent save"),
)
_TAKE_A_VALUE = ("--store", "--agent", "--scope")


def operators_command(event: Event) -> str | None:
    """Why the call is denied, if it runs a `perdure` command that is not on the agent's allow-list."""
    if "perdure" not in (event.command or ""):
        return None
    inherited = f"PERDURE_ROLE={os.environ.get('PERDURE_ROLE')}"  # the host gives its shell what it gives a hook
    for simple in shell.commands(event.command or "", event.cwd):
        words = simple.arguments[: simple.arguments.index("--")] if "--" in simple.arguments else simple.arguments
        named = [word for flag, word in pairwise(["", *words]) if word[:1] != "-" and flag not in _TAKE_A_VALUE]
        roles = [variable for variable in simple.variables if variable.startswith("PERDURE_ROLE=")]
        if simple.program != "perdure" or not named or words[len(named) :] in (["--help"], ["-h"]):
            continue
        spellings = {named[0], " ".join(named[:2])}
        is_group = any(one.startswith(named[0] + " ") for one in (*HARMLESS, *AS_AGENT_ONLY))
        command = one_line(" ".join(named[: 1 + is_group]), 60)
        if spellings.intersection(AS_AGENT_ONLY):
            if (roles or [inherited])[-1] != AS_AGENT:
                return (
                    f"`perdure {command}` would run with the operator's authority here. "
                    f"The perdure MCP tools, or `{AS_AGENT} perdure {command} …`, have an agent's."
                )
        elif not spellings.intersection(HARMLESS):
            return f"`perdure {command}` is not among an agent's commands. The user runs it in their own terminal."
    return None


def written(event: Event) -> list[str]:
    if event.command is None:
        return [os.path.join(event.cwd, os.path.expanduser(edit.path)) for edit in event.edits]
    return [path for simple in shell.commands(event.command, event.cwd) for path in simple.changed()]


def inside(ctx: Context, path: str) -> str | None:
    """The path from the workspace, with its links followed; None if it is outside."""
    if "\0" in path:
        return None
    relative = os.path.relpath(os.path.realpath(path), os.path.realpath(ctx.workspace))
    return None if relative.split("/")[0] == ".." else relative


def protected_file(ctx: Context, event: Event) -> str | None:
    """Why the call is denied, if it changes a pinned file or the store."""
    if not (paths := [path for path in written(event) if "\0" not in path and path != os.devnull]):
        return None
    from perdure.authority.policy import Need, Policy
    from perdure.goals import protection
    from perdure.system import globs

    # What lies outside the workspace is for the host to judge.
    policy = protection.guarding(Policy(allow=[{"path": "/**"}]), ctx)
    if event.command is not None:
        from glob import glob

        paths = [match for path in paths for match in glob(path) or [path]]
        # Removing or moving a folder takes what is in it.
        if folders := tuple(os.path.join(os.path.realpath(path), "") for path in paths if os.path.isdir(path)):
            kept = [
                str(ctx.store.folder),
                *(one for pin in policy.protected for one in globs.expand(pin, ctx.workspace)),
            ]
            paths += [one for one in kept if os.path.realpath(one).startswith(folders)]
    for path in paths:
        relative = os.path.relpath(path, ctx.workspace)
        verdict, why = policy.judge(Need("write", path if relative[:2] == ".." else relative, True), ctx.ground)
        if verdict == "deny":
            return f"{why}."
    return None
