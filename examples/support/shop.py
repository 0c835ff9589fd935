"""The simulated world: a table of generated orders, and a service that refunds and sends mail."""

import json
import secrets
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


def make_orders(path: Path, count: int) -> None:
    """One returned order for each generated customer."""
    rows = [(n, f"customer-{n:04}", f"Generated Street {n:04}", 500 + n) for n in range(count)]
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("pragma journal_mode = wal")
        db.execute("create table orders (id integer primary key, customer, address, cents, refund)")
        db.executemany("insert into orders values (?, ?, ?, ?, null)", rows)


class Service(ThreadingHTTPServer):
    """It takes no idempotency key, so asked twice it pays twice. It picks a refund's id. Mail cannot be read back.

    POST /refunds, GET /refunds/ID, GET /statement (every refund so far), POST /mail.
    """

    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refunds: dict[str, dict[str, Any]] = {}
        self.mails: list[dict[str, Any]] = []
        self.before_reply: Callable[[str], None] = lambda path: None
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    server: Service

    def handle(self) -> None:
        with suppress(ConnectionError, json.JSONDecodeError):  # the caller was killed, perhaps in mid-request
            super().handle()

    def do_GET(self) -> None:
        refunds = self.server.refunds
        self.reply([*refunds.values()] if self.path == "/statement" else refunds.get(self.path.split("/")[-1]))

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/refunds":
            body["id"] = f"re_{secrets.token_hex(6)}"
            self.server.refunds[body["id"]] = body
        else:
            self.server.mails.append(body)
        self.server.before_reply(self.path)
        self.reply(body)

    def reply(self, body: object) -> None:
        data = json.dumps(body).encode()
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        pass
