"""The files that a host's model may not change: those that are pinned, and the store."""

from __future__ import annotations

import os

from perdure import system
from perdure.authority.context import Context
from perdure.authority.policy import Need, Policy
from perdure.goals import protection
from perdure.integrations.hosts.events import Event
from perdure.integrations.hosts.shell import written
from perdure.system import globs


def protected_file(ctx: Context, event: Event) -> str | None:
    """Why the call is denied, if it changes a pinned file or the store."""
    if not (paths := written(event)):
        return None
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
        relative = system.relative(path, ctx.workspace)
        need = Need("write", path if relative[:2] == ".." else relative, True)
        verdict, why = policy.judge(need, ctx.ground)
        if verdict == "deny" and protection.is_allowed_addition(ctx, path):
            verdict, why = Policy(allow=policy.allow).judge(need, ctx.ground)
        if verdict == "deny":
            return f"{why}."
    return None
