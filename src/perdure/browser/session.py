"""What lasts from one browser call to the next: the lease, the packet, the last observation and what was entered."""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from perdure.authority.context import Context
from perdure.authority.policy import Need, Policy
from perdure.browser import addresses, attachments, control, packets, pages, receipts, submission
from perdure.browser.control import Options
from perdure.browser.forms import GetForms
from perdure.browser.pages import Control, Entered, Mask, Page
from perdure.browser.refusals import Refusal
from perdure.errors import Busy, Error
from perdure.records import Action
from perdure.store.tables import documents
from perdure.store.tables.documents import DocumentRow
from perdure.system import ids, limits, values
from perdure.system.locks import polls
from perdure.system.text import one_line

if TYPE_CHECKING:
    from perdure.browser.chromium import Chromium

_TAKES = {
    "click": ("link", "button"),
    "type": ("text",),
    "select": ("select", "radio", "checkbox"),
    "upload": ("file",),
    "submit": ("submit", "button"),
}
_TOKEN_CHARS = 7  # a longer one would be masked as a credential
_EVERY_HOST = Policy(allow=[{"host": "*"}])  # an approved packet is the operator's leave for its origins
_WATCH_SECONDS = 0.25


class Answer(NamedTuple):
    text: str
    action: Action | None = None


@dataclass(frozen=True)
class _Observation:
    token: str
    page: Page
    at: float


class LeasedChromium:
    """A thread holds the lease for exactly as long as the browser lives."""

    chromium: Chromium

    def __init__(self, ctx: Context, options: Options) -> None:
        self._ctx, self._name, self._ending = ctx, control.lease_name(ctx), threading.Event()
        self._following = threading.Lock()
        started: Future[None] = Future()
        self._keeper = threading.Thread(target=self._keep, args=(options, started), name="perdure browser", daemon=True)
        self._keeper.start()
        atexit.register(self.close)
        try:
            started.result()
        except BaseException:
            self.close()
            raise

    @property
    def is_held(self) -> bool:
        return not self._ending.is_set() and self.chromium.is_alive and control.lease_name(self._ctx) == self._name

    def follow_handover(self) -> None:
        """Under a lock, so that an older reading never opens the guard again once the agent is back."""
        with self._following:
            handed = control.handover(self._ctx)
            self.chromium.guard.person_has_it = bool(handed and handed.value.get("taken"))

    def close(self) -> None:
        self._ending.set()
        self._keeper.join()
        atexit.unregister(self.close)

    def _keep(self, options: Options, started: Future[None]) -> None:
        ctx = self._ctx
        try:
            from perdure.browser.chromium import Chromium  # it needs an extra

            if (lease := ctx.store.lease(self._name, 2 * _WATCH_SECONDS)) is None:
                raise Busy("another process has this agent's browser; `perdure browser release` closes it")
            with lease, closing(Chromium(options)) as chromium, suppress(Error):
                self.chromium = chromium
                started.set_result(None)
                try:
                    while chromium.is_alive and control.lease_name(ctx) == self._name:
                        self.follow_handover()
                        if self._ending.wait(_WATCH_SECONDS):
                            break
                finally:
                    self._ending.set()
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)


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
        self._entered: dict[int, Entered] = {}
        self._unconfirmed: str | None = None  # the key of the form that this document answered, with no confirmation
        self._passed: set[tuple[int, str]] = set()  # challenges that were handed over once
        self._sensitive: set[str] = set()
        self._mask = Mask()
        self._get_forms = GetForms()
        self.has_shown_a_page = False

    def close(self) -> None:
        if self._leased:
            self._leased.close()
        self._leased = self._seen = None

    def _wait_for(self, what: str, is_over: Callable[[], object]) -> bool:
        if self._waiting is None or not self._options.wait or not (self._leased and self._leased.is_held):
            return False
        self._waiting(what)
        for _ in polls(self._options.wait, longest=0.25):
            if is_over() or not self._leased.is_held:
                break
        return bool(is_over())

    def _require_own_turn(self) -> None:
        if (handed := control.handover(self._ctx)) is None:
            if self._leased:
                self._leased.follow_handover()
            return
        self._seen, challenge = None, handed.value["challenge"]
        why = f"The page is with a person, for {challenge}. `perdure browser handoff` takes it, and `resume` returns it"
        action = None
        if handed.value["packet"]:
            key = self._key(handed.value["url"], handed.value["packet"])
            action = submission.block(self._ctx, key, self._intent(handed.value["url"]), "handed_over", why)
        if not self._wait_for(why, lambda: control.handover(self._ctx) is None):
            raise Refusal(
                "handed_over", f"the page is with a person, for {challenge}, until the operator resumes it", action
            )
        self._require_own_turn()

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
        chromium.guard.allow(self._origins(row))
        self._learn(row)
        return row

    def _origins(self, packet: DocumentRow) -> list[str]:
        needs = {
            one: Need(self._tool, host="{1}:{2}".format(*addresses.endpoint(one) or ()))
            for one in packet.value["origins"]
        }
        return [origin for origin, need in needs.items() if not policy_objection(self._ctx, need)]

    def _learn(self, packet: DocumentRow) -> None:
        """A value stays masked after it has left the packet, since a page may still show it."""
        if new := {*packets.sensitive_values(self._ctx, packet).values()} - self._sensitive:
            self._sensitive |= new
            self._mask = Mask(self._sensitive)

    # Names

    def _key(self, url: str, packet: str | None = None) -> str:
        lead, address = f"{receipts.KEY}{packet or self._packet_name}:", addresses.canonical(url)
        key = lead + self._mask.address(address)
        key = submission.key_in_use(self._ctx, key, lead + self._mask.address(address, screened=False))
        return key if len(key) <= limits.NAME_CHARS else f"{key[:400]}…{values.digest(key)[:20]}"

    def _intent(self, url: str) -> str:
        """It becomes a memory, so it has an address only if the model gave it, and none that a page chose."""
        address = addresses.canonical(url)
        where = address if address == self._opened else f"{addresses.origin_of(url)} ({values.digest(address)[:8]})"
        return self._label(one_line(f"Submit the form at {self._mask.address(where)}", 300))

    # Observations

    def _look(self) -> Page:
        page = self._chromium.observe()
        self._get_forms.learn(page)
        if page.document != self._document:
            self._document, self._entered, self._unconfirmed = page.document, {}, None
            self._chromium.guard.sealed = False
        if page.challenge and (page.document, page.challenge) not in self._passed:
            self._passed.add((page.document, page.challenge))
            self._screenshot(page, f"found {page.challenge}")
            control.ask(self._ctx, self._packet_name, self._mask.address(page.url), challenge=page.challenge)
            self._require_own_turn()
            return self._look()
        return page

    def _screenshot(self, page: Page, what: str) -> str:
        hidden = [number for number, entered in self._entered.items() if entered.is_sensitive]
        image = self._chromium.screenshot(hidden, self._mask.pattern)
        about = {"packet": self._packet_name, "url": self._mask(page.url), "what": what}
        return ids.short(attachments.keep(self._ctx, documents.SCREENSHOT, self._key(page.url), image, **about).id)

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
        if row := submission.earlier(self._ctx, self._unconfirmed or self._key(page.url)):
            outcome = "was submitted" if row.status == "verified" else "may have been submitted"
            told.append(f"This page's form {outcome} ({ids.short(row.id)}), and will not be again.")
        self._seen, self.has_shown_a_page = _Observation(ids.random("t")[:_TOKEN_CHARS], page, time.monotonic()), True
        told.append(f"token: {self._seen.token}")
        told.append(f"facts: {', '.join([*packet['facts'], *packet['sensitive']]) or 'none'}")
        told += [f"files: {', '.join(packet['files'])}"] if packet["files"] else []
        return Answer("\n".join([*told, *pages.described(page, self._entered, self._mask)]))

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
        if found.kind not in _TAKES[verb]:
            right = next((f"browser_{one}" for one, kinds in _TAKES.items() if found.kind in kinds), "a person")
            raise Refusal("wrong_element", f"{found.ref} is a {found.kind} element; it is for {right}")
        return packet, page, found


def policy_objection(ctx: Context, need: Need) -> str | None:
    """A call cannot wait for an approval and keep its token, so `ask` refuses as `deny` does."""
    verdict, why = (ctx.policy or Policy()).joined(_EVERY_HOST).judge(need, ctx.ground)
    return None if verdict == "allow" else why
