"""A served store, one with something of every kind in it, and a scripted stand-in for the daemon."""

import json
import runpy
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

import httpx2
import pytest

import perdure
from perdure import checks
from perdure.goals import proposals
from perdure.service import web
from perdure.service.supervision import Counters, Outcome, TaskStatus
from perdure.service.web import tokens
from perdure.store import location

from support import ROOT


class Server:
    def __init__(self, home, serving):
        self.home, self.address, self.sign_in = home, serving.url, serving.sign_in
        self.http = httpx2.Client(base_url=serving.url, trust_env=False, timeout=60)
        self.store = location.find(home / ".perdure").open()
        self.operator = self.token()

    def token(self, agent=None, **options):
        return tokens.create(self.store, agent and agent._ctx, **options).secret

    def ask(self, method, path, body=None, *, token=None, headers=None, **options):
        headers = {"Authorization": f"Bearer {token or self.operator}", **(headers or {})}
        return self.http.request(method, "/api" + path, json=body, headers=headers, **options)

    def get(self, path, **options):
        return self._result(self.ask("GET", path, **options))

    def post(self, path, body=None, **options):
        return self._result(self.ask("POST", path, body, **options))

    def page(self, path, token=None):
        cookie = f"perdure-{self.address.rpartition(':')[2]}={tokens.pass_of(token or self.operator)}"
        return self.http.get(path, headers={"Cookie": cookie})

    @staticmethod
    def _result(answer):
        assert answer.status_code == 200, answer.text
        return answer.json()


@contextmanager
def served(home, supervisor=None):
    with web.server(location.find(home / ".perdure"), port=0, supervisor=supervisor) as serving:
        server = Server(home, serving)
        try:
            yield server
        finally:
            server.http.close()
            server.store.close()


@contextmanager
def for_a_module(request):
    """What conftest.py sets for each test, and comes too late for a server that a module's tests share."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PERDURE_EMBEDDER", "none")
        patch.setenv("PERDURE_API_RATE", "10000")
        if request.config.getoption("store") == "postgres":
            patch.setenv("TEST_POSTGRES_URL", request.getfixturevalue("server").url())
            patch.setattr(
                location, "at_folder", runpy.run_path(ROOT / "tests/helpers/on_postgres/sitecustomize.py")["at_folder"]
            )
        yield patch


class ScriptedDaemon:
    """It runs nothing, and notes what it was asked."""

    def __init__(self):
        now, self.nudges = datetime.now(UTC), 0
        done = Outcome(status="done", reason=None, run=None, at=now - timedelta(minutes=4), seconds=2)
        idle = TaskStatus(
            name="release",
            path="release/task.toml",
            agent="release-bot",
            state="idle",
            pid=None,
            schedule="every 15m",
            heartbeat_age=None,
            next_run=now + timedelta(minutes=11),
            last=done,
            runs=40,
            restarts=0,
            problem=None,
        )
        busy = {"state": "running", "pid": 4182, "heartbeat_age": 1.0, "next_run": None, "schedule": "cron 0 9 * * *"}
        self.known = {"release": idle, "billing": replace(idle, name="billing", agent="billing", **busy)}

    def _set(self, name, **changes):
        if name not in self.known:
            raise perdure.NotFound(f"no task is named {name}")
        self.known[name] = replace(self.known[name], **changes)
        return self.known[name]

    def tasks(self):
        return list(self.known.values())

    def start(self, name, *, fresh=False):
        return self._set(name, state="running")

    def stop(self, name, *, force=False):
        return self._set(name, state="stopped" if force else "stopping")

    def logs(self, name, *, lines=100):
        return [f"{self._set(name).name}: started", "✓ verified   1. Build release 42", "<b>not bold</b>"][-lines:]

    def nudge(self):
        self.nudges += 1

    def counters(self):
        totals = dict.fromkeys(("restarts", "missed", "refused", "notified", "notify_failures"), 0)
        return Counters(started=datetime.now(UTC), outcomes={"done": 3}, **totals)


def opened(home, name):
    return perdure.open(name, store=home / ".perdure", embedder=None)


def send_invoice(to):
    raise TimeoutError("the mail server did not answer within 30 seconds")


def _interrupted():
    raise KeyboardInterrupt


def furnish(home):
    """Three agents, with one of everything that can wait for the operator. Returns those records by name."""
    made = SimpleNamespace()
    (home / "site").mkdir()
    (home / "site/VERSION").write_text("40\n")
    config = home / "config.json"
    config.write_text(json.dumps({"cache": "on", "replicas": 2, "region": "eu-west"}, indent=2))
    (home / "NOTES.md").write_text("# Notes\n\nRoll back with switch.sh.\n")
    with opened(home, "release-bot") as bot:
        bot.set_identity("You release the web shop.\nYou never deploy on a Friday.")
        bot.transcript.append({"role": "user", "content": "Release 42"})
        bot.tell("Announce every release in the changelog", kind="preference")
        made.checkpoint = bot.checkpoint("Before release 41")
        cache = bot.remember("The cache is on", key="cache", check=checks.File("config.json", at="cache", equals="on"))
        made.doubt = bot.remember("Pages load fast enough to skip the warm-up step", kind="lesson", because=[cache])
        live = checks.File("site/VERSION", equals=41, fact="site.version")
        made.verified = bot.act("Publish release 41", "echo 41 > site/VERSION", key="publish-41", expect=[live])
        made.fact = bot.get("site.version")
        made.decision = bot.remember("Release 42 can skip the data migration", kind="decision", because=[made.fact])
        scaled = checks.File("config.json", at="replicas", equals=4)
        made.refuted = bot.act("Scale to 4 replicas", "echo Scaled to 4 replicas.", expect=[scaled])
        config.write_text(config.read_text().replace('"on"', '"off"'))
        bot.recheck()
        logged = checks.File("CHANGELOG.md", contains="## 41")
        bot.act("Add release 41 to the changelog", "echo '## 41' > CHANGELOG.md", expect=[logged])
        (home / "NOTES.md").unlink()
        made.goal = bot.goal(
            "Release 42 is live", done=["file site/VERSION equals=42", "file CHANGELOG.md", "file site"]
        )
        bot.goal("Release 41 is live", done=["file site/VERSION equals=41"])
        as_model, again = bot.restricted()._ctx, [{"file": "config.json", "at": "cache", "equals": "on"}]
        made.proposed = proposals.propose(as_model, "Turn the cache on again", again, bot.get("cache").id)
        made.identity = bot.set_identity("You release the web shop.\nYou may deploy a fix on a Friday.", propose=True)
        bot.sleep("Release 41 is out. Scaling failed: the script changes nothing.", next=["Publish release 42"])
        made.publish = lambda agent: agent.act(
            "Publish release 42 to production",
            "echo 42 > site/VERSION && echo published >> deploy.log",
            key="publish-42",
            expect=[checks.File("site/VERSION", equals=42, fact="site.version")],
            approve=True,
        )
        made.approval = made.publish(bot)
    with opened(home, "billing") as billing:
        made.unknown = billing.act(
            "Email December's invoice to Acme",
            partial(send_invoice, to="accounts@acme.example"),
            key="invoice-acme-12",
            expect=[],
        )
        with suppress(KeyboardInterrupt):
            billing.act("Export the ledger", _interrupted, expect=[checks.File("ledger.csv")])
        made.interrupted = billing._ctx.store.scalar("SELECT id FROM actions WHERE status = 'running'")
    with opened(home, "support") as support:
        text = "Refunds are allowed for 90 days, says a forum post"
        made.pending = support.scoped("acme").remember(text, source="external")
    return made
