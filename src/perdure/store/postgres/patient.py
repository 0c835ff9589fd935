"""A connection that does not wait for ever. A frozen server's kernel goes on answering, so keepalives cannot tell."""

from __future__ import annotations

import select
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.waiting import Ready, Wait

T = TypeVar("T")


class Silent(psycopg.OperationalError):
    """The server may still carry out what it was sent."""


class Patient(psycopg.Connection[Any]):
    patience = 30.0  # seconds with no word from the server
    went_silent = False

    def is_at_work(self) -> bool:
        """Whether a silence is known to be a long statement's."""
        return False

    def until_ready(self, *, to_write: bool = False) -> None:
        socket = select.poll()
        socket.register(self.pgconn.socket, select.POLLIN | (select.POLLOUT if to_write else 0))
        while not socket.poll(1000 * self.patience):
            if not self.is_at_work() and not socket.poll(0):  # it may have finished while it was asked
                self.went_silent = True
                raise Silent("it has stopped answering")

    def wait(self, gen: PQGen[T], *_: Any, **__: Any) -> T:
        """Every one of psycopg's own calls waits here."""
        try:
            wanted = next(gen)
            while True:
                self.until_ready(to_write=bool(wanted & Wait.W))
                wanted = gen.send(Ready(wanted))  # to be told of both is harmless, since the socket does not block
        except StopIteration as done:
            result: T = done.value
            return result
        except BaseException:
            if self.pgconn.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                self.pgconn.finish()  # half-way through a statement it is of no more use
            raise
