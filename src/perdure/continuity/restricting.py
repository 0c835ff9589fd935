"""An agent as a model reaches it from outside the loop: through a server, a hook or a host's own tools."""

from __future__ import annotations

from perdure.authority.context import Context
from perdure.authority.policy import Need
from perdure.checks import following
from perdure.continuity import protection
from perdure.errors import Forbidden
from perdure.system import limits
from perdure.system.text import required


def restrict(ctx: Context, tool: str | None) -> Context:
    policy = following.policy_of(ctx.store.folder)
    if tool is not None:
        verdict, why = policy.judge(Need(required(tool, "the tool", limits.NAME_CHARS)), ctx.ground)
        if verdict != "allow":
            raise Forbidden(f"`{tool}` is not allowed: {why}")
    return ctx.under(protection.guarding(policy, ctx))
