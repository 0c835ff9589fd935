"""Reaching the server: a store's options, its pool of connections, and waiting out a restart or a silence."""

from __future__ import annotations

import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from time import monotonic
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from perdure.errors import BadInput, Error, LeaseLost, NotFound, StoreError, StoreFull
from perdure.store.base import NotWritable
from perdure.store.postgres import schema
from perdure.store.postgres.patient import Silent
from perdure.store.postgres.wire import Statement, Wire
from perdure.store.tables import agents
from perdure.system import clock
from perdure.system.database_url import DatabaseUrl
from perdure.system.locks import polls

T = TypeVar("T")

OWN_OPTIONS = ("schema", "home", "lease", "pool")
_KEPT_FOR_LEASES = 2  # connections that transactions may not take, so that waiting for a lock never costs a lease
# A peer that vanished is noticed in about half a minute.
_DEFAULTS = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 4, "tcp_user_timeout": 30_000}
# libpq gives no code for a connection that failed, only words.
_STARTING = "starting up|not yet accepting|in recovery mode|shutting down|try again later"
_REFUSED = (
    "authentication failed|no password supplied|pg_hba|does not exist|not permitted to|permission denied"
    r"|no such user|no such database|unsupported startup|invalid \w+ value"
)
_FULL = "too many|connection slots|no more connections"
_LONGEST_SECONDS = 3600  # for one round trip, since a process that was stopped in a statement is listed as at work
_AT_WORK = """
    SELECT 1 FROM pg_stat_activity WHERE application_name = %s
    AND state NOT LIKE 'idle%%' AND wait_event_type IS DISTINCT FROM 'Client'"""
_END_STALLED = 'SELECT "{0}".end_stalled("{0}".table_number(), CAST(%s AS interval))'  # which it may be waiting for
_DURABLE = "CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', {}) END"

# The pool reports each lost connection. They are mended here, or raised.
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())


class Unavailable(StoreError):
    """Not the fault of any one statement, so every caller in a round trip gets it."""


class Unreachable(Unavailable):
    def __init__(self, cause: str, consequence: str = "") -> None:
        super().__init__(cause + consequence)
        self.cause = cause


class TurnedAway(Unreachable):
    """By a server that is up, as for a wrong password. Waiting will not mend it."""


class Server:
    def __init__(self, url: DatabaseUrl, wait: float) -> None:
        self.url, self.wait = url, wait
        self.schema = url.options.get("schema", "perdure")
        if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", self.schema):
            raise BadInput("the URL's `schema` takes up to 63 small letters, digits and _, and starts with no digit")
        self.term = clock.seconds(url.options.get("lease", 30), "lease")
        if not 1 <= self.term <= 86_400:
            raise BadInput("the URL's `lease` must be from a second to a day")
        if not re.fullmatch(r"[1-9]\d{0,2}", size := url.options.get("pool", "8")):
            raise BadInput("the URL's `pool` must be a number of connections from 1 to 999")
        self._size = int(size)
        self._patience = max(2, wait / 2)  # for a statement, before the server is asked about it
        self._brief = max(2, min(wait, 10))  # for what a server that works answers at once
        self.is_pooled = False
        try:
            given = conninfo_to_dict(str(url.without(*OWN_OPTIONS)))
        except psycopg.ProgrammingError as error:
            raise BadInput(f"the store {url} is not a valid URL: {url.reason(error)}") from None
        self._parameters: dict[str, Any] = _DEFAULTS | {"connect_timeout": int(self._brief)} | given
        self._parameters |= url.secrets | {"client_encoding": "UTF8", "autocommit": True, "prepare_threshold": None}
        self.start_afresh()

    def start_afresh(self) -> None:
        """Also in a forked child, which must leave its parent's connections alone."""
        self._is_silent = False
        self.transactions = threading.BoundedSemaphore(self._size)
        self._mutex = threading.Lock()
        self.pool: ConnectionPool[Wire] | None = None
        # The pool hands its connections out in turn. The one last used is warm, on the server too.
        self.spare: list[Wire] = []

    def connect(self, wait: float | None = None) -> Wire:
        """A connection outside the pool. Only a server that says that it is starting, or a pooler, is waited for."""
        for _ in polls(self.wait if wait is None else wait, longest=0.25):
            try:
                wire = Wire.connect(**self._parameters)
                self._configure(wire)
                return wire
            except psycopg.Error as error:
                why, is_mute = self.url.reason(error), isinstance(error, Silent)
                self._is_silent = is_mute or isinstance(error, errors.ConnectionTimeout)
            if is_mute:
                why += ", or its pooler has no connection free"
            elif not re.search(_STARTING, why):
                break
        raise (TurnedAway if re.search(_REFUSED, why) else Unreachable)(f"cannot reach the store {self.url}: {why}")

    def _configure(self, wire: Wire) -> None:
        wire.name, wire.patience = f"perdure {os.urandom(8).hex()}", self._brief
        settings = {
            "application_name": wire.name,  # not on connecting: PgBouncer would leave it to the next client
            "search_path": f'"{self.schema}"',
            "lock_timeout": max(1, int(self.wait * 1000)),
            "idle_in_transaction_session_timeout": int(self.term * 1000),
            "standard_conforming_strings": "on",
            "jit": "off",
            # Every statement is written for an index, and a plan made while a table was small would go on scanning it.
            "enable_seqscan": "off",
            "plan_cache_mode": "force_generic_plan",
        }
        try:
            ((pid, version),) = wire.execute("SELECT pg_backend_pid(), version()")
            # A pooler has no one process to name when a client connects, so it makes up a number.
            self.is_pooled = is_pooled = pid != wire.pgconn.backend_pid
            if not is_pooled:
                settings["default_transaction_isolation"] = "read committed"
            elif "linux" in version:  # so a statement that was given up ends, with nobody ending a process
                settings["client_connection_check_interval"] = 1000
            calls = [f"set_config('{name}', '{value}', {is_pooled})" for name, value in settings.items()]
            sql = f"SELECT {', '.join(calls)}, {_DURABLE.format(is_pooled)}"
            if is_pooled:
                wire.settings = sql
            else:
                wire.execute(sql)
        except BaseException:
            wire.close()
            raise
        self._is_silent = False

    def _is_at_work(self, name: str) -> bool:
        try:
            with closing(Wire.connect(**self._parameters)) as wire:
                wire.patience = self._brief
                with suppress(psycopg.ProgrammingError):  # the store may not be made yet
                    wire.execute(_END_STALLED.format(self.schema), (f"{self.term} seconds",))
                return bool(wire.execute(_AT_WORK, (name,)).rowcount)
        except psycopg.Error as error:
            return re.search(_FULL, str(error)) is not None  # then it is alive, and can say no more

    def _open_pool(self) -> ConnectionPool[Wire]:
        with self._mutex:
            self.pool = self.pool or ConnectionPool(
                connection_class=Wire,
                kwargs=self._parameters,
                configure=self._configure,
                min_size=1,
                max_size=self._size + _KEPT_FOR_LEASES,
                max_idle=60,
                reconnect_timeout=0,  # its own pauses double without bound; `tries` asks again
                num_workers=1,
                open=True,
            )
            return self.pool

    def tries(
        self, wait: float | None = None, *, held: Wire | None = None, take: Callable[[], Wire | None] | None = None
    ) -> Iterator[Wire]:
        """A connection, and another each time that the caller comes back. Raises when `wait` has passed.

        A silent one is given up unless the server says that it is at work, which a pooler with no connection free
        cannot say. So if the server answers afterwards, the next try gets twice as long.
        """
        wait, take, started = self.wait if wait is None else wait, take or self._take, monotonic()
        patience = self._patience if wait >= self.wait else min(self._patience, self._brief)

        def is_at_work(name: str) -> bool:
            return monotonic() - started < _LONGEST_SECONDS and self._is_at_work(name)

        while monotonic() - started < _LONGEST_SECONDS:
            until = monotonic() + wait
            for _ in polls(wait, longest=0.25):
                wire, held = held or take(), None
                if wire is not None:
                    wire.patience, wire.ask_if_at_work = patience, is_at_work
                    yield wire
                    if wire.went_silent:
                        break
            else:
                self.connect(0).close()  # raises, and says why
                raise Unreachable(f"the store {self.url} gave no working connection for {wait:g} seconds")
            self._require_an_answer(until - monotonic())
            patience *= 2
        raise Unavailable(f"a statement in the store {self.url} was not answered in {_LONGEST_SECONDS} seconds")

    def _require_an_answer(self, wait: float) -> None:
        for _ in polls(wait, longest=0.25):
            try:
                return self.connect(0).close()
            except Unreachable as error:
                cause = error.cause
        raise Unreachable(cause)

    def _take(self) -> Wire | None:
        try:
            return self.spare.pop()
        except IndexError:
            with suppress(PoolTimeout):
                return (self.pool or self._open_pool()).getconn(0.5)
        return None

    def give_back(self, wire: Wire) -> None:
        if self.pool is None:
            return
        self._is_silent &= wire.closed
        with self._mutex:
            if not (self.spare or self.pool.closed) and wire.pgconn.transaction_status == TransactionStatus.IDLE:
                self.spare.append(wire)
                return
        self.pool.putconn(wire)

    def run(self, statements: Sequence[Statement], wait: float | None = None) -> list[list[Any]]:
        """Statements that may safely run twice, as one transaction."""
        return self._call(lambda wire: wire.exchange(statements), self.tries(wait), self.give_back)

    def offer(self, statement: Statement, wait: float = 0) -> None:
        """For one that may be lost. Nobody waits to learn again that the server has stopped answering."""
        if not self._is_silent:
            with suppress(Error):
                self.run([statement], min(wait, self.wait))

    def call_apart(self, work: Callable[[Wire], T]) -> T:
        """Work that may safely run twice, on a connection of its own. A server that is down is not waited for."""
        return self._call(work, self.tries(take=self.connect), Wire.close)

    def _call(self, work: Callable[[Wire], T], wires: Iterator[Wire], done: Callable[[Wire], None]) -> T:
        try:
            for wire in wires:
                try:
                    return work(wire)
                except psycopg.Error:
                    if not wire.closed:
                        raise
                finally:
                    done(wire)
        except psycopg.Error as error:
            raise self.fault(error) from None
        raise AssertionError("`tries` never ends without raising")

    def fault(self, error: Exception) -> Error:
        if getattr(error, "sqlstate", None) == schema.LEASE_LOST:
            return LeaseLost(
                "this process lost its lease, to a takeover or to a crash of the server, and so committed nothing. "
                "Call again to go on from what is on record"
            )
        if getattr(error, "sqlstate", None) == schema.REPLACED:
            return StoreError(
                f"the store {self.url} was made again or restored while this process had it open, so this write was "
                "refused. Open the agent again, or restart the program"
            )
        if isinstance(error, psycopg.Error) and error.sqlstate == schema.AGENT_GONE:
            return NotFound(error.diag.message_primary)
        if isinstance(error, psycopg.Error) and error.sqlstate == schema.AGENT_FENCED:
            return agents.fenced(error.diag.message_primary or "", error.diag.message_detail or "")
        if isinstance(error, errors.RaiseException):
            return StoreError(error.diag.message_primary)
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return NotWritable.at(self.url)
        if isinstance(error, errors.DiskFull):
            return StoreFull(f"the disk of the store {self.url} is full. Nothing acknowledged was lost")
        if isinstance(error, errors.LockNotAvailable):
            return Unavailable(f"the store {self.url} was locked by another process for over {self.wait:g} seconds")
        if isinstance(error, PoolClosed):
            return StoreError(f"the store {self.url} was closed; open the agent again")
        return StoreError(f"cannot use the store {self.url}: {self.url.reason(error)}")

    def close(self) -> None:
        if self.pool is not None:
            self.pool.close(timeout=1)
            with self._mutex, suppress(IndexError):
                self.spare.pop().close()
