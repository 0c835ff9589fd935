"""What all the agents that one process has open in one store share: connections, leases and open transactions."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from perdure.errors import Error, StoreError
from perdure.store.postgres import schema
from perdure.store.postgres.leases import Lease, Leases, names_and_marks
from perdure.store.postgres.server import Server
from perdure.store.postgres.transactions import Transaction, Writer
from perdure.store.postgres.wire import Statement, array
from perdure.system.database_url import DatabaseUrl

_READING: list[Statement] = [
    ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ()),
    ("SET LOCAL idle_in_transaction_session_timeout = 0", ()),  # it keeps nobody waiting
]
_BEGIN = "SELECT CASE WHEN table_number() = ? THEN begin_writing(?, ?, ?, ?, ?) ELSE refuse_as_replaced() END"
# A transaction that is played again compares this, and so knows whether another has come between.
_HEAD = "SELECT head_seq FROM agents WHERE n = ?"


class _Current(threading.local):
    transaction: Transaction | None = None


class Session:
    def __init__(self, url: DatabaseUrl, wait: float, home: Path) -> None:
        self.server = server = Server(url, wait)
        try:
            with server.connect() as wire:
                self.home = schema.prepare(wire, server.schema, home, str(url))
        except psycopg.Error as error:
            raise server.fault(error) from None
        self.users = 0
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.current, self.leases = _Current(), Leases(self.server)
        self._writers: list[Writer] = []
        self._password_file: int | None = None
        self._for_children: str | None = None

    @contextmanager
    def transaction(self, *, write: bool, whose: int | None, table_number: int) -> Iterator[Transaction]:
        server, opening, begin, writer = self.server, _READING, None, None
        fenced: tuple[Lease, ...] = ()
        if not server.transactions.acquire(timeout=server.wait):
            raise StoreError(f"all connections to {server.url} were busy for {server.wait:g} seconds; raise its `pool`")
        if write:
            try:
                writer = self._writers.pop()
            except IndexError:
                writer = Writer()
            writer.serial += 1
            fenced = self.leases.of_this_caller()
            begin = (_BEGIN, (table_number, whose, writer.id, writer.serial, *names_and_marks(fenced)))
            opening = [("BEGIN", ()), begin, (_HEAD, (whose,))]
        self.current.transaction = transaction = Transaction(server, opening, begin)
        transaction.turns.add(whose)
        transaction.fenced = fenced
        try:
            yield transaction
            for lease in transaction.ending:
                transaction.send("DELETE FROM leases WHERE name = ? AND holder = ?", (lease.name, lease.mark))
            transaction.commit()
            for lease in transaction.ending:
                self.leases.drop(lease)
        finally:
            self.current.transaction = None
            try:
                transaction.end()
            finally:
                server.transactions.release()
                self._writers += [writer] if writer else []
                for step in transaction.afterwards:
                    step()

    def release(self, lease: Lease) -> None:
        transaction = self.current.transaction
        if transaction is not None and lease in transaction.fenced:  # which has the lease's row locked
            transaction.afterwards.append(lease.release)
        else:
            self.leases.release(lease)

    def address_for_children(self) -> str:
        if self._for_children is None:
            url, passfile = self.server.url, self._passfile()
            self._for_children = str(url._replace(options=url.options | ({"passfile": passfile} if passfile else {})))
        return self._for_children

    def _passfile(self) -> str | None:
        """A file in memory, in the form of `.pgpass`, that this user's processes can read while this one lives."""
        if not (password := self.server.url.secrets.get("password")) or not hasattr(os, "memfd_create"):
            return None
        with _mutex:
            if self._password_file is None:
                self._password_file = os.memfd_create("perdure")
                os.fchmod(self._password_file, 0o600)
                escaped = password.replace("\\", "\\\\").replace(":", "\\:")
                os.write(self._password_file, f"*:*:*:*:{escaped}\n".encode())
        return f"/proc/{os.getpid()}/fd/{self._password_file}"

    def close(self) -> None:
        self.leases.stop()
        if self._writers:
            with suppress(Error):
                gone = array([writer.id for writer in self._writers])
                self.server.run([("DELETE FROM writers WHERE id = ANY (?)", (gone,))], wait=0)
        self.server.close()
        if self._password_file is not None:
            os.close(self._password_file)


_sessions: dict[tuple[object, ...], Session] = {}
_mutex = threading.RLock()
_inherited: list[object] = []


def join(url: DatabaseUrl, wait: float, home: Path) -> Session:
    key = (str(url), *url.secrets.items(), wait)
    with _mutex:
        if key not in _sessions:
            _sessions[key] = Session(url, wait, home)
        _sessions[key].users += 1
        return _sessions[key]


def leave(session: Session) -> None:
    with _mutex:
        session.users -= 1
        ended = [_sessions.pop(key) for key, one in [*_sessions.items()] if one is session and not one.users]
    for one in ended:
        one.close()


@atexit.register
def _close_all() -> None:
    while _sessions:
        _sessions.popitem()[1].close()


def _after_fork() -> None:
    global _mutex
    _mutex = threading.RLock()
    for session in _sessions.values():
        # Never used, and never closed, since the parent goes on with them.
        _inherited.append((session.server.pool, session.server.spare))
        session.server.start_afresh()
        session._start_afresh()


os.register_at_fork(after_in_child=_after_fork)
