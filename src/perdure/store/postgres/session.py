"""What all the agents that one process has open in one store share: connections, leases and open transactions."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from perdure.store.postgres import merging, schema
from perdure.store.postgres.lanes import Gate, Lanes
from perdure.store.postgres.leases import NOT_DURABLE, Lease, Leases
from perdure.store.postgres.server import Server
from perdure.store.postgres.transactions import Transaction, Writers, commit_together
from perdure.store.postgres.wire import Statement
from perdure.system import forks
from perdure.system.database_url import DatabaseUrl

# The name of the lease that the first statement asks for, or "" if none does; and SELECTs that end at once.
_Errand = tuple[str, Sequence[Statement]]


class _Current(threading.local):
    transaction: Transaction | None = None


class Session:
    def __init__(self, url: DatabaseUrl, wait: float, home: Path) -> None:
        self.server = server = Server(url, wait)
        self.home = server.call_apart(lambda wire: schema.prepare(wire, server.schema, home, str(url)))
        self.users = 0
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.current, self.leases = _Current(), Leases(self.server, self._about_a_lease)
        self._writers = Writers()
        gate = Gate()
        self._commits, self._errands = Lanes(commit_together, gate), Lanes(self._run_together, gate)
        self._password_file: int | None = None
        self._for_children: str | None = None

    @contextmanager
    def transaction(self, *, write: bool, whose: int | None, table_number: int) -> Iterator[Transaction]:
        writers, fenced = (self._writers, self.leases.of_this_caller()) if write else (None, ())
        self.current.transaction = transaction = Transaction(self.server, writers, whose, table_number, fenced)
        try:
            yield transaction
            if transaction.can_share_a_commit:
                self._commits.call((whose, table_number), transaction)
            else:
                transaction.commit()
            for lease in transaction.ending:
                self.leases.drop(lease)
        finally:
            self.current.transaction = None
            try:
                transaction.end()
            finally:
                for step in transaction.afterwards:
                    step()

    def look_up(self, statement: Statement) -> list[Any]:
        return self._errands.call(None, ("", [statement]))[0]

    def _run_together(self, errands: Sequence[_Errand]) -> list[list[list[Any]]]:
        if len(errands) == 1:
            ((name, alone),) = errands
            return [self.server.run([*alone, NOT_DURABLE])[:-1] if name else self.server.run(alone)]
        # Leases come first, so that every read follows them. They are in order, or two processes could deadlock.
        order = sorted(range(len(errands)), key=lambda place: errands[place][0], reverse=True)
        statements = [statement for place in order for statement in errands[place][1]]
        rows = iter(merging.reads([*statements, NOT_DURABLE] if errands[order[0]][0] else statements, self.server.run))
        answers = {place: [*islice(rows, len(errands[place][1]))] for place in order}
        return [answers[place] for place in range(len(errands))]

    def _about_a_lease(self, name: str, statements: Sequence[Statement], may_wait: bool) -> list[list[Any]]:
        transaction = self.current.transaction
        # It may have the only connection that the pooler has to give.
        if transaction is not None and self.server.is_pooled and (transaction.writes or not name):
            return [transaction.ask(*statement) for statement in statements]
        if may_wait:
            return self._run_together([(name, statements)])[0]
        return self._errands.call(None, (name, statements))

    def release(self, lease: Lease) -> None:
        transaction = self.current.transaction
        if transaction is not None and lease in transaction.fenced:  # which has the lease's row locked
            transaction.afterwards.append(lease.release)
        elif transaction is not None and self.server.is_pooled:
            if self.leases.drop(lease):
                transaction.afterwards.append(lambda: self.leases.delete_row(lease))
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
        self._writers.retire(self.server)
        self.server.close()
        if self._password_file is not None:
            os.close(self._password_file)


_sessions: dict[tuple[object, ...], Session] = {}
_mutex = threading.RLock()
_inherited: list[object] = []


def join(url: DatabaseUrl, wait: float, home: Path) -> Session:
    key = (str(url), *url.secrets.items(), wait)
    made = None
    while True:
        with _mutex:
            if (session := _sessions.get(key, made)) is not None:
                _sessions[key] = session
                session.users += 1
                return session
        made = Session(url, wait, home)  # with no lock held, since the server may not answer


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


forks.on_fork(after_in_child=_after_fork)
