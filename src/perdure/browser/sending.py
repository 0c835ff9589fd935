"""One call of `browser_submit`: whether the form may go, under whose approval, and what the model is then told."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from perdure.actions import decisions, recovery, transitions, views
from perdure.actions.request import id_for_key
from perdure.authority import approvals
from perdure.authority.context import Context
from perdure.browser import addresses, control, keys, private, receipts, rows, sensitive
from perdure.browser.forms import Filling, Form
from perdure.browser.pages import Control, Page, quoted
from perdure.browser.refusals import Refusal
from perdure.browser.session import Answer, Session, is_step
from perdure.browser.submission import Subject, Submission
from perdure.checks import runner
from perdure.records import Action
from perdure.store.tables import actions, blobs
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.documents import DocumentRow
from perdure.system import clock, ids
from perdure.system.text import one_line

_STEP_SECONDS = 86_400
_UNKNOWN = "It may or may not have been submitted. Do not try again; the operator will look."
_BEHIND = "This store is a copy, and does not know what was sent since it was made"
_NOT_SENT = {
    "same": "Skipped as a duplicate: nothing was sent. These values went to this form before",
    "unsettled": "Nothing was sent. The operator must first say what became of other values that went to this form",
    "unrecorded": "Nothing was sent. This packet went to this form before, and its record does not show that the "
    "values were others. To send these, the operator puts them in a packet of another name",
}


class Sending(Session):
    def _require_armed(self) -> None:
        if not control.armed_until(self._ctx):
            raise Refusal("disarmed", "submitting is disarmed; only the operator arms it")

    def _form(self, packet: DocumentRow, page: Page, button: Control) -> Form:
        entries = [*self._filling.earlier, *self._filling.entered.values()]
        now = self._values(packet) | {name: file["sha256"] for name, file in packet.value["files"].items()}
        if old := [one.fact for one in entries if now.get(one.fact) != one.source]:
            raise Refusal("no_packet", f"`{old[0]}` is no longer in the packet as it was entered; enter it again")
        stored = sensitive.in_database(packet.value)
        used = sorted({stored.get(one.fact, "") for one in entries})
        salt = [blobs.whole(self._ctx.store, digest).hex() for digest in used if digest]
        is_private = any(one.is_sensitive and one.fact not in stored for one in entries)
        if is_private or any(one.secret for one in page.controls):  # a person may have typed in that
            salt.append(private.key(self._ctx))
        told, present = self._chromium.form(button.number), {one.number for one in page.controls}
        form = Form(told, self._filling, present, self._mask, self._options.volatile, salt)
        if re.match("https?:", form.target) and addresses.origin_of(form.target) not in self._origins(packet):
            raise Refusal("origin_denied", "the form goes to an origin that the packet does not name")
        return form

    def _wait_out(self, attempts: Iterable[ActionRow]) -> None:
        """Give those that were cut off their verdict, which tells whether the form may go."""
        for row in (one for one in attempts if one.is_open):
            if not recovery.settle_if_orphaned(self._ctx, row.id):
                patience = self._options.in_flight + self._options.timeout
                decisions.look_again(self._ctx, views.public(self._ctx, row), wait=patience)

    def _send(self, packet: DocumentRow, page: Page, button: Control) -> Answer:
        ctx, form, url = self._ctx, self._form(packet, page, button), self._filling.address or page.url
        subject, secret = self._subject(packet, self._row, url), private.key(ctx)
        mark, step = keys.values_mark(form, url, secret), is_step(packet, button)
        self._wait_out(subject.actions())
        beside = subject.actions()
        key = self._key(subject, beside, mark, step)
        if earlier := keys.earlier(ctx, key, beside, form, mark, is_row=bool(self._row)):
            return self._skip(subject, earlier)
        if form.invalid:
            refs = ", ".join(one.ref for one in form.invalid)
            raise self._unfit(page, "form_incomplete", f"the page would not take the form: fill in or mend {refs}")
        if refusal := self._if_already_there(packet, self._row, url, beside, readings := subject.read()):
            raise refusal
        seen = [self._mask(str(runner.public(one))) for one in readings]
        if unread := [text for text, one in zip(seen, readings, strict=True) if one["outcome"] == "unreadable"]:
            raise Refusal("check_unreadable", f"nothing was sent, since nothing could verify it: {unread[0]}")
        if step:
            subject = replace(subject, checks=[], intent=subject.intent.replace("Submit", "Send a step of", 1))
        layout = form.layout(addresses.canonical(url), secret) if self._row else None
        batch = self._batch(packet, layout, beside)
        is_approved = bool(batch) or (step and any(_approved_step(row, form) for row in beside))
        notes = [
            f"This packet went to this address before, with other values: {ids.short(row.id)}"
            for row in [*filter(keys.stands, beside)][-1:]
        ]
        notes += [f"Before it is sent: {one_line(text, 400)}" for text in seen if not is_approved]
        notes += ["It was sent before, and its checks show nothing of that"] * any(map(_has_left, beside))
        notes += [_BEHIND] * ctx.store.is_behind()
        notes += rows.left_behind(ctx, packet, url) if self._row and not batch else []
        notes += [f"Approved with the batch {batch}"] if batch else []
        notes += [rows.offer(ctx, packet, layout)] if layout and not is_approved else []

        def last_look() -> None:
            self._require_armed()
            now = self._chromium.observe()
            if control.handover(ctx, self._origin) or now.document != page.document:
                raise Refusal("stale_reference", "the page has changed")
            if (approved := self._packet()).id != packet.id or self._form(approved, now, button).state != form.state:
                raise Refusal("stale_reference", "the form or its packet has changed")

        submission = Submission(
            chromium=self._chromium,
            button=button.number,
            form=form,
            subject=subject,
            mark=mark,
            wanted=packet.value["confirmation"],
            is_step=step,
            options=self._options,
            last_look=last_look,
            notes=notes,
        )
        self._chromium.guard.sealed = True
        self._screenshot(page, "before submitting", action=id_for_key(ctx, subject.request(key).key or key))
        action = submission.act(key, approve=not is_approved)
        if is_approved and action.reason in ("approval", "expired"):  # it has asked before, so it must be answered
            operator = Context(ctx.store, ctx.agent, ctx.workspace, "operator", ctx.scope)
            decisions.decide(operator, action.id, approve_for=self._options.timeout, seen=action.updated_at)
            action = submission.act(key, approve=True)
        self._withdraw(beside, action)
        asking = f"Waiting for `perdure approve {ids.short(action.id)}`; `perdure browser receipts` shows the form"
        if action.reason in ("approval", "expired") and self._wait_for(asking, lambda: self._is_decided(action)):
            action = submission.act(key, approve=True)
        if action.status == "blocked":
            return Answer("Nothing was sent. Call it again once the operator has approved this form as it is.", action)
        if action.replayed:  # a look at its earlier attempt has decided
            return self._skip(subject, keys.Earlier(actions.TABLE.find(ctx.store, action.id, [ctx.space])))
        return self._after_submitting(page, submission, action)

    def _key(self, subject: Subject, beside: list[ActionRow], mark: str, step: bool) -> str:
        if step:
            return f"{subject.key} step {self._filling.steps + 1} {mark}"
        own = f"{subject.key} {mark}"
        if self._row or next(keys.chain(self._ctx, own))[1]:
            return subject.key if self._row else own
        # An action that was blocked before the form had its values becomes their submission.
        waiting = [row for _, row in keys.chain(self._ctx, subject.key) if row]
        is_ours = waiting and all(not row.attempts or mark in (row.terms.command or "") for row in waiting)
        return subject.key if is_ours and any(row in beside for row in waiting) else own

    def _batch(self, packet: DocumentRow, layout: rows.Layout | None, attempts: list[ActionRow]) -> str | None:
        batch = rows.covering(self._ctx, packet, self._row, layout) if self._row and layout else None
        return batch if batch and rows.may_go_unasked(self._ctx, batch, attempts) else None

    def _withdraw(self, beside: list[ActionRow], action: Action) -> None:
        """A request for other values than the form now has would wait for ever."""
        for row in beside:
            if row.id != action.id and row.status == "blocked" and approvals.is_undecided(row):
                with self._ctx.store.transaction():
                    transitions.withdraw_request(self._ctx, row.id)

    def _is_decided(self, action: Action) -> bool:
        row = actions.TABLE.get(self._ctx.store, action.id)
        return row is None or approvals.obstacle(row, row.hold.binding or "") in (None, "denied")

    def _skip(self, subject: Subject, earlier: keys.Earlier) -> Answer:
        """An earlier verdict of `verified` is not this call's, so it is not given as its action."""
        ctx, row, short = self._ctx, earlier.row, ids.short(earlier.row.id)
        if earlier.why == "same":
            with ctx.store.transaction():
                ctx.journal(receipts.SKIPPED, row.id, text=row.intent)
        told = f"{_NOT_SENT[earlier.why]} ({short})."
        if self._row:
            subject.block("bad_row", f"it fills in the form exactly as {short} did")
            told += " Open the form again for the next row."
        action = None if row.status == "verified" else views.public(ctx, row, replayed=True)
        return Answer(told, action, duplicate_of=row.id if earlier.why == "same" else None)

    def _after_submitting(self, form_page: Page, sent: Submission, action: Action) -> Answer:
        """The verdict stands, whatever has become of the page."""
        result = action.result if isinstance(action.result, dict) else {}
        has_passed = sent.is_step and action.status == "verified" and not result.get("confirmed")
        may_mend = "errors" in result and action.status != "verified"
        told = [self._verdict_line(sent, action, result, has_passed)]
        told += [f"error: {quoted(one, self._mask)}" for one in result.get("errors", ())] if may_mend else []
        self.has_shown_a_page, self._seen = True, None
        with suppress(Refusal):
            page, address = self._chromium.observe(), self._filling.address or form_page.url
            self._go_on(page, address, has_passed, action)
            shot = self._screenshot(form_page, "after submitting", action=action.id, address=address)
            told[0] += f" (screenshot {shot})"
            self._keep_session()
            if (has_passed or may_mend) and not page.challenge:
                told[1 if page.errors else len(told) :] = [self._answer(None).text]  # which has the page's errors
            elif result.get("turned_away") == "login":
                self._look()  # which asks the operator
        return Answer("\n".join(told), action)

    def _go_on(self, page: Page, address: str, has_passed: bool, action: Action) -> None:
        """Take what was entered over to the page that the site answered with."""
        filling = self._filling
        if has_passed:
            earlier = [*filling.earlier, *filling.entered.values()]
            self._document, self._filling = (
                page.document,
                Filling(earlier=earlier, steps=filling.steps + 1, address=address),
            )
        elif action.status != "verified":
            filling.address, filling.is_sent_back = address, True
            if page.document != self._document:  # it may be the same form at another address, so it stays sealed
                was = {one.field: one for one in filling.entered.values()}
                kept = {one.number: was[one.field] for one in page.controls if one.field in was and one.value}
                self._document, self._filling = page.document, replace(filling, entered=kept, follows={})
        elif page.document != self._document or not any(map(filling.is_held_by, page.controls)):
            self._filling = Filling()  # a script may have cleared the form for the next record

    def _verdict_line(self, sent: Submission, action: Action, result: dict[str, object], has_passed: bool) -> str:
        next_row = " Open the form again for the next row." if self._row else ""
        if action.status == "verified":
            return "The step was sent, and the form goes on." if has_passed else f"Submitted.{next_row}"
        if action.reason == "in_flight":
            return "The site did not answer. Open the form again and go on; it is sent again only if it was lost."
        if not (why := result.get("turned_away")):
            return "Nothing was sent." if action.status == "refuted" and not result else _UNKNOWN + next_row
        what = "The site sent the form back with errors." if why == "errors" else "The site wants a new sign-in."
        if sent.is_step or action.reason == "unchanged":
            then = "Open the form again once it has one." if why == "login" else "It can be mended and sent again."
            return f"{what} Nothing was kept. {next_row.strip() if next_row and why == 'errors' else then}"
        return (
            f"{what} No check shows that it kept nothing, so it cannot go again until the operator says so.{next_row}"
        )


def _has_left(row: ActionRow) -> bool:
    return row.standing == ("refuted", "unchanged") and bool(row.attempts) and not row.free


def _approved_step(row: ActionRow, form: Form) -> bool:
    """After a restart, a form must begin again at its first step."""
    is_same = keys.is_step(row) and keys.state_mark(form) in (row.terms.command or "")
    return is_same and bool(row.attempts) and approvals.is_asked(row) and clock.since(row.updated_at) < _STEP_SECONDS
