"""Submitting a form as an action. Its packet's checks verify it, or else a confirmation that perdure sees."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any

from perdure.actions import lifecycle, observation, transitions, verdict
from perdure.actions.functions import Function
from perdure.actions.request import Request, id_for_key
from perdure.actions.tools import attempting
from perdure.authority.context import Context
from perdure.browser import addresses, control, keys, pages
from perdure.browser.control import Options
from perdure.browser.forms import Form
from perdure.browser.pages import Page
from perdure.browser.refusals import Refusal
from perdure.checks import custom, permissions, runner
from perdure.checks.base import Check
from perdure.checks.reading import Unreadable
from perdure.errors import KeyConflict, NotAttempted, TooLarge
from perdure.records import Action
from perdure.store.tables import actions
from perdure.system import limits
from perdure.system.locks import polls
from perdure.system.text import one_line

if TYPE_CHECKING:
    from perdure.browser.chromium import Chromium
    from perdure.browser.network import Permit

_GATEWAY_GAVE_UP = (502, 504, 520, 524)
_ERRORS_SECONDS = 2  # that a script has to show why its form was refused
_under_way: dict[str, Submission] = {}


def _is_next_step(before: Page, page: Page) -> bool:
    """A login or an error page can have a new form too. A red "* Required" is no error."""
    faults = [one for one in page.errors if one not in (*page.alerts, *before.errors) and not one.startswith("*")]
    return "a login" not in page.challenges and not faults and any(names not in before.forms for names in page.forms)


@custom.register(keys.CONFIRMATION)
def confirmation(action_id: str) -> str | None:
    """Only the call that submits can tell: any page that is open later may be about another form."""
    if (submission := _under_way.get(action_id)) is None:
        raise Unreadable("the page that could have shown a confirmation is gone")
    return submission.seen


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What an action is about: a form's address, or a row. `ctx` has the workspace that the `checks` read."""

    ctx: Context
    key: str
    intent: str
    checks: list[Check]
    released_key: str

    def actions(self) -> list[actions.ActionRow]:
        return keys.under(self.ctx, self.key, self.released_key)

    def request(self, key: str, tool: Submission | None = None) -> Request:
        """Under the first key from `key` on that this request can have."""
        for one, row in keys.chain(self.ctx, key):
            request = Request(
                intent=self.intent,
                tool=tool,
                checks=self.checks or [custom.Custom(keys.CONFIRMATION, args=[id_for_key(self.ctx, one)])],
                key=one,
                at_most_once=not self.checks,
                deadline=None if tool else 0,  # with no tool it is only ever blocked, and is no watch
                wait=0,
                in_flight=0,
                web_form=True,
            )
            if row is None:
                break
            is_spent = keys.is_step(row) and row.attempts and not row.free
            if keys.is_of_a_form(row) and not (row.terms.lost or is_spent):
                with suppress(KeyConflict):
                    request.require_same(self.ctx, row)
                    break
        return request

    def block(self, reason: str, why: str) -> Action | None:
        """Put on record that the form cannot go on, unless it has been attempted."""
        if any(map(keys.stands, self.actions())):
            return None
        request = self.request(self.key)
        request.refused, request.refused_as = why, reason
        return lifecycle.act(self.ctx, request)

    def read(self) -> list[runner.Stored]:
        place = permissions.place_of(self.ctx, self.ctx.stored_workspace)
        return [runner.run(check, place, for_action=True).evidence for check in self.checks]


def wake(ctx: Context, origins: Collection[str]) -> None:
    """A daemon's task goes on when the action that it waits for changes."""
    for found in [*actions.listed(ctx.store, [ctx.space], ["blocked"])]:
        origin = addresses.origin_of((found.key or "").partition(" ")[0].split(":", 2)[-1])
        if found.reason == "handed_over" and origin in origins and (lease := ctx.store.lease(found.id)):
            with lease:
                if (row := actions.TABLE.get(ctx.store, found.id)) and row.reason == "handed_over":
                    transitions.block(ctx, row, "signed_in")


@dataclass(kw_only=True, eq=False)
class Submission(Function):
    """`last_look` raises if anything that the approval rests on has changed. `notes` are for the operator."""

    chromium: Chromium
    button: int
    form: Form
    subject: Subject
    mark: str
    wanted: str | None
    is_step: bool
    options: Options
    last_look: Callable[[], None]
    notes: list[str]
    seen: str | None = None

    def __post_init__(self) -> None:
        super().__init__(self._submit)

    def describe(self, *, for_approval: bool = False) -> str:
        if self.subject.checks:
            proof = "verified by " + one_line("; ".join(map(str, self.subject.checks)), 1000)
        elif self.is_step:
            proof = "a step, which may be sent again as it is for a day"
        else:
            proof = f'confirmed by "{self.wanted}"' if self.wanted else "the packet names no confirmation"
        return "\n".join([*self.form.difference(), *self.notes, f"{keys.state_mark(self.form)}; {self.mark}; {proof}"])

    def identity(self) -> Any:
        return [self.form.state, self.wanted, *filter(None, [control.copy_mark(self.subject.ctx)])]

    def act(self, key: str, *, approve: bool) -> Action:
        if len(self.describe()) > limits.VALUE_CHARS:
            raise TooLarge(f"the form is over {limits.VALUE_CHARS:,} characters, too long to show for approval")
        request = self.subject.request(key, self)
        request.approve, request.in_flight = approve, self.options.in_flight if self.subject.checks else 0
        _under_way[action_id := id_for_key(self.subject.ctx, request.key or key)] = self
        try:
            return lifecycle.act(self.subject.ctx, request)
        finally:
            del _under_way[action_id]

    def _times_shown(self) -> int:
        return " ".join(self.chromium.text().split()).count(self.wanted) if self.wanted else 0

    def _submit(self) -> dict[str, Any]:
        ctx, row, _ = attempting.get() or (None, None, None)
        assert ctx and row
        outcomes = [one["outcome"] for one in row.baseline or () if one]
        if self.subject.checks and ("failed" not in outcomes or "unreadable" in outcomes):
            raise NotAttempted("nothing was sent: its checks hold already, or cannot be read")

        def holds() -> bool:
            return verdict.all_held([one.evidence for one in observation.observe(ctx, row, patiently=False)])

        permit, result = self.chromium.new_permit(self.form), {}
        try:
            self.last_look()
            # A page may promise the words, as in "You will see: Thank you", and then they prove nothing.
            before, shown_before = self.chromium.observe(), self._times_shown()
            self.chromium.submit(self.button, permit)
            if permit.status is not None:
                result = self._watch(permit, before, shown_before, holds)
            if permit.is_in_doubt:
                self.seen, result = None, {}
        except Refusal as refusal:
            self.chromium.close_permit()
            if not permit.anything_left:
                raise NotAttempted(f"nothing was sent: {refusal}") from None
            if not self.subject.checks:
                raise
        finally:
            self.chromium.close_permit()
        if not permit.anything_left:
            raise NotAttempted(f"nothing was sent: {permit.objected or 'the page made no request'}")
        if self.subject.checks and permit.status in (None, *_GATEWAY_GAVE_UP):
            raise TimeoutError("the site did not answer")  # so the attempt is in flight, and then its checks decide
        if self.subject.checks and not result.get("turned_away"):
            # The site may well have taken it, so checks that fail are more likely wrong or slow than a proof.
            with ctx.store.transaction():
                transitions.forbid_repeat(ctx, row)
        if permit.sent and permit.sent["method"] == "GET":
            result["address"] = keys.address_mark(self.form.mask, permit.sent["url"])
        return {"status": permit.status, **result}

    def _watch(self, permit: Permit, before: Page, shown_before: int, holds: Callable[[], bool]) -> dict[str, Any]:
        """Wait until the page shows what the site made of the form."""
        status, began = permit.status or 0, monotonic()
        for _ in polls(self.options.timeout, first=0.05, longest=0.25):
            try:
                # The words come first, so that the page which is read afterwards has any error that they stand in.
                is_shown = status < 400 and not self.subject.checks and self._times_shown() > shown_before
                page = self.chromium.observe()
                is_new = page.document != before.document
                if is_shown and not self._is_refusal(before, page, status):
                    self.seen = f'the page shows "{self.wanted}"'
                    return {"confirmed": True} if self.is_step else {}
            except Refusal as refusal:
                if refusal.code != "stale_reference":  # which only says that the next page is loading
                    raise
                continue
            has_had_time = is_new or monotonic() - began > _ERRORS_SECONDS
            if status < 500 and has_had_time and (errors := self._errors(before, page, status, page.errors)):
                # A site that redirects elsewhere has usually taken the form, whatever the next page complains of.
                has_moved = 300 <= status < 400 and addresses.without_query(page.url) != addresses.without_query(
                    before.url
                )
                return {"errors": errors} | ({} if has_moved else {"turned_away": "errors"})
            if status in (401, 403) or (is_new and page.challenge == "a login" and status < 500):
                return {"turned_away": "login"}
            if status >= 400 and has_had_time:
                return {"turned_away": "errors", "errors": [f"HTTP {status}"]} if status in (400, 422) else {}
            if self.is_step and status < 400 and _is_next_step(before, page):
                self.seen = "the page shows the form's next step"
                return {}
            if (is_new or holds()) if self.subject.checks else not (self.wanted or self.is_step) and has_had_time:
                return {}
        return {}

    def _is_refusal(self, before: Page, page: Page, status: int) -> bool:
        """Such a page can have the confirmation's words too, as in "It could not be saved"."""
        # A form may have a CAPTCHA or a code of its own, and show that again beside its thanks.
        is_stopped = any(one == "a login" or one not in before.challenges for one in page.challenges)
        faults = [one for one in page.errors if one not in page.alerts]
        is_in_a_fault = any(self.wanted in one for one in faults if self.wanted and one not in before.errors)
        return is_stopped or is_in_a_fault or bool(self._errors(before, page, status, faults))

    def _errors(self, before: Page, page: Page, status: int, shown: list[str]) -> list[str]:
        """If the form is back. A warning that the page had before anything was sent is not about this form."""
        fields = {one.field for one in self.form.entries}
        if not any(2 * len(fields & {*names}) >= len(fields) for names in page.forms):
            return []
        usual = [] if self.form.is_sent_back or status >= 400 else before.errors
        return [one_line(self.form.mask(one), 200) for one in shown if one not in usual][: pages.MOST_ERRORS]
