"""An approval that a framework's own pause asks for.

A framework's answer says only yes or no, and the call may have changed since it was shown. So each request is noted
as it is asked, and an answer counts only for the very request that it was given to.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from perdure.actions import decisions, views
from perdure.authority import approvals
from perdure.authority.context import Context
from perdure.documents.transcripts import Conversation
from perdure.errors import Forbidden, WrongState
from perdure.records import Action
from perdure.store.tables import actions
from perdure.store.tables.actions import ActionRow
from perdure.system import clock, ids

Request = dict[str, str]  # an `action`, and a `digest` of its attempt and all that its approval is bound to
_SECONDS = 600.0  # the call follows at once


def _request_of(row: ActionRow) -> Request:
    return {"action": row.id, "digest": ids.derived("q", row.id, row.attempts, row.hold.binding)}


def open_request(ctx: Context, action: Action | None) -> Request | None:
    """What a call that has just ended waits for, if that is an approval."""
    if action is None or action.status != "blocked" or action.reason not in ("approval", "expired"):
        return None
    row = actions.TABLE.get(ctx.store, action.id)
    # Another call with its key may have asked for something else since.
    is_this_calls = row is not None and clock.moment(row.updated_at) == action.updated_at
    return _request_of(row) if row and is_this_calls else None


def is_decided(ctx: Context, request: Request) -> bool:
    """Whether it needs no answer any more, since the operator has decided it in perdure."""
    row = actions.TABLE.get(ctx.store, request["action"])
    return row is None or row.status in actions.CLOSED or not approvals.is_undecided(row)


def shown(ctx: Context, request: Request) -> dict[str, Any]:
    """What the person who decides is given. Credentials in it are masked."""
    action = views.public(ctx, actions.TABLE.find(ctx.store, request["action"], ctx.spaces))
    return {"action": action.id, "intent": action.intent, "call": action.command, "checks": action.checks}


def answer(ctx: Context, request: Request, approved: bool) -> bool:
    """False if it came too late, or the operator has denied it. It takes the operator's authority."""
    row = actions.TABLE.get(ctx.store, request["action"])
    if row is None or _request_of(row)["digest"] != request["digest"] or row.hold.denied:
        return False
    with suppress(WrongState):
        decisions.decide(ctx, row.id, approve_for=_SECONDS if approved else None, seen=clock.moment(row.updated_at))
        return True
    return False


class Asked:
    """The requests that one place in a framework's run has made, oldest first. They outlast the process."""

    def __init__(self, ctx: Context, *place: object) -> None:
        self._ctx, self._notes = ctx, Conversation(ctx, f"perdure/asked/{ids.derived('', *place)}")

    def requests(self) -> list[Request]:
        return [entry.message or {} for entry in self._notes.entries()]

    def add(self, request: Request) -> None:
        self._notes.extend([request])

    def approve(self, request: Request) -> bool:
        return request in self.requests() and answer(self._ctx, request, True)

    def deny_last(self) -> None:
        if (requests := self.requests()) and requests[-1]:
            with suppress(Forbidden):  # the run goes on without the call, which stays the operator's to deny
                answer(self._ctx, requests[-1], False)
