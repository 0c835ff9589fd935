"""What the tests of the browser share: a site that records what it receives, and an agent at its browser."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from perdure.browser import control, packets, receipts
from perdure.browser.refusals import Refusal
from perdure.browser.tools import Browser

THANKS = "We have your form"
PASSPORT = "X12-345-678"
NAME = '<label>Name <input name="name"></label>'


def form(fields=NAME, attributes='method="post"'):
    return f"<form {attributes}>{fields}<button>Send</button></form>"


@contextmanager
def serving():
    """It keeps connections open, as real sites do. `pages` and `answers`, for POST, hold HTML or a function."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            if self.path != "/favicon.ico":
                site.asked.append(self.path)
            self.reply(site.pages.get(self.path.partition("?")[0], "Nothing here"))

        def do_POST(self):
            site.received.append((self.path, self.rfile.read(int(self.headers.get("Content-Length", 0)))))
            self.reply(site.answers.get(self.path, THANKS))

        def reply(self, body, status=200, **headers):
            if callable(body):
                body(self)
                return
            self.send_response(status)
            for name, value in {"Content_Type": "text/html; charset=utf-8", **headers}.items():
                self.send_header(name.replace("_", "-"), value)
            self.send_header("Content-Length", str(len(body.encode())))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.pages, site.answers, site.asked, site.received = {}, {}, [], []
        site.origin, site.handle_error = f"http://127.0.0.1:{site.server_port}", lambda *_: None
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        yield site
        site.shutdown()


def turn_on(agent, **settings):
    settings = {"enabled": "true", "headless": "true", "wait": 0} | settings
    agent._ctx.store.folder.mkdir(exist_ok=True)
    text = "[browser]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items())
    (agent._ctx.store.folder / "settings.toml").write_text(text)


def approve_packet(agent, origin, name="ada", **changes):
    usual = {
        "facts": {"name": "Adá Example", "country": "france", "consent": "yes"},
        "sensitive": {"passport": PASSPORT},
        "confirmation": THANKS,
    }
    draft = packets.draft(agent._ctx, name, packets.Changes(origins=[origin], **usual | changes))
    agent.approve(draft.id)
    return draft


class Visitor:
    """Calls the tools as a model does, naming an element by its label in the last observation."""

    def __init__(self, agent, site, browser=None):
        self.agent, self.site, self.browser, self.ctx = agent, site, browser or Browser(), agent._ctx
        self.told = []

    def call(self, verb, **arguments):
        answer = self.browser.call(self.agent.restricted()._ctx, f"browser_{verb}", arguments)
        self.told.append(answer.text)
        return answer

    def open(self, html, path="/form"):
        self.site.pages[path.partition("?")[0]] = html
        return self.call("open", url=self.site.origin + path).text

    def at(self, label):
        return aim(next(text for text in reversed(self.told) if "token: " in text), label)

    def __call__(self, verb, label, **arguments):
        return self.call(verb, **self.at(label), **arguments)

    def fill(self, html=None, path="/form"):
        self.open(html or form(), path)
        return self("type", "Name", fact="name").text

    def submit(self, button="Send"):
        """Ask, have the operator approve, and ask again."""
        control.arm(self.ctx, "1h")
        asked = self("submit", button).action
        assert (asked.status, asked.reason) == ("blocked", "approval")
        self.agent.approve(asked.id)
        return self("submit", button).action

    def in_page(self, work):
        """What a person at the window, or the page's own script, does."""
        chromium = self.browser._leased.chromium
        return chromium.call(lambda: chromium.page.evaluate(work) if isinstance(work, str) else work(chromium.page))


def aim(observation, label):
    return {
        "ref": re.search(rf'^(e\d+) \w+ "{label}"', observation, re.M)[1],
        "token": re.search(r"^token: (\w+)", observation, re.M)[1],
    }


@contextmanager
def refused(code):
    with pytest.raises(Refusal) as caught:
        yield caught
    assert caught.value.code == code, caught.value


def receipt_of(visit):
    return next(one for one in receipts.listed(visit.ctx) if one.packet == visit.packet)


def change(visit, **changes):
    visit.agent.approve(packets.draft(visit.ctx, visit.packet, packets.Changes(**changes)).id)
