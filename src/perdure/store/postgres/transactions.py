"""A transaction that outlives its connection.

Statements that return nothing wait, and travel with the next read or with the commit. All that was sent is kept with
its answers. When the connection is lost, the transaction is played again on another, and goes on only if every answer
is the same. Its first statement finds out whether the lost one had committed after all.

One that has read nothing by its end is only a list of statements, and can share a commit with others.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import Any

import psycopg
from psycopg import errors

from perdure.errors import StoreError
from perdure.store.postgres import merging, schema
from perdure.store.postgres.leases import Lease, names_and_marks
from perdure.store.postgres.server import Server, Unavailable, Unreachable
from perdure.store.postgres.wire import BEGIN, COMMIT, Statement, Wire, array

_MOST_WAITING = 200
_BULKY_BYTES = 2**17
_MOST_KEPT_BYTES = 64 * 2**20  # past this a transaction is not played again, so that memory stays bounded
_BYTES_A_ROW = 2048
_READING: list[Statement] = [
    ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ()),
    ("SET LOCAL idle_in_transaction_session_timeout = 0", ()),  # it keeps nobody waiting
]
_BEGIN = "SELECT CASE WHEN table_number() = ? THEN begin_writing(?, ?, ?, ?, ?) ELSE refuse_as_replaced() END"
# A transaction that is played again compares this, and so knows whether another has come between.
_HEAD = "SELECT head_seq FROM agents WHERE n = ?"
_END_LEASES = "DELETE FROM leases WHERE name = ANY (?) AND holder = ANY (?)"
_END_LOST = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = ?"
# These never mend, so a commit that the server has yet to read would be refused too.
_REFUSED_FOR_GOOD = (schema.LEASE_LOST, schema.AGENT_GONE, schema.REPLACED)
_IN_DOUBT = ". Its last commit may or may not have happened, or may happen yet"


@cache
def _numbered(insert: str) -> str:
    return re.sub(r"INTO (\w+) \((.*?)\) VALUES \(", r"INTO \1 (n, \2) VALUES (number_again('\1', ?), ", insert)


class Writer:
    """Numbers the commits of one transaction after another."""

    def __init__(self) -> None:
        self.id, self.serial = os.urandom(12).hex(), 0
        self.has_strays = False  # commits that went unanswered, which only its row keeps from happening again


class Writers(list[Writer]):
    """Those of a process that are not in use."""

    def take(self) -> Writer:
        try:
            writer = self.pop()
        except IndexError:
            writer = Writer()
        writer.serial += 1
        return writer

    def retire(self, server: Server) -> None:
        if gone := [writer.id for writer in self if not writer.has_strays]:
            server.offer(("DELETE FROM writers WHERE id = ANY (?)", (array(gone),)))


def commit_together(members: Sequence[Transaction]) -> list[None]:
    """Transactions of one agent that have sent nothing, as one. They are left as they were."""
    first = members[0]
    fenced = [lease for one in members for lease in one.fenced]
    shared = Transaction(first._server, first._writers, first.whose, first.table_number, fenced)
    shared._waiting = merging.writes([one._waiting for one in members]) if members[1:] else [*first._waiting]
    shared.ending = [lease for one in members for lease in one.ending]
    try:
        shared.commit()
    finally:
        shared.end()
    return [None] * len(members)


class Transaction:
    def __init__(
        self, server: Server, writers: Writers | None, whose: int | None, table_number: int, fenced: Sequence[Lease]
    ) -> None:
        """With no `writers` it only reads. It takes no connection until it must."""
        self.writes, self.whose, self.table_number, self.fenced = writers is not None, whose, table_number, fenced
        self.turns: set[int | str | None] = {whose}
        self.ending: list[Lease] = []
        self.afterwards: list[Callable[[], None]] = []
        self._server, self._writers = server, writers
        self._writer: Writer | None = None
        self._wire: Wire | None = None
        self._lost: list[str] = []  # the names of connections
        self._opening: list[Statement] | None = None
        self._waiting: list[Statement] = []
        self._inserts: list[int] = []  # places in `_waiting`
        self._sent: list[Statement] | None = []
        self._answers: list[list[Any]] = []
        self._bytes = 0
        self._is_committing = self._is_in_doubt = False
        self._failure: Exception | None = None

    @property
    def can_share_a_commit(self) -> bool:
        """One that waits for more than its agent's turn would make the others wait too."""
        return self.writes and self._opening is None and self._failure is None and len(self.turns) == 1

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
        if not self.writes:
            return
        self._is_committing = True
        if self.ending:
            self._waiting.append((_END_LEASES, names_and_marks(self.ending)))
        if self._opening is not None:
            self._waiting.append(COMMIT)
        self._flush()

    def end(self) -> None:
        """Roll back whatever is not committed."""
        if self._opening is not None:
            try:
                self._give_back()
            finally:
                self._server.transactions.release()
                if self._writers is not None and self._writer is not None:
                    self._writers.append(self._writer)

    def _give_back(self) -> None:
        if (wire := self._wire) is not None:
            self._wire = None
            try:
                wire.roll_back()
            finally:
                self._server.give_back(wire)

    def _open(self) -> float:
        """Returns how much longer the server may be waited for."""
        server, wait = self._server, self._server.wait
        if not server.transactions.acquire(blocking=False):
            until = monotonic() + wait
            if not server.transactions.acquire(timeout=wait):
                raise Unavailable(
                    f"all connections to {server.url} were busy for {wait:g} seconds; "
                    "if the server is answering, raise its `pool`"
                )
            wait = max(0, until - monotonic())
        self._opening = _READING
        if self._writers is not None:
            self._writer = writer = self._writers.take()
            begin = (_BEGIN, (self.table_number, self.whose, writer.id, writer.serial, *names_and_marks(self.fenced)))
            # One round trip is a transaction by itself, and leaves no answers to compare.
            self._opening = [begin] if self._is_committing else [BEGIN, begin, (_HEAD, (self.whose,))]
        self._waiting[:0] = self._opening
        self._inserts = [place + len(self._opening) for place in self._inserts]
        return wait

    def _flush(self) -> list[Any]:
        if self._failure is not None:
            raise self._failure
        try:
            wait = self._open() if self._opening is None else None
            batch, self._waiting = self._waiting, []
            answers = self._exchange(batch, wait)
        except BaseException as error:
            state = getattr(error, "sqlstate", None)
            if state == schema.ALREADY_COMMITTED and self._is_committing:
                return []
            self._failure = StoreError(f"an earlier statement of this transaction in {self._server.url} failed")
            fault = self._server.fault(error) if isinstance(error, psycopg.Error) else error
            if self._is_in_doubt and state not in _REFUSED_FOR_GOOD and isinstance(fault, Exception):
                is_away = isinstance(fault, Unreachable)
                fault = Unreachable(str(fault), _IN_DOUBT) if is_away else Unavailable(f"{fault}{_IN_DOUBT}")
            if fault is error:
                raise
            raise fault from None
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

    def _exchange(self, batch: list[Statement], wait: float | None) -> list[list[Any]]:
        held = self._wire
        for wire in self._server.tries(wait, held=held):
            self._wire = wire
            try:
                return wire.exchange(batch) if wire is held else self._play_again(wire, batch)
            except psycopg.Error as error:
                if not (wire.closed or isinstance(error, errors.DeadlockDetected)):
                    raise
                if wire.closed:
                    self._lost.append(wire.name)
                    if self._is_committing and self._writer is not None:
                        self._is_in_doubt = self._writer.has_strays = True
            held = None
            self._give_back()
        raise AssertionError("`tries` never ends without raising")

    def _play_again(self, wire: Wire, batch: list[Statement]) -> list[list[Any]]:
        # The server may not know that a connection is gone, and would hold its locks until it found out. Behind a
        # pooler the process may be another client's by now, so there the transaction is left to time out.
        if self._lost and wire.settings is None:
            wire.exchange([(_END_LOST, (name,)) for name in self._lost])
        if self._sent == []:
            return wire.exchange(batch)
        lost, opening = f"the connection to the store {self._server.url} was lost", self._opening or []
        answers = wire.exchange(opening)  # which raises if it had committed
        self._is_in_doubt = False  # the lost one had the lock that this one has now, so it has ended
        if self._sent is None:
            raise StoreError(f"{lost} during a large transaction. None of it was kept; call again")
        with suppress(errors.UniqueViolation):
            if answers + wire.exchange(self._sent[len(opening) :]) == self._answers:
                return wire.exchange(batch)
        raise StoreError(f"{lost}, and another process wrote first. Nothing of this step was kept; call again")
