"""What lasts from one browser call to the next: the lease, the packet, the last observation and what was entered."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from perdure.actions import verdict
from perdure.authority.context import Context
from perdure.authority.policy import Need, Policy
from perdure.browser import addresses, attachments, control, keys, packets, pages, rows, sensitive, sign_ins, templates
from perdure.browser.control import Options
from perdure.browser.forms import Filling, GetForms
from perdure.browser.lease import LeasedChromium
from perdure.browser.pages import Control, Mask, Page
from perdure.browser.refusals import Code, Refusal
from perdure.browser.sheets import Row
from perdure.browser.submission import Subject
from perdure.checks.runner import Stored
from perdure.errors import BadInput
from perdure.records import Action
from perdure.store.tables import documents
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.documents import DocumentRow
from perdure.system import ids, limits, secrets, values
from perdure.system.locks import polls
from perdure.system.text import one_line

if TYPE_CHECKING:
    from perdure.browser.chromium import Chromium

_TAKES = {
    "click": ("link", "button"),
    "type": ("text",),
    "select": ("select", "combobox", "radio", "checkbox"),
    "upload": ("file",),
    "submit": ("submit", "button"),
}
_TOKEN_CHARS = 7  # a longer one would be masked as a credential
_EVERY_HOST = Policy(allow=[{"host": "*"}])  # an approved packet is the operator's leave for its origins
LOGIN, EXPIRED = "a login", "a login, so the saved session may have expired"
_MOST_COOKIES = 200
_COOKIE_CHARS = 16  # a shorter one is a setting, whose value may be any word of a page


class Answer(NamedTuple):
    text: str
    action: Action | None = None
    duplicate_of: str | None = None


@dataclass(frozen=True)
class _Observation:
    token: str
    page: Page
    at: float


class Session:
    """With `waiting`, a call that needs the operator says so to it, and waits for them with its page open."""

    _ctx: Context  # these three are of the call under way
    _options: Options
    _tool: str

    def __init__(self, label: Callable[[str], str] = str, waiting: Callable[[str], None] | None = None) -> None:
        self._label, self._waiting = label, waiting
        self._turn = threading.Lock()  # calls over MCP can overlap
        self._leased: LeasedChromium | None = None
        self._packet_name = self._opened = ""
        self._seen: _Observation | None = None
        self._document = 0
        self._origin: str | None = None  # of the page
        self._filling = Filling()
        self._row: Row | None = None
        self._rows_line = ""
        self._sign_in: DocumentRow | None = None  # the saved session that the page was opened with
        self._shut: Sequence[str] = ()  # origins that would be sent its cookies, and are not its own
        self._cookies: list[str] = []
        self._passed: set[tuple[int, str]] = set()  # challenges that were handed over once
        self._sensitive: set[str] = set()
        self._cells: set[str] = set()  # that are sensitive
        self._mask = Mask()
        self._get_forms = GetForms()
        self.has_shown_a_page = False

    def close(self) -> None:
        if self._leased:
            self._leased.close()
        self._leased = self._seen = self._origin = None

    def _wait_for(self, what: str, is_over: Callable[[], object]) -> bool:
        if self._waiting is None or not self._options.wait or not (self._leased and self._leased.is_held):
            return False
        self._waiting(what)
        for _ in polls(self._options.wait, longest=0.25):
            if is_over() or not self._leased.is_held:
                break
        return bool(is_over())

    def _require_own_turn(self, origin: str | None, subject: Subject | None = None) -> None:
        """`subject` is the form that is held up, if that is not the page with the challenge."""
        ctx = self._ctx
        if (handed := control.handover(ctx, origin)) is None:
            if self._leased:
                self._leased.follow_handover()
            return
        url, challenge = handed.value["url"], handed.value["challenge"]
        at, is_taken = addresses.origin_of(url or ""), handed.value.get("taken")
        self._seen = None if is_taken or origin == self._origin else self._seen
        why = f"The page is with a person, for {challenge}. `perdure browser handoff` takes it, and `resume` returns it"
        told = f"the page is with a person, for {challenge}, until the operator resumes it"
        if at and challenge in (LOGIN, EXPIRED):
            why = f"{at} asks for {challenge}. To sign in: perdure browser login {at}"
            told = f"{at} asks for {challenge}, and the operator has been asked to sign in"
        if subject is None and (packet := packets.approved(ctx, handed.value["packet"] or "")):
            is_ours = packet.name == self._packet_name and at == addresses.origin_of(self._opened)
            is_redirected = is_ours and challenge == EXPIRED
            subject = self._subject(packet, self._row if is_ours else None, self._opened if is_redirected else url)
        action = subject.block("handed_over", why) if subject else None
        others = control.free_origins(ctx, [one for row in packets.every_approved(ctx) for one in row.value["origins"]])
        # With no window, there is no reason to keep the page from other work.
        if (others and self._options.headless) or not self._wait_for(why, lambda: not control.handover(ctx, origin)):
            raise Refusal("handed_over", told + "; go on with other sites" * bool(others), action)
        self._require_own_turn(origin, subject)

    @property
    def _chromium(self) -> Chromium:
        if self._leased is None:
            raise Refusal("no_page", "no page is open; call browser_open, which tells if its form was submitted")
        if not self._leased.is_held:
            self.close()
            raise Refusal("browser_gone", "the browser has closed, and its lease has ended; open the page again")
        return self._leased.chromium

    def _packet(self) -> DocumentRow:
        chromium = self._chromium
        if (row := packets.approved(self._ctx, self._packet_name)) is None:
            self.close()  # it may hold the packet's values
            raise Refusal("no_packet", f"the packet {self._packet_name} was revoked")
        if self._sign_in and self._sign_in.id not in [one.id for one in sign_ins.listed(self._ctx)]:
            self.close()  # it holds the cookies
            raise Refusal("browser_gone", "the site's saved session was revoked or replaced; open the page again")
        if self._row and self._row not in packets.rows_of(self._ctx, row.value):
            raise Refusal(
                "no_packet", f"row {self._row.number} is no longer in the packet as it was; open the page again"
            )
        self._learn(row)
        chromium.guard.allow([one for one in self._origins(row) if one not in self._shut])
        chromium.guard.looks, chromium.guard.mask = row.value["looks"], self._mask
        return row

    def _values(self, packet: DocumentRow) -> dict[str, str]:
        number, cells = (self._row.number, self._row.cells) if self._row else (None, {})
        plain = {name: cell for name, cell in cells.items() if name not in sensitive.columns_of(packet.value)}
        return {**packet.value["facts"], **plain, **sensitive.values(self._ctx, packet, number)}

    def _origins(self, packet: DocumentRow) -> list[str]:
        needs = {
            one: Need(self._tool, host="{1}:{2}".format(*addresses.endpoint(one) or ()))
            for one in packet.value["origins"]
        }
        return [origin for origin, need in needs.items() if not policy_objection(self._ctx, need)]

    def _learn(self, packet: DocumentRow) -> None:
        """A value stays masked after it has left the packet, since a page may still show it."""
        facts, cells = {*sensitive.values(self._ctx, packet).values()}, sensitive.every_cell(self._ctx, packet)
        if not (facts <= self._sensitive and cells <= self._cells):
            self._sensitive, self._cells = self._sensitive | facts, self._cells | cells
            self._mask = Mask(self._sensitive, self._cookies, self._cells)

    def _keep_session(self) -> None:
        if self._sign_in and not control.is_taken(self._ctx):
            with suppress(Refusal):
                sign_ins.refresh(self._ctx, self._sign_in, self._chromium.storage_state())

    def _learn_cookies(self, found: Iterable[str]) -> bool:
        """A page may show them, as a site's page of errors does. True if any is new."""
        if new := [one for one in found if len(one) >= _COOKIE_CHARS and " " not in one and one not in self._cookies]:
            self._cookies = [*self._cookies, *new][-_MOST_COOKIES:]
            self._mask = Mask(self._sensitive, self._cookies, self._cells)
        return bool(new)

    # Actions

    def _key_of(self, packet: str, row: Row | None, url: str) -> str:
        return keys.of_row(packet, url, row) if row else keys.of_address(packet, url, self._mask)

    def _subject(self, packet: DocumentRow, row: Row | None, url: str) -> Subject:
        ctx, value, address = self._ctx, packet.value, addresses.canonical(url)
        # It becomes a memory, so it has an address only if the model gave it, and none that a page chose.
        where = address if address == self._opened else f"{addresses.origin_of(url)} ({values.digest(address)[:8]})"
        what = f"row {row.number} of {packet.name} in the form" if row else "the form"
        checks = []
        if value["expect"] and (row or not value["rows"]):
            with suppress(BadInput):  # a row whose cells make no check is set aside before it is filled in
                checks = templates.filled(value["expect"], value["facts"] | (row.cells if row else {}))
            if value["env"]:  # a check may read them back from the site
                checks = [one.with_options(hides=sorted(value["env"].values())) for one in checks]
            ctx = Context(ctx.store, ctx.agent, ctx.exact_path(value["workspace"]), ctx.role, ctx.scope)
        key = self._key_of(packet.name, row, url)
        return Subject(
            ctx=ctx,
            key=key,
            intent=self._label(one_line(f"Submit {what} at {self._mask.address(where)}", 300)),
            checks=checks,
            released_key=key if row else keys.released(packet.name, url, self._mask),
        )

    def _unfit(self, page: Page, code: Code, why: str) -> Refusal:
        """A row that does not fit its form is set aside, so that the others go on."""
        if self._row:
            self._subject(self._packet(), self._row, self._filling.address or page.url).block("bad_row", why)
            why += f". Row {self._row.number} is set aside unless you mend it now; open the form again for the next"
        return Refusal(code, why)

    def _if_already_there(
        self, packet: DocumentRow, row: Row | None, url: str, attempts: Sequence[ActionRow], now: Sequence[Stored]
    ) -> Refusal | None:
        """Such checks could not show what a submission did, and it might enter the record twice."""
        if not now or not verdict.all_held(now):
            return None
        subject = self._subject(packet, row, url)
        if other := row and rows.lookalike(self._ctx, packet, row, url):
            subject.block("bad_row", why := f"its checks hold, and may be finding row {other.number}, which was sent")
            return Refusal("already_there", f"nothing was sent: {why}")
        tried = [one for one in attempts if one.attempts and not one.free and not keys.is_step(one)]
        if any(one.ending != "returned" and one.checks == [check.spec for check in subject.checks] for one in tried):
            return None  # an attempt that was cut off may be why they hold, and its own action will tell
        subject.block("already_there", "its checks held before it was sent")
        return Refusal("already_there", "nothing was sent: the packet's checks show that the record is there already")

    # Observations

    def _look(self) -> Page:
        page = self._chromium.observe()
        self._get_forms.learn(page)
        self._origin = addresses.origin_of(page.url) or self._origin
        if self._sign_in and self._learn_cookies(self._chromium.cookies()):
            self._keep_session()
        guard = self._chromium.guard
        guard.post_targets |= {addresses.without_query(one) for one in page.post_targets if addresses.origin_of(one)}
        if page.document != self._document:
            self._document, self._filling, guard.sealed = page.document, Filling(), False
        if page.challenge and (page.document, page.challenge) not in self._passed:
            saved = sign_ins.of_origin(self._ctx, self._origin) if page.challenge == LOGIN else None
            if saved and saved.id != (self._sign_in and self._sign_in.id):
                raise Refusal("no_page", f"{self._origin} has a saved session of its own; open an address there")
            self._passed.add((page.document, page.challenge))
            self._screenshot(page, f"found {page.challenge}")
            url = self._mask.address(page.url)
            control.ask(self._ctx, self._packet_name, url, challenge=EXPIRED if saved else page.challenge)
            self._require_own_turn(self._origin)
            if (now := sign_ins.of_origin(self._ctx, self._origin)) and now.id != (self._sign_in and self._sign_in.id):
                self.close()
                raise Refusal("browser_gone", "the operator has signed in; open the page again")
            return self._look()
        return page

    def _screenshot(self, page: Page, what: str, *, address: str | None = None, **more: str) -> str:
        hidden = [number for number, entered in self._filling.entered.items() if entered.is_sensitive]
        shown = ""
        if self._cells:
            now = self._chromium.observe()
            shown = " ".join([now.text, *(f"{one.label} {one.value}" for one in now.controls)])
        image = self._chromium.screenshot(hidden, self._mask.within(shown).pattern)
        about = {"packet": self._packet_name, "url": self._mask(page.url), "what": what, **more}
        name = secrets.mask(self._key_of(self._packet_name, self._row, address or self._filling.address or page.url))
        return ids.short(attachments.keep(self._ctx, documents.SCREENSHOT, name, image, **about).id)

    def _quarantine(self) -> list[str]:
        told = []
        for name, url, data in self._chromium.downloads():
            if data is None:
                told.append("A download failed or was too large, and was dropped.")
                continue
            about = {"packet": self._packet_name, "url": self._mask(url)[:500], "what": self._mask(name)[:200]}
            row = attachments.keep(self._ctx, documents.DOWNLOAD, "quarantine", data, **about)
            told.append(f"A download is in quarantine, for the operator only: sha256 {row.value['contents'][0]}.")
        return told

    def _answer(self, did: str | None) -> Answer:
        """What was done, with its screenshot, and then a new observation."""
        packet, page, guard = self._packet().value, self._look(), self._chromium.guard
        told = [f"Done: {did} (screenshot {self._screenshot(page, did)})."] if did else []
        told += [*self._quarantine(), *guard.notes]
        guard.notes = []
        key = self._key_of(self._packet_name, self._row, self._filling.address or page.url)
        if sent := [*filter(keys.stands, keys.under(self._ctx, key))]:
            outcome = "was submitted" if sent[-1].status == "verified" else "may have been submitted"
            what, again = ("row", "") if self._row else ("page's form", " with the same values")
            told.append(f"This {what} {outcome} ({ids.short(sent[-1].id)}), and will not be again{again}.")
        told += [self._rows_line] if self._rows_line else []
        self._seen, self.has_shown_a_page = _Observation(ids.random("t")[:_TOKEN_CHARS], page, time.monotonic()), True
        told.append(f"token: {self._seen.token}")
        cells = self._row.cells if self._row else {}
        told.append(f"facts: {', '.join([*cells, *packet['facts'], *packet['sensitive'], *packet['env']]) or 'none'}")
        told += (
            [f"empty in this row: {', '.join(empty)}"] if (empty := [one for one in cells if not cells[one]]) else []
        )
        told += [f"files: {', '.join(packet['files'])}"] if packet["files"] else []
        return Answer("\n".join([*told, *pages.described(page, self._filling.entered, self._mask, packet["looks"])]))

    def _target(self, verb: str, ref: str, token: str) -> tuple[DocumentRow, Page, Control]:
        packet, seen = self._packet(), self._seen
        stale = "observe the page again, and use its new token and references"
        if seen is None or token != seen.token or time.monotonic() - seen.at > limits.OBSERVATION_SECONDS:
            raise Refusal("stale_reference", f"that token is old; {stale}")
        page = self._look()
        if addresses.origin_of(page.url) not in self._origins(packet):
            raise Refusal("origin_denied", "the packet is not approved for the origin of this page")
        found = next((one for one in page.controls if one.ref == ref and page.document == seen.page.document), None)
        if found and not found.visible:
            raise Refusal("hidden_element", f"{found.ref} is hidden")
        if page.state() != seen.page.state():
            raise Refusal("stale_reference", f"the page has changed; {stale}")
        if found is None:
            raise Refusal("stale_reference", f"the observation has no element {one_line(ref, 20)}")
        if found.disabled:
            raise Refusal("wrong_element", f"{found.ref} is disabled")
        is_also = found.suggests if verb == "select" else verb == "click" and may_click(packet, found)
        if found.kind not in _TAKES[verb] and not is_also:
            right = next((f"browser_{one}" for one, kinds in _TAKES.items() if found.kind in kinds), "a person")
            raise Refusal("wrong_element", f"{found.ref} is a {found.kind} element; it is for {right}")
        return packet, page, found


def is_look(packet: DocumentRow, button: Control) -> bool:
    return bool(button.queries and addresses.is_look(packet.value["looks"], "GET", button.queries))


def is_step(packet: DocumentRow, button: Control) -> bool:
    return pages.folded(button.label) in map(pages.folded, packet.value["steps"])


def may_click(packet: DocumentRow, button: Control) -> bool:
    """A step may need no request. If it makes one, the guard denies that."""
    return button.kind == "submit" and (is_look(packet, button) or is_step(packet, button))


def policy_objection(ctx: Context, need: Need) -> str | None:
    """A call cannot wait for an approval and keep its token, so `ask` refuses as `deny` does."""
    verdict, why = (ctx.policy or Policy()).joined(_EVERY_HOST).judge(need, ctx.ground)
    return None if verdict == "allow" else why
