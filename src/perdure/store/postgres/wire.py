"""One connection, which sends many statements in a single round trip."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from typing import Any, Self

import psycopg
from psycopg import abc, pq
from psycopg.adapt import Buffer, Transformer
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import NumericBinaryLoader

from perdure.store.postgres import dialect
from perdure.store.postgres.patient import Patient
from perdure.system import forks

Statement = tuple[str, Sequence[Any]]

BEGIN: Statement = ("BEGIN ISOLATION LEVEL READ COMMITTED", ())
COMMIT: Statement = ("COMMIT", ())
_Encoded = tuple[str, list[bytes | None], list[int] | None]  # a statement, its values, and which are binary if any is

# libpq writes whenever it has 8 kB. A process that was paused after such a write would keep its locks for ever, since
# the server times an idle transaction only from a Sync. So statements go in parts below that size, each with a Sync.
# For one statement that is larger by itself, the schema has `end_stalled`.
_PART_BYTES = 8000
_FRAME_BYTES = 64

_MOST_PREPARED = 400
_MOST_PREPARED_PARAMETERS = 48  # a longer list is seldom the same length twice
_ROWS, _FAILED, _SYNCED = pq.ExecStatus.TUPLES_OK, pq.ExecStatus.FATAL_ERROR, pq.ExecStatus.PIPELINE_SYNC


class _Sum(NumericBinaryLoader):
    """The sum of integers is an integer, as it is in SQLite."""

    def load(self, data: Buffer) -> Any:
        return int(super().load(data))


def array(texts: list[str]) -> str:
    return "{" + ",".join(['"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts]) + "}"


def _encoded(sql: str, parameters: Sequence[Any]) -> _Encoded:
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
    return sql, values, formats


class Wire(Patient):
    """The server infers each parameter's type from its place, so Python's own types need not match the columns'."""

    name = ""  # by which the server lists it, and no other
    # Behind a pooler only a transaction is ours. Each starts with this statement, and none is prepared.
    settings: str | None = None
    ask_if_at_work: Callable[[str], bool] | None = None

    def is_at_work(self) -> bool:
        return self.ask_if_at_work is not None and self.ask_if_at_work(self.name)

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
    def _numbers(self) -> Iterator[int]:
        return count()

    @cached_property
    def _loader(self) -> abc.Transformer:
        self.adapters.register_loader("numeric", _Sum)
        return Transformer(self)

    @contextmanager
    def block(self) -> Iterator[None]:
        """A transaction for psycopg's own `execute`. If it fails, the caller must close the connection."""
        self.exchange([BEGIN])
        yield
        self.exchange([COMMIT])

    def exchange(self, statements: Sequence[Statement]) -> list[list[Any]]:
        """The rows of each statement. After the first that fails, none runs.

        Outside a transaction they are one by themselves, unless the first begins one.
        """
        encoded = [_encoded(*statement) for statement in statements]
        parts = self._parts(encoded)
        if self.pgconn.transaction_status != pq.TransactionStatus.IDLE or (len(parts) == 1 and not self.settings):
            return self._exchange(parts)
        settings = [_encoded(self.settings, ())] if self.settings else []
        if statements[0][0].startswith("BEGIN"):
            return [[], *self._begin([encoded[0], *settings, *encoded[1:]])[1 + len(settings) :]]
        try:
            return self._begin([_encoded(*BEGIN), *settings, *encoded, _encoded(*COMMIT)])[1 + len(settings) : -1]
        except psycopg.Error:
            self.roll_back()
            raise

    def _begin(self, statements: list[_Encoded]) -> list[list[Any]]:
        """The first part is answered before the rest is sent, which would run by itself if the BEGIN had failed."""
        first, *rest = self._parts(statements)
        return self._exchange([first]) + (self._exchange(rest) if rest else [])

    def roll_back(self) -> None:
        """It never fails: a connection that is lost has no transaction either."""
        if not self.closed and self.pgconn.transaction_status != pq.TransactionStatus.IDLE:
            with suppress(psycopg.Error):
                self._exchange([[_encoded("ROLLBACK", ())]])

    def _parts(self, statements: list[_Encoded]) -> list[list[_Encoded]]:
        if len(statements) == 1:
            return [statements]
        parts: list[list[_Encoded]] = [[]]
        filled, names = 0, self._names
        for statement in statements:
            sql, values, _ = statement
            size = _FRAME_BYTES + 6 * len(values) + sum(map(len, filter(None, values)))
            size += 0 if sql in names else len(sql) + 2 * len(values)
            if filled and filled + size > _PART_BYTES:
                parts.append([])
                filled = 0
            parts[-1].append(statement)
            filled += size
        return parts

    def _exchange(self, parts: list[list[_Encoded]]) -> list[list[Any]]:
        try:
            expected = self._send(parts)
            results = self._receive(len(parts))
        except BaseException:
            self.pgconn.finish()  # half-way through an exchange it is of no more use
            raise
        answers = []
        for place, result in enumerate(results):
            if (status := result.status) == _FAILED:
                raise psycopg.errors.error_from_result(result)
            if new := expected[place]:
                self._names[new[0]] = new[1]
            elif status == _ROWS and result.ntuples:
                self._loader.set_pgresult(result)
                answers.append(self._loader.load_rows(0, result.ntuples, tuple))
            else:
                answers.append([])
        return answers

    def _send(self, parts: list[list[_Encoded]]) -> list[tuple[str, bytes] | None]:
        """For each result to come, the statement and name that it prepares, or None if it answers a statement."""
        pgconn, names = self.pgconn, self._names
        expected: list[tuple[str, bytes] | None] = []
        new: dict[str, bytes] = {}
        most = _MOST_PREPARED if self.settings is None else 0
        pgconn.enter_pipeline_mode()
        for part in parts:
            for sql, values, formats in part:
                name = names.get(sql) or new.get(sql)
                if not name and len(names) < most and len(values) <= _MOST_PREPARED_PARAMETERS:
                    name = new[sql] = b"s%d" % next(self._numbers)
                    pgconn.send_prepare(name, dialect.statement(sql))
                    expected.append((sql, name))
                if name:
                    pgconn.send_query_prepared(name, values, formats, 1)
                else:
                    pgconn.send_query_params(dialect.statement(sql), values, None, formats, 1)
                expected.append(None)
            pgconn.pipeline_sync()
        return expected

    def _receive(self, parts: int) -> list[PGresult]:
        pgconn = self.pgconn
        results: list[PGresult] = []
        while pgconn.flush():
            self.until_ready(to_write=True)
            pgconn.consume_input()
        while parts:
            while pgconn.is_busy():
                self.until_ready()
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                if self.closed:
                    raise psycopg.OperationalError("the connection was lost")
            elif result.status == _SYNCED:
                parts -= 1
            else:
                results.append(result)
                pgconn.get_result()  # the None that ends a statement's results, which is never waited for
        pgconn.exit_pipeline_mode()
        return results


_wires: weakref.WeakSet[Wire] = weakref.WeakSet()


def _after_fork() -> None:
    """A child's copy of a socket would keep its dead parent's transaction open, and with it the parent's leases."""
    forks.disconnect([wire.pgconn.socket for wire in _wires if not wire.closed])
    _wires.clear()


forks.on_fork(after_in_child=_after_fork)
