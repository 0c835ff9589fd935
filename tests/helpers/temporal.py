"""A real Temporal development server, a fleet of real workers on it, and a service that counts their effects.

`python tests/helpers/temporal.py` installs the server from conda-forge, unless PERDURE_TEST_TEMPORAL names its program.
"""

import asyncio
import itertools
import os
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from postgres import free_port
from support import PERDURE, eventually, run

PREFIX = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "perdure-tests" / "temporal" / "env"
PROGRAM = Path(os.environ.get("PERDURE_TEST_TEMPORAL") or PREFIX / "bin" / "temporal")


def why_unavailable():
    return None if PROGRAM.exists() else "Temporal is not installed: run python tests/helpers/temporal.py"


def install():
    if why_unavailable():
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run(["micromamba", "create", "-yq", "-p", PREFIX, *channel, "temporalio-cli"], check=True)


class Server:
    """On 127.0.0.1, in memory, and with its checks for new versions off."""

    def __init__(self):
        from temporalio.service import RPCError

        port = free_port()
        self.address = f"127.0.0.1:{port}"
        quiet = ["--dynamic-config-value", "frontend.enableServerVersionCheck=false", "--log-level", "never"]
        self.process = subprocess.Popen(
            [PROGRAM, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port), *quiet],
            env={"TEMPORAL_VERSION_CHECK_DISABLED": "1", "HOME": str(PREFIX)},
            stdout=subprocess.DEVNULL,
        )

        def answers():
            """An open port is not enough: as the server starts, it opens the port once and closes it again."""
            assert self.process.poll() is None, "Temporal did not start"
            with socket.socket() as probe, suppress(RuntimeError, RPCError):
                return not probe.connect_ex(("127.0.0.1", port)) and self.ask(lambda client: client.count_workflows())

        try:
            eventually(answers, 120)
        except BaseException:
            self.__exit__()
            raise

    def ask(self, question):
        """What the coroutine function `question` finds out with a client."""
        from temporalio.client import Client

        async def asking():
            return await question(await Client.connect(self.address))

        return asyncio.run(asking())

    def histories(self, job):
        """Those of a task's workflow, the oldest first, back through each continuation."""

        async def read(client):
            found, run_id = [], None
            while run_id != "":
                found.insert(0, await client.get_workflow_handle(job, run_id=run_id).fetch_history())
                run_id = found[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
            return found

        return self.ask(read)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


class Fleet:
    """Each worker has a folder and a TMPDIR of its own, so it shares no file and no lock: to perdure, another host."""

    def __init__(self, folder, store, server):
        from perdure.service.fleet import orders
        from perdure.service.fleet.config import FleetConfig
        from perdure.store import location

        self.folder, self.url, self.server = folder, store, server
        self.env = {"PERDURE_STORE": store, "TEMPORAL_ADDRESS": server.address, "PERDURE_EMBEDDER": "none"}
        self.workers, self._numbers, self._held = [], itertools.count(1), ExitStack()
        place = location.find(store)
        self.store = self._held.enter_context(closing(place.open(home=folder)))
        self.orders = self._held.enter_context(
            orders.connected(FleetConfig.of(place, server.address, "default", "default"))
        )

    def cli(self, *words):
        return run([*PERDURE, *words], self.folder, self.env)

    def start(self, *options, env=None, like=None):
        """A worker on a new host, or on that of the worker that it is `like`."""
        host = like.host if like else self.folder / f"host-{next(self._numbers)}"
        (host / "tmp").mkdir(parents=True, exist_ok=True)
        with (host / "log").open("w") as log:
            worker = subprocess.Popen(
                [*PERDURE, "fleet", "worker", *map(str, options)],
                cwd=host,
                env=os.environ | self.env | {"TMPDIR": str(host / "tmp")} | (env or {}),
                stdout=log,
                stderr=log,
            )
        worker.host, worker.log = host, (host / "log").read_text
        self.workers.append(worker)
        return worker

    def ready(self, *workers):
        for worker in workers:
            eventually(lambda: "is ready" in worker.log() or worker.poll() is not None, 120)  # noqa: B023
            assert "is ready" in worker.log(), worker.log()

    def write(self, agent, task, **files):
        folder = self.folder / "tasks" / agent
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in {"task.toml": f'agent = "{agent}"\n{task}', **files}.items():
            (folder / name).write_text(text)
        return folder

    def submit(self, agent, task, *, fresh=False, recheck=900, **files):
        """As `perdure fleet submit` does, without the cost of a process."""
        from perdure.authority.context import open_context
        from perdure.loop import task as tasks

        loaded = tasks.load(self.write(agent, task, **files))
        ctx = open_context(agent, self.url, loaded.workspace, "operator", None)
        with closing(ctx.store):
            self.orders.submit(ctx, loaded, fresh=fresh, recheck=recheck)

    def standings(self):
        from perdure.service.fleet import jobs as fleet_status

        return {one.agent: one for _, one in fleet_status.every(self.store)}

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, (self.standings(), [one.log()[-3000:] for one in self.workers])
            time.sleep(0.1)
        return result

    def reaches(self, agent, state, status):
        def has():
            one = self.standings()[agent]
            return (one.state, one.status) == (state, status) and one

        return self.until(has)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.send_signal(signal.SIGKILL)
            worker.wait()
        self._held.close()


class Ledger(ThreadingHTTPServer):
    """POST /NAME adds one to a count, and GET /NAME reads it. It takes no idempotency key, so every repeat shows."""

    request_queue_size = 256

    def __init__(self, seconds_to_answer=0):
        ledger, self.seconds_to_answer = self, seconds_to_answer
        counts = self.counts = Counter()
        lock = threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b"%d" % counts[self.path[1:]])

            def do_POST(self):
                with lock:
                    counts[self.path[1:]] += 1
                time.sleep(ledger.seconds_to_answer)
                self.do_GET()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def step(self, name, more="", *, before="", after=""):
        """A task's step that posts once."""
        return f"""
[[step]]
intent = "Post {name}"
run = '{before}curl -fsS --noproxy "*" -X POST {self.url}/{name}{after}'
expect = [{{ http = "{self.url}/{name}", at_least = 1 }}]
{more}
"""

    def handle_error(self, *_):
        """Clients are killed on purpose."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


if __name__ == "__main__":
    install()
