"""The closed set of browser tools, for one agent. Each call checks every permission anew."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Annotated, Any

from perdure.actions import recovery, views
from perdure.authority import approvals
from perdure.authority.context import Context
from perdure.authority.policy import Need
from perdure.browser import addresses, control, packets, receipts, submission
from perdure.browser.control import Options
from perdure.browser.forms import Form
from perdure.browser.pages import Control, Entered, Page
from perdure.browser.refusals import Refusal
from perdure.browser.session import Answer, LeasedChromium, Session, policy_objection
from perdure.errors import BadInput, Forbidden, StoreDamaged
from perdure.records import Action
from perdure.store.tables import actions, blobs
from perdure.store.tables.documents import DocumentRow
from perdure.system import ids, limits, secrets, values
from perdure.system.locks import polls
from perdure.system.text import choice, one_line, required

TOOLS = {f"browser_{verb}": verb for verb in "open observe click type select scroll wait upload submit".split()}  # noqa: SIM905
_CHECKED = {"yes": True, "true": True, "no": False, "false": False}

Ref = Annotated[str, "An element of the latest observation, such as e3."]
Token = Annotated[str, "The token of the latest observation."]
Fact = Annotated[str, "The name of a fact in the packet. If none fits, give a new name, and the operator is asked."]


class Browser(Session):
    """A tool's docstring is what the model is told of it."""

    @staticmethod
    def offered(ctx: Context) -> list[str]:
        """The tools that could do something now. `ctx` has a model's authority."""
        if not Options.of_store(ctx.store.folder).enabled or not (approved := packets.every_approved(ctx)):
            return []
        verbs = {"wait"} if control.handover(ctx) else {*TOOLS.values()}
        verbs -= set() if any(row.value["files"] for row in approved) else {"upload"}
        verbs -= set() if control.armed_until(ctx) else {"submit"}
        return [name for name, verb in TOOLS.items() if verb in verbs and not policy_objection(ctx, Need(name))]

    def call(self, ctx: Context, name: str, arguments: dict[str, Any]) -> Answer:
        with self._turn:
            self._ctx, self._options, self._tool = ctx, Options.of_store(ctx.store.folder), name
            if not self._options.enabled:
                self.close()
                raise Refusal("browser_off", "the browser is off; only the operator turns it on, in the settings")
            if why := policy_objection(ctx, Need(name)):
                raise Forbidden(f"`{name}` is not allowed: {why}")
            ctx.require_unfenced()
            if name != "browser_wait":
                self._require_own_turn()
            answer: Answer = getattr(self, TOOLS[name])(**arguments)
            return answer

    # Values

    def _values(self, packet: DocumentRow) -> dict[str, str]:
        return {**packet.value["facts"], **packets.sensitive_values(self._ctx, packet)}

    def _ask(self, page: Page, field: Control, fact: str, lack: str) -> Refusal:
        about = {"fact": packets.valid_name(fact, "a fact"), "label": one_line(self._mask(field.label), 200)}
        if draft := packets.answering_draft(self._ctx, self._packet(), fact):
            why = f"{lack}. A draft has it: perdure approve {ids.short(draft.id)}"
        else:
            url = self._mask.address(page.url)
            question = control.ask(self._ctx, self._packet_name, url, is_file=field.kind == "file", **about)
            why = f"{lack}. To answer: perdure packet answer {ids.short(question.id)} VALUE"
        action = submission.block(self._ctx, self._key(page.url), self._intent(page.url), "missing_fact", why)
        return Refusal("missing_fact", f"{lack}. The operator has been asked; go on with other work", action)

    def _value(self, packet: DocumentRow, page: Page, field: Control, fact: str) -> str:
        if (value := self._values(packet).get(fact)) is None:
            raise self._ask(page, field, fact, f"The packet has no fact `{fact}`")
        return value

    def _note(self, packet: DocumentRow, field: Control, fact: str, reads: str, source: str) -> None:
        """Before the act, so that the page is sealed by the time that its scripts see the value."""
        self._chromium.guard.sealed = True
        self._entered[field.number] = Entered(fact, reads, fact in packet.value["sensitive"], source)

    # The tools

    def open(self, url: str, packet: Annotated[str, "Needed only if several packets name the origin."] = "") -> Answer:
        """Open a page, at an origin that one of the operator's packets names, and observe it."""
        secrets.refuse(required(url, "the url", limits.INTENT_CHARS), "the url")
        origin = addresses.origin_of(url)
        approved = [row for row in packets.every_approved(self._ctx) if packet in ("", row.name)]
        if not approved:
            raise Refusal(
                "no_packet", f"no packet {f'named {one_line(packet, 64)} ' * bool(packet)}is approved for this agent"
            )
        fitting = [row for row in approved if origin in self._origins(row)]
        if not fitting:
            allowed = ", ".join(sorted({one for row in approved for one in self._origins(row)})) or "none"
            raise Refusal("origin_denied", f"no approved packet allows that address. Its origins: {allowed}")
        if len(fitting) > 1:
            raise BadInput(f"give `packet`: one of {', '.join(row.name for row in fitting)}")
        self._learn(fitting[0])
        if self._get_forms.would_submit(url) or submission.was_sent_to(self._ctx, self._mask, url):
            raise Refusal("would_submit", "opening that address would submit a form; only browser_submit may")
        if self._leased is None or not self._leased.is_held:
            self.close()
            self._leased, self._document, self._passed = LeasedChromium(self._ctx, self._options), 0, set()
        self._packet_name, self._opened, self._seen = fitting[0].name, addresses.canonical(url), None
        self._chromium.open(url, self._origins(fitting[0]))
        return self._answer("opened the page")

    def observe(self) -> Answer:
        """Read the page: its text, its elements with their references, and a token that is good until it changes."""
        return self._answer(None)

    def click(self, ref: Ref, token: Token) -> Answer:
        """Click a link or a button. It cannot submit a form."""
        _, _, found = self._target("click", ref, token)
        self._chromium.click(found.number)
        return self._answer(f"clicked {found.ref}")

    def type(self, ref: Ref, token: Token, fact: Fact) -> Answer:
        """Put a fact from the packet in a text field. You give the fact's name, never a value."""
        packet, page, field = self._target("type", ref, token)
        value = self._value(packet, page, field, fact)
        self._note(packet, field, fact, value, value)
        self._chromium.fill(field.number, value)
        return self._answer(f"typed {fact} in {field.ref}")

    def select(self, ref: Ref, token: Token, fact: Fact) -> Answer:
        """Choose the option that a fact names, in a list or a group of radio buttons; or set a checkbox by a fact that
        is yes or no."""
        packet, page, field = self._target("select", ref, token)
        value = self._value(packet, page, field, fact)
        wanted = value.strip().casefold()
        places = [at for at, one in enumerate(field.options) if one.label.strip().casefold() == wanted]
        places = places or [at for at, one in enumerate(field.options) if one.value.casefold() == wanted]
        if field.kind == "checkbox" and wanted in _CHECKED:
            self._note(packet, field, fact, "yes" if _CHECKED[wanted] else "no", value)
            self._chromium.check(field.number, _CHECKED[wanted])
        elif len(places) != 1:
            raise self._ask(page, field, fact, f"The fact `{fact}` names none of the field's options")
        else:
            option = field.options[places[0]]
            self._note(packet, field, fact, option.label, value)
            if field.kind == "radio":
                self._chromium.check(option.number, True)
            else:
                self._chromium.choose(field.number, places[0])
        return self._answer(f"selected {fact} in {field.ref}")

    def upload(self, ref: Ref, token: Token, file: Annotated[str, "The name of a file in the packet."]) -> Answer:
        """Attach a file from the packet to a file field."""
        packet, page, field = self._target("upload", ref, token)
        if (kept := packet.value["files"].get(file)) is None:
            raise self._ask(page, field, file, f"The packet has no file `{file}`")
        try:
            data = blobs.whole(self._ctx.store, kept["sha256"])
        except StoreDamaged:
            raise Refusal("file_changed", f"the file `{file}` no longer has the hash that was approved") from None
        self._note(packet, field, file, kept["filename"], kept["sha256"])
        self._chromium.attach(field.number, kept["filename"], data)
        return self._answer(f"uploaded {file} in {field.ref}")

    def scroll(self, direction: Annotated[str, "down or up."] = "down") -> Answer:
        """Scroll by one screen, to see more of a long page."""
        self._packet()
        self._chromium.scroll(1 if choice(direction, "direction", ("down", "up")) == "down" else -1)
        return self._answer(f"scrolled {direction}")

    def wait(self, seconds: Annotated[int, "1 to 30."] = 5) -> Answer:
        """Wait until the page changes, or a person hands it back, and observe it."""
        for _ in polls(values.whole(seconds, "seconds", 1, 30), first=0.1, longest=0.25):
            if control.handover(self._ctx) is None and (
                self._seen is None or self._chromium.observe().state() != self._seen.page.state()
            ):
                break
        self._require_own_turn()
        return self._answer(None)

    def submit(self, ref: Ref, token: Token) -> Answer:
        """Submit a form by its button, once the operator has approved its values. It is verified only if perdure sees
        the confirmation. A form is never submitted twice, so do not try again after `unknown`."""
        self._require_armed()
        packet, page, button = self._target("submit", ref, token)
        key, form = self._unconfirmed or self._key(page.url), self._form(packet, button)
        if row := submission.earlier(self._ctx, key, form):
            return self._skip(row.id)
        if form.invalid:
            refs = ", ".join(one.ref for one in form.invalid)
            raise Refusal("form_incomplete", f"the page would not take the form: fill in or mend {refs}")

        def last_look() -> None:
            self._require_armed()
            if control.handover(self._ctx) or self._chromium.observe().document != page.document:
                raise Refusal("stale_reference", "the page has changed")
            if self._form(self._packet(), button).state != form.state:
                raise Refusal("stale_reference", "the form has changed")

        def attempt() -> Action:
            packet = self._packet()
            wanted, timeout = packet.value["confirmation"], self._options.timeout
            attempt = submission.Submission(self._chromium, button.number, form, wanted, timeout, last_look)
            return attempt.act(self._ctx, key, self._intent(page.url))

        self._chromium.guard.sealed = True
        self._screenshot(page, "before submitting")
        action = attempt()
        asking = f"Waiting for `perdure approve {ids.short(action.id)}`; `perdure browser receipts` shows the form"
        if action.reason in ("approval", "expired") and self._wait_for(asking, lambda: self._is_decided(action)):
            action = attempt()
        if action.status == "blocked":
            return Answer("Nothing was sent. Call it again once the operator has approved this form as it is.", action)
        return self._after_submitting(page, action)

    def _require_armed(self) -> None:
        if not control.armed_until(self._ctx):
            raise Refusal("disarmed", "submitting is disarmed; only the operator arms it")

    def _form(self, packet: DocumentRow, button: Control) -> Form:
        now = self._values(packet) | {name: file["sha256"] for name, file in packet.value["files"].items()}
        if old := [one.fact for one in self._entered.values() if now.get(one.fact) != one.source]:
            raise Refusal("no_packet", f"`{old[0]}` is no longer in the packet as it was entered; enter it again")
        used = sorted({packet.value["sensitive"].get(one.fact, "") for one in self._entered.values()})
        salt = [blobs.whole(self._ctx.store, digest).hex() for digest in used if digest]
        form = Form(self._chromium.form(button.number), self._entered, self._mask, self._options.volatile, salt)
        if re.match("https?:", form.target) and addresses.origin_of(form.target) not in self._origins(packet):
            raise Refusal("origin_denied", "the form goes to an origin that the packet does not name")
        return form

    def _is_decided(self, action: Action) -> bool:
        row = actions.TABLE.get(self._ctx.store, action.id)
        return row is None or approvals.obstacle(row, row.hold.binding or "") in (None, "denied")

    def _skip(self, action_id: str) -> Answer:
        ctx = self._ctx
        recovery.settle_if_orphaned(ctx, action_id)
        with ctx.store.transaction():
            row = actions.TABLE.find(ctx.store, action_id, [ctx.space])
            ctx.journal(receipts.SKIPPED, row.id, text=row.intent)
        return Answer("Skipped as a duplicate: nothing was sent.", views.public(ctx, row, replayed=True))

    def _after_submitting(self, form_page: Page, action: Action) -> Answer:
        """The verdict stands, whatever has become of the page."""
        told = {"verified": "Submitted.", "refuted": "Nothing was sent."}.get(
            action.status, "It may or may not have been submitted. Do not try again; the operator will look."
        )
        self._seen = None
        with suppress(Refusal):
            if (document := self._chromium.observe().document) != self._document:
                self._entered = {}
                if action.status == "unknown":  # it may be the same form at another address, so it stays sealed
                    self._document, self._unconfirmed = document, action.key
            told += f" (screenshot {self._screenshot(form_page, 'after submitting')})"
        return Answer(told, action)
