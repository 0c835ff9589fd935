"""The console's pages and the API's lists, on a store of 100,000 records beside one of 1,000.

A quarter of the records are actions, a quarter their events, and half other memories. In both stores 2% of the actions
wait for approval, 2% are unknown, 2% of the memories are pending and 2% in doubt. Recall is by keyword.
"""

import argparse
import http.client
import json
import os
import random
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import perdure
from perdure import checks
from perdure.service import web
from perdure.service.web import tokens
from perdure.store import location

import harness

os.environ |= {"PERDURE_EMBEDDER": "none", "PERDURE_API_RATE": "100000"}
TOPICS = ["deploy", "billing", "cache", "search", "backup", "login", "export", "alerts", "mail", "reports"]


def fail():
    raise TimeoutError("no answer")


def fill(home, records):
    """Through the library's own calls; only the commits are joined, to save time."""
    chance, counter = random.Random(1), home / "counter"

    def subject():
        return f"{chance.choice(TOPICS)}: ticket{chance.randrange(records // 20)}"

    with perdure.open("bot", store=home / ".perdure", embedder=None) as agent:
        agent.goal("Count on for ever", done=[checks.File("counter", at_least=10**9)])
        agent.checkpoint("At the start")
        premise = agent.remember("The old mirror is the fastest")
        for batch in range(records // 200):
            with agent._ctx.store.transaction():
                for number in range(batch * 50, batch * 50 + 50):
                    counted = [checks.File("counter", equals=number)]
                    if number % 50 == 0:
                        agent.act(f"Mail report {number}", fail, expect=[])
                    else:
                        write = partial(counter.write_text, str(number))
                        agent.act(
                            f"Count to {number}", write, key=str(number), expect=counted, approve=number % 50 == 1
                        )
                notes = [
                    {"text": f"Note {batch}-{number} on {subject()}"}
                    | ({"source": "external"} if number < 2 else {"because": [premise]} if number < 4 else {})
                    for number in range(100)
                ]
                agent.remember_many(notes)
        agent.retract(premise)


class Visitor:
    def __init__(self, stack, home):
        place = location.find(home / ".perdure")
        address = urlsplit(stack.enter_context(web.server(place, port=0)).url)
        self._connection = stack.enter_context(closing(http.client.HTTPConnection(address.netloc)))
        with closing(place.open()) as store:
            secret = tokens.create(store, None).secret
            middle = (
                "SELECT n, id, updated_at FROM actions ORDER BY n LIMIT 1 OFFSET (SELECT count(*) / 2 + 7 FROM actions)"
            )
            ((n, action, at),) = store.query(middle)
            self._names = {"action": action, "cursor": f"{n}-{round(at * 1e6)}"}
            self._names["checkpoint"] = store.scalar("SELECT id FROM checkpoints")
        self._headers = {
            "Authorization": f"Bearer {secret}",
            "Cookie": f"perdure-{address.port}={tokens.pass_of(secret)}",
        }
        self._names["memory"] = json.loads(self.fetch("/api/agents/bot/memories?kind=fact"))["items"][0]["id"]

    def fetch(self, path):
        self._connection.request("GET", path.format(**self._names), headers=self._headers)
        answer = self._connection.getresponse()
        body = answer.read()
        assert answer.status == 200, body
        return body

    def milliseconds(self, path):
        """Processor time of the server and of this client, which other work on the machine leaves alone."""
        self._connection.close()  # the server may have dropped it while the other store had its turn
        start = time.process_time()
        self.fetch(path)
        return (time.process_time() - start) * 1000


PAGES = {
    "Needs you": "/",
    "Approvals": "/needs/approval?limit=5",
    "Agents": "/agents",
    "An agent": "/agents/bot",
    "Timeline": "/agents/bot/timeline",
    "Timeline, half-way back": "/agents/bot/timeline?cursor={cursor}",
    "Memory": "/agents/bot/memory",
    "Memory, by a standing that none has": "/agents/bot/memory?status=stated",
    "Search, a word in 10 memories": "/agents/bot/memory?q=ticket7&limit=5",
    "Search, a word in a tenth of them": "/agents/bot/memory?q=billing",
    "Why, an action": "/records/{action}",
    "Why, a memory": "/records/{memory}",
    "Goals": "/agents/bot/goals",
    "Checkpoints": "/agents/bot/checkpoints",
    "A checkpoint's diff": "/agents/bot/checkpoints/{checkpoint}",
    "Briefing": "/agents/bot/briefing",
    "API: actions": "/api/agents/bot/actions",
    "API: memories": "/api/agents/bot/memories",
    "API: journal": "/api/agents/bot/log",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--keep", type=Path, help="a folder to build the stores in once, and to use again")
    given = parser.parse_args()
    harness.heading(f"Pages with {given.records:,} records against 1,000: median processor time", "fastapi", "jinja2")
    with ExitStack() as stack:
        folder, visitors = given.keep or Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for name, records in (("small", 1000), ("large", given.records)):
            if not (home := folder / str(records)).exists():
                home.mkdir(parents=True)
                fill(home, records)
            visitors[name] = Visitor(stack, home)
        for title, path in PAGES.items():
            measures = {name: partial(visitor.milliseconds, path) for name, visitor in visitors.items()}
            small, large = harness.interleaved(given.rounds, **measures).values()
            harness.figure(f"{title:<38}{small:>6.1f} → {large:>5.1f} ms", large / small)


if __name__ == "__main__":
    main()
