"""Submitting a form as an action: approved, at most once, and verified only by a confirmation that perdure sees."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from perdure.actions import lifecycle
from perdure.actions.functions import Function
from perdure.actions.request import Request, id_for_key
from perdure.authority.context import Context
from perdure.browser import addresses
from perdure.browser.forms import Form
from perdure.browser.pages import Mask
from perdure.browser.refusals import Refusal
from perdure.checks import custom
from perdure.checks.reading import Unreadable
from perdure.errors import NotAttempted, TooLarge
from perdure.records import Action
from perdure.store.tables import actions
from perdure.store.tables.actions import ActionRow
from perdure.system import limits, secrets, values
from perdure.system.locks import polls

if TYPE_CHECKING:
    from perdure.browser.chromium import Chromium

_CHECK = "perdure.confirmation"
_under_way: dict[str, Submission] = {}


@custom.register(_CHECK)
def confirmation(action_id: str) -> str | None:
    """Only the call that submits can tell: any page that is open later may be about another form."""
    if (submission := _under_way.get(action_id)) is None:
        raise Unreadable("the page that could have shown a confirmation is gone")
    return submission.seen


def _request(ctx: Context, key: str, intent: str, tool: Submission | None) -> Request:
    check = custom.Custom(_CHECK, args=[id_for_key(ctx, key)])
    return Request(
        intent=intent, tool=tool, checks=[check], key=key, at_most_once=True, approve=bool(tool), wait=0, in_flight=0
    )


def is_of_a_form(row: ActionRow) -> bool:
    """Anyone can give an action such a key, but not this check. One that came from another store has no checks."""
    return row.terms.lost or row.checks == [{"custom": _CHECK, "args": [row.id]}]


def _counts(row: ActionRow) -> bool:
    return bool(row.attempts) and not row.free


def earlier(ctx: Context, key: str, form: Form | None = None) -> ActionRow | None:
    """An attempt that may have reached the site: under this key, or of this very form from another address."""
    rows = [actions.TABLE.get(ctx.store, id_for_key(ctx, key))]
    rows += actions.TABLE.mentioning(ctx.store, ctx.space, "terms", _mark(form)) if form else []
    return next((row for row in rows if row and _counts(row)), None)


def key_in_use(ctx: Context, key: str, unscreened: str) -> str:
    """`key`, unless the form was attempted while the secret screen masked its address in another way."""
    if not earlier(ctx, key):
        for row in actions.TABLE.mentioning(ctx.store, ctx.space, "key", re.split(r"[?#\[]", key)[0]):
            # A mask in a path could stand for the name of any other page.
            stored = row.key or ""
            masks_values = stored.count(secrets.MASK) == stored.count("=" + secrets.MASK)
            fits = stored == unscreened or (masks_values and secrets.may_stand_for(stored, unscreened))
            if fits and _counts(row) and id_for_key(ctx, stored) == row.id:
                return stored
    return key


def _mark(form: Form) -> str:
    return f"form state {form.state[:20]}"


def was_sent_to(ctx: Context, mask: Mask, url: str) -> bool:
    """Whether a form went to this very address by GET. The page that answered it shows that address."""
    if "?" not in url:
        return False
    return any(map(_counts, actions.TABLE.mentioning(ctx.store, ctx.space, "result", _address_mark(mask, url))))


def _address_mark(mask: Mask, url: str) -> str:
    return values.digest(addresses.canonical(mask.address(url)))[:20]


def block(ctx: Context, key: str, intent: str, reason: str, why: str) -> Action | None:
    """Put on record that the form cannot go on, unless it has been attempted."""
    if earlier(ctx, key):
        return None
    request = _request(ctx, key, intent, None)
    request.refused, request.refused_as = why, reason
    return lifecycle.act(ctx, request)


class Submission(Function):
    """`last_look` raises if anything that the approval rests on has changed."""

    def __init__(
        self,
        chromium: Chromium,
        button: int,
        form: Form,
        wanted: str | None,
        timeout: float,
        last_look: Callable[[], None],
    ) -> None:
        super().__init__(self._submit)
        self._chromium, self._button, self._form, self._wanted = chromium, button, form, wanted
        self._timeout, self._last_look = timeout, last_look
        self.seen: str | None = None

    def describe(self, *, for_approval: bool = False) -> str:
        proof = f'confirmed by "{self._wanted}"' if self._wanted else "the packet names no confirmation"
        return "\n".join([*self._form.difference(), f"{_mark(self._form)}; {proof}"])

    def identity(self) -> Any:
        return [self._form.state, self._wanted]

    def act(self, ctx: Context, key: str, intent: str) -> Action:
        if len(self.describe()) > limits.VALUE_CHARS:
            raise TooLarge(f"the form is over {limits.VALUE_CHARS:,} characters, too long to show for approval")
        _under_way[action_id := id_for_key(ctx, key)] = self
        try:
            return lifecycle.act(ctx, _request(ctx, key, intent, self))
        finally:
            del _under_way[action_id]

    def _times_shown(self) -> int:
        return " ".join(self._chromium.text().split()).count(self._wanted) if self._wanted else 0

    def _submit(self) -> dict[str, Any]:
        permit = self._chromium.new_permit(self._form)
        try:
            self._last_look()
            # A page may promise the words, as in "You will see: Thank you", and then they prove nothing.
            shown_before = self._times_shown()
            self._chromium.submit(self._button, permit)
            if permit.status is not None and permit.status < 400 and self._wanted:
                self._watch(shown_before)
            if permit.is_in_doubt:
                self.seen = None
        except Refusal as refusal:
            self._chromium.close_permit()
            if permit.anything_left:
                raise
            raise NotAttempted(f"nothing was sent: {refusal}") from None
        finally:
            self._chromium.close_permit()
        if not permit.anything_left:
            raise NotAttempted(f"nothing was sent: {permit.objected or 'the page made no request'}")
        if permit.sent and permit.sent["method"] == "GET":
            return {"status": permit.status, "address": _address_mark(self._form.mask, permit.sent["url"])}
        return {"status": permit.status}

    def _watch(self, shown_before: int) -> None:
        for _ in polls(self._timeout, first=0.05, longest=0.25):
            try:
                if self._times_shown() > shown_before:
                    self.seen = f'the page shows "{self._wanted}"'
                    return
            except Refusal as refusal:
                if refusal.code != "stale_reference":  # which only says that the next page is loading
                    raise
