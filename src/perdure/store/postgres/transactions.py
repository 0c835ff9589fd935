"""A transaction that outlives its connection.

Statements that return nothing wait, and travel with the next read or with the commit. All that was sent is kept with
its answers. When the connection is lost, the transaction is played again on another, and goes on only if every answer
is the same. Its first statement finds out whether the lost one had committed after all.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import psycopg
from psycopg import errors

from perdure.errors import StoreError
from perdure.store.postgres import schema
from perdure.store.postgres.leases import Lease
from perdure.store.postgres.server import Server
from perdure.store.postgres.wire import Statement, Wire

_MOST_WAITING = 200
_BULKY_BYTES = 2**17
_MOST_KEPT_BYTES = 64 * 2**20  # past this a transaction is not played again, so that memory stays bounded
_BYTES_A_ROW = 2048
_END_LOST = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid = ? AND application_name = ? AND pid != pg_backend_pid()"""


@cache
def _numbered(insert: str) -> str:
    return re.sub(r"INTO (\w+) \((.*?)\) VALUES \(", r"INTO \1 (n, \2) VALUES (number_again('\1', ?), ", insert)


class Writer:
    """Numbers the commits of one transaction after another."""

    def __init__(self) -> None:
        self.id, self.serial = os.urandom(12).hex(), 0


class Transaction:
    def __init__(self, server: Server, opening: list[Statement], begin: Statement | None) -> None:
        """`begin` is all of the `opening` that one which writes needs, if it takes a single round trip."""
        self.writes, self._begin = begin is not None, begin
        self.turns: set[int | None] = set()
        self.fenced: Sequence[Lease] = ()
        self.ending: list[Lease] = []
        self.afterwards: list[Callable[[], None]] = []
        self._server = server
        self._wire: Wire | None = None
        self._lost_pids: list[int] = []
        self._waiting, self._opening = [*opening], opening
        self._inserts: list[int] = []  # places in `_waiting`
        self._sent: list[Statement] | None = []
        self._answers: list[list[Any]] = []
        self._bytes = 0
        self._is_committing = False
        self._failure: Exception | None = None

    def send(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._waiting.append((sql, parameters))
        is_bulky = parameters and type(parameters[-1]) is bytes and len(parameters[-1]) > _BULKY_BYTES
        if is_bulky or len(self._waiting) > _MOST_WAITING:
            self._flush()

    def ask(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        self._waiting.append((sql, parameters))
        return [*self._flush()]

    def send_insert(self, sql: str, parameters: Sequence[Any]) -> None:
        self._inserts.append(len(self._waiting))
        self._waiting.append((sql + " RETURNING n", parameters))

    def insert(self, sql: str, parameters: Sequence[Any]) -> int:
        self.send_insert(sql, parameters)
        n: int = self._flush()[0][0]
        return n

    def commit(self) -> None:
        if self._failure is not None:
            raise self._failure
        if self._begin is None:
            return
        self._is_committing = True
        if self._sent == []:  # one round trip is a transaction by itself, and leaves no answers to compare
            self._waiting[: len(self._opening)] = [self._begin]
        else:
            self._waiting.append(("COMMIT", ()))
        self._flush()

    def end(self) -> None:
        """Roll back whatever is not committed."""
        if (wire := self._wire) is not None:
            self._wire = None
            try:
                if wire.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                    with suppress(psycopg.Error):
                        wire.exchange([("ROLLBACK", ())])
            finally:
                self._server.give_back(wire)

    def _flush(self) -> list[Any]:
        if self._failure is not None:
            raise self._failure
        batch, self._waiting = self._waiting, []
        try:
            answers = self._exchange(batch)
        except BaseException as error:
            if getattr(error, "sqlstate", None) == schema.ALREADY_COMMITTED and self._is_committing:
                return []
            self._failure = StoreError(f"an earlier statement of this transaction in {self._server.url} failed")
            if isinstance(error, psycopg.Error):
                raise self._server.fault(error) from None
            raise
        if not self._is_committing:
            self._keep(batch, answers)
        return answers[-1]

    def _keep(self, batch: list[Statement], answers: list[list[Any]]) -> None:
        while self._inserts:  # the caller may learn a row's number, so a second playing must give it the same
            sql, parameters = batch[place := self._inserts.pop()]
            batch[place] = (_numbered(sql), (answers[place][0][0], *parameters))
        if self._sent is not None:
            self._sent += batch
            self._answers += answers
            self._bytes += _BYTES_A_ROW * (len(batch) + len(answers[-1]))
            rows = (*(parameters for _, parameters in batch), *answers[-1][:1])
            self._bytes += sum([len(cell) for row in rows for cell in row if type(cell) is bytes])
            if self._bytes > _MOST_KEPT_BYTES:
                self._sent, self._answers = None, []

    def _exchange(self, batch: list[Statement]) -> list[list[Any]]:
        if self._wire is not None and (answers := self._try(self._wire.exchange, batch)) is not None:
            return answers
        try:
            for self._wire in self._server.tries():  # noqa: B020
                if (answers := self._try(self._play_again, batch)) is not None:
                    return answers
        except StoreError as error:
            if self._wire is None and self._lost_pids and self._is_committing:
                raise StoreError(f"{error}. Its last commit may or may not have happened") from None
            raise
        raise AssertionError("`tries` never ends without raising")

    def _try(self, how: Callable[[list[Statement]], list[list[Any]]], batch: list[Statement]) -> list[list[Any]] | None:
        """None if it must be played again."""
        assert self._wire is not None
        wire, pid = self._wire, 0
        try:
            pid = wire.pgconn.backend_pid
            return how(batch)
        except psycopg.Error as error:
            if not (wire.closed or isinstance(error, errors.DeadlockDetected)):
                raise
        if wire.closed:
            self._lost_pids.append(pid)
        self.end()
        return None

    def _play_again(self, batch: list[Statement]) -> list[list[Any]]:
        assert self._wire is not None
        if self._lost_pids:
            # The server may not know that the connection is gone, and would hold its locks until it found out.
            self._wire.exchange([(_END_LOST, (pid, self._server.name)) for pid in self._lost_pids])
        lost = f"the connection to the store {self._server.url} was lost"
        if self._sent is None:
            self._wire.exchange(self._opening)  # which raises if it had committed
            raise StoreError(f"{lost} during a large transaction. None of it was kept; call again")
        if self._sent:
            with suppress(errors.UniqueViolation):
                if self._wire.exchange(self._sent) == self._answers:
                    return self._wire.exchange(batch)
            raise StoreError(f"{lost}, and another process wrote first. Nothing of this step was kept; call again")
        return self._wire.exchange(batch)
