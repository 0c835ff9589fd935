"""Reaching the server: a store's options, its pool of connections, and waiting out a restart."""

from __future__ import annotations

import logging
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from perdure.errors import BadInput, Error, LeaseLost, NotFound, StoreError, StoreFull
from perdure.store.base import NotWritable
from perdure.store.postgres import schema
from perdure.store.postgres.wire import Statement, Wire
from perdure.store.tables import agents
from perdure.system import clock
from perdure.system.database_url import DatabaseUrl
from perdure.system.locks import polls

OWN_OPTIONS = ("schema", "home", "lease", "pool")
_KEPT_FOR_LEASES = 2  # connections that transactions may not take, so that waiting for a lock never costs a lease
# A peer that vanished is noticed in about half a minute.
_DEFAULTS = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 4, "tcp_user_timeout": 30_000}
_STARTING = "starting up|not yet accepting|in recovery mode|shutting down"

# The pool reports each lost connection. They are mended here, or raised.
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())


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
        try:
            given = conninfo_to_dict(str(url.without(*OWN_OPTIONS)))
        except psycopg.ProgrammingError as error:
            raise BadInput(f"the store {url} is not a valid URL: {url.reason(error)}") from None
        self._parameters: dict[str, Any] = _DEFAULTS | {"connect_timeout": int(min(wait, 10)) or 1} | given
        self._parameters |= url.secrets | {"client_encoding": "UTF8", "autocommit": True, "prepare_threshold": None}
        self.start_afresh()

    def start_afresh(self) -> None:
        """Also in a forked child, which must leave its parent's connections alone."""
        self.name = f"perdure {os.urandom(6).hex()}"
        self._parameters["application_name"] = self.name
        self.transactions = threading.BoundedSemaphore(self._size)
        self._mutex = threading.Lock()
        self.pool: ConnectionPool[Wire] | None = None
        # The pool hands its connections out in turn. The one last used is warm, on the server too.
        self.spare: list[Wire] = []

    def connect(self) -> Wire:
        """A connection outside the pool. Only a server that says that it is starting is waited for."""
        for _ in polls(self.wait, longest=0.25):
            try:
                wire = Wire.connect(**self._parameters)
                self._configure(wire)
                return wire
            except psycopg.Error as error:
                why = self.url.reason(error)
            if not re.search(_STARTING, why):
                break
        raise StoreError(f"cannot reach the store {self.url}: {why}")

    def _configure(self, wire: Wire) -> None:
        # Every statement is written for an index, and a plan made while a table was small would go on scanning it.
        wire.execute(
            f"""SET search_path = "{self.schema}"; SET lock_timeout = {max(1, int(self.wait * 1000))};
            SET idle_in_transaction_session_timeout = {int(self.term * 1000)}; SET jit = off; SET enable_seqscan = off;
            SET plan_cache_mode = force_generic_plan; SET default_transaction_isolation = 'read committed';
            SET standard_conforming_strings = on;
            SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"""
        )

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

    def tries(self, wait: float | None = None) -> Iterator[Wire]:
        """A connection, and another each time that the caller comes back. Raises when `wait` has passed."""
        wait = self.wait if wait is None else wait
        for _ in polls(wait, longest=0.25):
            if (wire := self._take()) is not None:
                yield wire
        self.connect().close()  # raises, and says why
        raise StoreError(f"the store {self.url} gave no working connection for {wait:g} seconds")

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
        with self._mutex:
            if not (self.spare or self.pool.closed) and wire.pgconn.transaction_status == TransactionStatus.IDLE:
                self.spare.append(wire)
                return
        self.pool.putconn(wire)

    def run(self, statements: Sequence[Statement], wait: float | None = None) -> list[list[Any]]:
        """Statements that may safely run twice, as one transaction."""
        try:
            for wire in self.tries(wait):
                try:
                    return wire.exchange(statements)
                except psycopg.Error:
                    if not wire.closed:
                        raise
                finally:
                    self.give_back(wire)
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
            return StoreError(f"the store {self.url} was locked by another process for over {self.wait:g} seconds")
        if isinstance(error, PoolClosed):
            return StoreError(f"the store {self.url} was closed; open the agent again")
        return StoreError(f"cannot use the store {self.url}: {self.url.reason(error)}")

    def close(self) -> None:
        if self.pool is not None:
            self.pool.close(timeout=1)
            with self._mutex, suppress(IndexError):
                self.spare.pop().close()
