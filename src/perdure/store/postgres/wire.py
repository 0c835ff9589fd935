"""One connection, which sends many statements in a single round trip."""

from __future__ import annotations

import os
import select
import weakref
from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, Self

import psycopg
from psycopg import abc, pq
from psycopg.adapt import Buffer, Transformer
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import NumericBinaryLoader

from perdure.store.postgres import dialect
from perdure.system import forks

Statement = tuple[str, Sequence[Any]]

_MOST_PREPARED = 400
_MOST_PREPARED_PARAMETERS = 48  # a longer list is seldom the same length twice
_ROWS, _FAILED, _SYNCED = pq.ExecStatus.TUPLES_OK, pq.ExecStatus.FATAL_ERROR, pq.ExecStatus.PIPELINE_SYNC


class _Sum(NumericBinaryLoader):
    """The sum of integers is an integer, as it is in SQLite."""

    def load(self, data: Buffer) -> Any:
        return int(super().load(data))


def array(texts: list[str]) -> str:
    return "{" + ",".join(['"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts]) + "}"


def _encoded(parameters: Sequence[Any]) -> tuple[list[bytes | None], list[int] | None]:
    """Their values, and which of them are binary if any is."""
    values: list[bytes | None] = []
    formats = None
    for value in parameters:
        if value is None:
            values.append(None)
        elif isinstance(value, str):
            values.append(value.replace("\0", "\ufffd").encode())  # text cannot hold NUL here
        elif isinstance(value, int):
            values.append(b"%d" % value)
        elif isinstance(value, bytes):
            formats = formats or [0] * len(parameters)
            formats[len(values)] = 1
            values.append(value)
        else:
            values.append(repr(float(value)).encode())
    return values, formats


class Wire(psycopg.Connection[Any]):
    """The server infers each parameter's type from its place, so Python's own types need not match the columns'."""

    @classmethod
    def connect(cls, *arguments: Any, **options: Any) -> Self:
        wire = super().connect(*arguments, **options)
        with forks.postponed:
            _wires.add(wire)
        return wire

    @cached_property
    def _names(self) -> dict[str, bytes]:
        return {}

    @cached_property
    def _loader(self) -> abc.Transformer:
        self.adapters.register_loader("numeric", _Sum)
        return Transformer(self)

    def exchange(self, statements: Sequence[Statement]) -> list[list[Any]]:
        """The rows of each statement. After the first that fails, none runs."""
        try:
            preparing = self._send(statements)
            results = self._receive()
        except BaseException:
            self.pgconn.finish()  # half-way through an exchange it is of no more use
            raise
        answers = []
        for new, result in zip_longest(preparing, results):
            if (status := result.status) == _FAILED:
                raise psycopg.errors.error_from_result(result)
            if new:
                self._names[new[0]] = new[1]
            elif status == _ROWS and result.ntuples:
                self._loader.set_pgresult(result)
                answers.append(self._loader.load_rows(0, result.ntuples, tuple))
            else:
                answers.append([])
        return answers

    def _send(self, statements: Sequence[Statement]) -> list[tuple[str, bytes] | None]:
        """For each result to come, the statement and name that it prepares, or None if it answers a statement."""
        pgconn, names = self.pgconn, self._names
        preparing: list[tuple[str, bytes] | None] = []
        new: dict[str, bytes] = {}
        pgconn.enter_pipeline_mode()
        for sql, parameters in statements:
            name = names.get(sql) or new.get(sql)
            if not name and len(names) < _MOST_PREPARED and len(parameters) <= _MOST_PREPARED_PARAMETERS:
                name = new[sql] = b"s%d" % (len(names) + len(new))
                pgconn.send_prepare(name, dialect.statement(sql))
                preparing.append((sql, name))
            values, formats = _encoded(parameters)
            if name:
                pgconn.send_query_prepared(name, values, formats, 1)
            else:
                pgconn.send_query_params(dialect.statement(sql), values, None, formats, 1)
            preparing.append(None)
        pgconn.pipeline_sync()
        return preparing

    def _receive(self) -> list[PGresult]:
        pgconn, socket = self.pgconn, select.poll()
        results: list[PGresult] = []
        while pgconn.flush():
            socket.register(pgconn.socket, select.POLLIN | select.POLLOUT)
            socket.poll()
            pgconn.consume_input()
        socket.register(pgconn.socket, select.POLLIN)
        while True:
            while pgconn.is_busy():
                socket.poll()
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                if self.closed:
                    raise psycopg.OperationalError("the connection was lost")
            elif result.status == _SYNCED:
                pgconn.exit_pipeline_mode()
                return results
            else:
                results.append(result)


_wires: weakref.WeakSet[Wire] = weakref.WeakSet()


def _after_fork() -> None:
    """A child's copy of a socket would keep its dead parent's transaction open, and with it the parent's leases."""
    forks.disconnect([wire.pgconn.socket for wire in _wires if not wire.closed])
    _wires.clear()


os.register_at_fork(after_in_child=_after_fork)
