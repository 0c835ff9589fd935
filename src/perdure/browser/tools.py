"""The closed set of browser tools, for one agent. Each call checks every permission anew."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Annotated, Any

from perdure.authority.context import Context
from perdure.authority.policy import Need
from perdure.browser import addresses, control, keys, packets, rows, sensitive, sign_ins, templates
from perdure.browser.control import Options
from perdure.browser.lease import LeasedChromium
from perdure.browser.pages import Control, Entered, Page, folded, quoted
from perdure.browser.refusals import Refusal
from perdure.browser.sending import Sending
from perdure.browser.session import Answer, is_look, policy_objection
from perdure.browser.sheets import Row
from perdure.errors import BadInput, Forbidden, StoreDamaged
from perdure.store.tables import blobs
from perdure.store.tables.documents import DocumentRow
from perdure.system import ids, limits, secrets, values
from perdure.system.locks import polls
from perdure.system.text import choice, one_line, required

TOOLS = {f"browser_{verb}": verb for verb in "open observe click type select scroll wait upload submit".split()}  # noqa: SIM905
_CHECKED = {"yes": True, "true": True, "no": False, "false": False, "1": True, "0": False}

Ref = Annotated[str, "An element of the latest observation, such as e3."]
Token = Annotated[str, "The token of the latest observation."]
Fact = Annotated[str, "The name of a fact in the packet. If none fits, give a new name, and the operator is asked."]


class Browser(Sending):
    """A tool's docstring is what the model is told of it."""

    @staticmethod
    def offered(ctx: Context) -> list[str]:
        """The tools that could do something now. `ctx` has a model's authority."""
        if not Options.of_store(ctx.store.folder).enabled or not (approved := packets.every_approved(ctx)):
            return []
        is_free = control.free_origins(ctx, [one for row in approved for one in row.value["origins"]])
        verbs = {*TOOLS.values()} if is_free else {"wait"}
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
            if name not in ("browser_wait", "browser_open"):
                self._require_own_turn(self._origin)
            answer: Answer = getattr(self, TOOLS[name])(**arguments)
            return answer

    # Values

    def _ask(self, page: Page, field: Control, fact: str, lack: str) -> Refusal:
        about = {"fact": packets.valid_name(fact, "a fact"), "label": one_line(self._mask(field.label), 200)}
        if draft := packets.answering_draft(self._ctx, self._packet(), fact):
            why = f"{lack}. A draft has it: perdure approve {ids.short(draft.id)}"
        else:
            url = self._mask.address(page.url)
            question = control.ask(self._ctx, self._packet_name, url, is_file=field.kind == "file", **about)
            why = f"{lack}. To answer: perdure packet answer {ids.short(question.id)} VALUE"
        action = self._subject(self._packet(), self._row, self._filling.address or page.url).block("missing_fact", why)
        return Refusal("missing_fact", f"{lack}. The operator has been asked; go on with other work", action)

    def _value(self, packet: DocumentRow, page: Page, field: Control, fact: str) -> str:
        if (value := self._values(packet).get(fact)) is not None:
            return value
        if fact in packets.columns_of(packet.value) and self._row is None:
            raise Refusal("no_row", f"`{fact}` is a column, and no row is left to send")
        if variable := packet.value["env"].get(fact):
            why = f"the fact `{fact}` is in the environment variable {variable}, which this process does not have"
        elif fact in sensitive.columns_of(packet.value):
            why = f"the sensitive column `{fact}` is not on this machine; the operator must give --rows again"
        elif fact in packet.value["sensitive"]:
            raise self._ask(page, field, fact, f"The sensitive fact `{fact}` is not on this machine")
        else:
            raise self._ask(page, field, fact, f"The packet has no fact `{fact}`")
        raise Refusal("missing_fact", why, self._subject(packet, self._row, page.url).block("missing_fact", why))

    def _note(self, packet: DocumentRow, field: Control, fact: str, reads: str, source: str) -> None:
        """Before the act, so that the page is sealed by the time that its scripts see the value."""
        self._chromium.guard.sealed = True
        is_sensitive = fact in sensitive.names_in(packet.value)
        self._filling.entered[field.number] = Entered(fact, reads, is_sensitive, source, field.field)

    def _entered(self, before: Page, field: Control, fact: str, did: str) -> Answer:
        """A page may work out other fields from the one that was filled in, such as an option's hidden id."""
        was, answer = {one.number: one.value for one in before.controls}, self._answer(f"{did} {fact} in {field.ref}")
        if self._seen and self._seen.page.document == before.document:
            moved = [
                one.number
                for one in self._seen.page.controls
                if was.get(one.number, one.value if one.visible else None) != one.value
            ]
            self._filling.follows |= dict.fromkeys(moved, fact)
        return answer

    def _follow_click(self, before: Page) -> None:
        """A button may move the chosen options to a second list, which is then the one that holds the fact."""
        if (now := self._chromium.observe()).document != before.document:
            return
        filling, was = self._filling, {one.number: one for one in before.controls}
        lists = [one for one in now.controls if one.kind == "select" and one.multiple and one.number in was]
        for source in (one for one in lists if one.number in filling.entered and not one.chosen):
            moved = {one.value for one in was[source.number].chosen}
            for target in (one for one in lists if moved and moved == {option.value for option in one.options}):
                labels = ", ".join(one.label for one in target.options)
                filling.entered[target.number] = replace(
                    filling.entered.pop(source.number), field=target.field, value=labels
                )
                self._chromium.choose(target.number, [*range(len(moved))])
                break
        for one in now.controls:
            if one.number in was and one.value != was[one.number].value:
                filling.follows.pop(one.number, None)

    def _leave(self, packet: DocumentRow, field: Control, fact: str) -> Answer:
        """For a row's empty cell."""
        if (entered := self._filling.entered.get(field.number)) and entered.source:
            raise Refusal("wrong_element", f"{field.ref} holds {entered.fact}, and `{fact}` is empty")
        self._note(packet, field, fact, field.value, "")
        return self._answer(f"left {field.ref} as it is, since {fact} is empty")

    def _no_option(self, page: Page, field: Control, fact: str, matches: int) -> Refusal:
        lack = f"names {'several' if matches else 'none'} of the field's options"
        if self._row and fact in self._row.cells:
            return self._unfit(page, "value_rejected", f"`{fact}`, {quoted(self._row.cells[fact], self._mask)}, {lack}")
        return self._ask(page, field, fact, f"The fact `{fact}` {lack}")

    def _pick(self, packet: DocumentRow, page: Page, field: Control, fact: str, value: str) -> None:
        """In a widget. What it then holds is read from the list behind it, if there is one."""
        labels = [_label(field, one) for one in _parts(field, value)]
        self._note(packet, field, fact, ", ".join(labels), value)
        held = {folded(one.label) for one in field.chosen}
        try:
            counts = self._chromium.pick(field.number, [one for one in labels if folded(one) not in held])
            if counts == [0] and field.suggests and len(_split(value)) > 1:  # it does not say that it takes several
                labels = _split(value)
                counts = self._chromium.pick(field.number, [one for one in labels if folded(one) not in held])
            if counts and counts[-1] != 1:
                raise self._no_option(page, field, fact, counts[-1])
        except Refusal:
            del self._filling.entered[field.number]
            self._seen = None
            raise
        for now in (one for one in self._chromium.observe().controls if one.number == field.number):
            if {*map(folded, [one.label for one in now.chosen] or [now.value])} == {*map(folded, labels)}:
                self._note(packet, field, fact, now.value, value)

    # Rows

    def _next_row(self, packet: DocumentRow, url: str, wanted: int) -> tuple[Row | None, str]:
        """The row that was asked for, or else the first that is still to be sent; and a line on all of them."""
        ctx, every = self._ctx, {row.number: row for row in packets.rows_of(self._ctx, packet.value)}
        if wanted and (wanted not in every or every[wanted].fault):
            fault = every[wanted].fault if wanted in every else f"the packet has {len(every):,} rows"
            raise Refusal("no_row", f"row {wanted} cannot be used: {fault}")
        if not every:
            return None, ""
        origin = addresses.origin_of(url) or ""
        self._wait_out(keys.mentioning(ctx, f"{keys.KEY}{packet.name}:{origin} row "))
        attempts = rows.attempts_of(ctx, packet.name, origin, every.values())
        states = {number: rows.state(attempts[number]) if number in attempts else "bad" for number in every}
        found = None
        for number in [wanted] if wanted else [number for number, word in states.items() if word == rows.OPEN]:
            subject = self._subject(packet, every[number], url)
            try:
                templates.filled(packet.value["expect"], packet.value["facts"] | every[number].cells)
            except BadInput as error:
                subject.block("bad_row", why := f"its cells do not fit the packet's checks: {error}")
                states[number] = "bad"
                if wanted:
                    raise Refusal("no_row", f"row {wanted} cannot be used: {why}") from None
                continue
            if wanted or not self._if_already_there(packet, every[number], url, attempts[number], subject.read()):
                found = every[number]
                break
            states[number] = rows.state(subject.actions())
        lead = f"The facts are those of row {found.number}." if found else "No row is left to send."
        return found, f"{lead} Rows {rows.summary(states)}."

    # The tools

    def open(
        self,
        url: str,
        packet: Annotated[str, "Needed only if several packets name the origin."] = "",
        row: Annotated[int, "A row of the packet. By default, the next that is still to be sent."] = 0,
    ) -> Answer:
        """Open a page, at an origin that one of the operator's packets names, and observe it. If the packet has rows,
        open the form once for each."""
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
        self._learn(chosen := fitting[0])
        is_filled_in = self._get_forms.would_submit(url) or keys.was_sent_to(self._ctx, self._mask, url)
        if is_filled_in and not addresses.is_look(chosen.value["looks"], "GET", url):
            raise Refusal("would_submit", "opening that address would submit a form; only browser_submit may")
        opened, self._opened = self._opened, addresses.canonical(url)
        try:
            found, line = self._next_row(chosen, url, values.whole(row, "row", 0, limits.PACKET_ROWS))
            self._require_own_turn(origin, self._subject(chosen, found, url))
        except BaseException:
            self._opened = opened  # the page that is open stays
            raise
        if self._leased is None or not self._leased.is_held:
            self.close()
            self._leased, self._document, self._passed = LeasedChromium(self._ctx, self._options), 0, set()
        self._packet_name, self._row, self._rows_line, self._seen = chosen.name, found, line, None
        self._sign_in = saved = sign_ins.of_origin(self._ctx, origin)
        state, origins = saved and sign_ins.state_of(self._ctx, saved), self._origins(chosen)
        self._shut = sign_ins.neighbours(saved, state, origins) if saved and state else []
        self._origin = origin
        self._learn_cookies(sign_ins.credentials(state) if state else ())
        self._chromium.open(url, [one for one in origins if one not in self._shut], saved.id if saved else None, state)
        return self._answer("opened the page")

    def observe(self) -> Answer:
        """Read the page: its text, its elements with their references, and a token that is good until it changes."""
        return self._answer(None)

    def click(self, ref: Ref, token: Token) -> Answer:
        """Click a link or a button. It cannot submit a form, but for one that only looks, such as a search."""
        packet, page, found = self._target("click", ref, token)
        if found.kind == "submit" and not is_look(packet, found):
            self._chromium.guard.sealed = True
        self._chromium.click(found.number)
        if self._filling.entered:
            self._follow_click(page)
        return self._answer(f"clicked {found.ref}")

    def type(self, ref: Ref, token: Token, fact: Fact) -> Answer:
        """Put a fact from the packet in a text field. You give the fact's name, never a value."""
        packet, page, field = self._target("type", ref, token)
        if field.secret and fact not in sensitive.names_in(packet.value):
            why = f"{field.ref} sets a password, so it takes only a sensitive fact; the operator gives one with --env"
            raise Refusal("missing_fact", why, self._subject(packet, self._row, page.url).block("missing_fact", why))
        if not (value := self._value(packet, page, field, fact)):
            return self._leave(packet, field, fact)
        self._note(packet, field, fact, value, value)
        try:
            self._chromium.fill(field.number, value)
        except Refusal as refusal:
            if refusal.code != "value_rejected":
                raise
            why = (
                f"{field.ref} does not take `{fact}` as it is written; a date is like 2030-01-31, and a number like 1.5"
            )
            raise self._unfit(page, "value_rejected", why) from None
        return self._entered(page, field, fact, "typed")

    def select(self, ref: Ref, token: Token, fact: Fact) -> Answer:
        """Choose the option that a fact names, in a list, a combobox, a field that suggests or a group of radio
        buttons; or set a checkbox by a fact that is yes or no."""
        packet, page, field = self._target("select", ref, token)
        if not (value := self._value(packet, page, field, fact)):
            return self._leave(packet, field, fact)
        if field.kind == "checkbox":
            self._tick(packet, page, field, fact, value)
        elif field.kind in ("combobox", "text"):
            self._pick(packet, page, field, fact, value)
        else:
            found = [_places(field, one) for one in _parts(field, value)]
            if (wrong := next((one for one in found if len(one) != 1), None)) is not None:
                raise self._no_option(page, field, fact, len(wrong))
            places = sorted({one[0] for one in found})
            self._note(packet, field, fact, ", ".join(field.options[at].label for at in places), value)
            if field.kind == "radio":
                self._chromium.check(field.options[places[0]].number, True)
            else:
                self._chromium.choose(field.number, places)
        return self._entered(page, field, fact, "selected")

    def _tick(self, packet: DocumentRow, page: Page, field: Control, fact: str, value: str) -> None:
        """Checkboxes of one name are a list, from which a fact can name several."""
        group = [one for one in page.controls if one.kind == "checkbox" and field.name and one.name == field.name]
        named = {*map(folded, _split(value))}
        if len(group) > 1 and named <= {folded(one.label) for one in group if one.visible and not one.disabled}:
            wanted = [(one, folded(one.label) in named) for one in group if one.visible and not one.disabled]
        elif folded(value) in _CHECKED:
            wanted = [(field, _CHECKED[folded(value)])]
        else:
            raise self._no_option(page, field, fact, 0)
        for box, is_checked in wanted:
            self._note(packet, box, fact, "yes" if is_checked else "no", value)
            self._chromium.check(box.number, is_checked)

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
            if control.handover(self._ctx, self._origin) is None and (
                self._seen is None or self._chromium.observe().state() != self._seen.page.state()
            ):
                break
        self._require_own_turn(self._origin)
        return self._answer(None)

    def submit(self, ref: Ref, token: Token) -> Answer:
        """Submit a form by its button, once the operator has approved its values. It is verified only if perdure sees
        the proof. The same values are never submitted twice, so do not try again after `unknown`."""
        shown = self._seen.page.controls if self._seen else []
        if any(one.ref == ref and is_look(self._packet(), one) for one in shown if one.queries):
            return self.click(ref, token)
        self._require_armed()
        packet, page, button = self._target("submit", ref, token)
        if packet.value["rows"] and self._row is None:
            raise Refusal("no_row", "the packet has rows, and none is left to send or chosen; open the form again")
        return self._send(packet, page, button)


def _split(value: str) -> list[str]:
    return [one.strip() for one in re.split(r"[;\n]", value) if one.strip()] or [value]


def _parts(field: Control, value: str) -> list[str]:
    """The options that a fact names: several, if the field takes several."""
    return _split(value) if field.multiple and not _places(field, value) else [value]


def _places(field: Control, wanted: str) -> list[int]:
    places = [at for at, one in enumerate(field.options) if folded(one.label) == folded(wanted)]
    return places or [at for at, one in enumerate(field.options) if one.value.casefold() == wanted.strip().casefold()]


def _label(field: Control, wanted: str) -> str:
    places = _places(field, wanted)
    return field.options[places[0]].label if places else wanted.strip()
