"""One PostgreSQL store. Agents write side by side, and each as if it were alone."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any

from perdure.errors import StoreDamaged, StoreError
from perdure.store import lease_holders
from perdure.store.base import UNNUMBERED, Store
from perdure.store.postgres import dialect, merging, schema, session
from perdure.store.postgres.server import Server
from perdure.store.postgres.session import Session
from perdure.store.tables import gaps
from perdure.system import crash, settings
from perdure.system.database_url import DatabaseUrl
from perdure.system.locks import Lock, polls

_TAKE_TURN = "SELECT take_turn(?)"
_TAKES_WRITES = "current_setting('transaction_read_only') = 'off' AND has_table_privilege('journal', 'INSERT')"


def exists(url: DatabaseUrl, wait: float) -> bool:
    server = Server(url, wait)
    return server.call_apart(lambda wire: schema.found(wire, server.schema)) is not None


class PostgresStore(Store):
    out_of_reach = ("old row versions in PostgreSQL's files, and its write-ahead log, replicas and archives",)

    def __init__(self, url: DatabaseUrl, home: Path, *, read_only: bool, wait: float) -> None:
        """`home` is what a new store's relative paths start from."""
        given = settings.folder_path(url.options["home"], "the URL's `home`") if "home" in url.options else None
        self._session: Session = session.join(url, wait, given or home)
        self.address, self.writable = str(url.without("passfile")), not read_only
        self.folder = (given or self._session.home) / settings.STORE_FOLDER
        self._agent: int | None = None
        self.listeners = {}
        self._closed = threading.Event()  # shared with its views
        try:
            self._notice_a_restore()
        except BaseException:
            self.close()
            raise

    def _notice_a_restore(self) -> None:
        """A dump carries the number that its tables had, and they get others where it is restored."""
        ((self._table_number, recorded, takes_writes),) = self.query(
            f"SELECT table_number(), table_number, {_TAKES_WRITES} FROM perdure_format"
        )
        self.writable &= bool(takes_writes)
        if recorded == self._table_number:
            return
        if not self.writable:
            self.unrecorded_gap = gaps.after_last_entry(self, gaps.DUMP)
            return
        with self.transaction(whole=True):
            if self.scalar("SELECT table_number FROM perdure_format") == recorded:  # or another process came first
                gaps.add(self, gaps.after_last_entry(self, gaps.DUMP))
                self.query("UPDATE perdure_format SET table_number = table_number()")

    def acting_for(self, agent: int) -> Store:
        if agent == self._agent:
            return self
        view = object.__new__(PostgresStore)
        view.__dict__.update(self.__dict__, _agent=agent)
        return view

    def _require_open(self) -> None:
        if self._closed.is_set():
            raise StoreError(f"the store {self.address} was closed; open the agent again")

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        transaction, writes = self._session.current.transaction, dialect.writes(sql)
        if transaction is None:
            self._require_open()
            if not writes:
                return self._session.server.run([(sql, parameters)])[0]
            with self.transaction():
                return self.query(sql, parameters)
        if writes and transaction.writes and "RETURNING" not in sql:
            transaction.send(sql, parameters)
            return []
        return transaction.ask(sql, parameters)

    def look_up(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        if self._session.current.transaction is not None:
            return self.query(sql, parameters)
        self._require_open()
        return self._session.look_up((sql, parameters))

    def insert(self, sql: str, parameters: Sequence[Any]) -> int:
        if (transaction := self._session.current.transaction) is not None:
            return transaction.insert(sql, parameters)
        with self.transaction():
            return self.insert(sql, parameters)

    def insert_unnumbered(self, sql: str, parameters: Sequence[Any]) -> int:
        if (transaction := self._session.current.transaction) is None:
            return self.insert(sql, parameters)
        transaction.send_insert(sql, parameters)
        return UNNUMBERED

    @contextmanager
    def transaction(
        self, *, write: bool = True, crash_point: str | None = None, whole: bool = False, brief: bool = False
    ) -> Iterator[None]:
        whose = None if whole else self._agent
        if (outer := self._session.current.transaction) is not None:
            if write and outer.writes and outer.turns.isdisjoint((whose, None)):
                outer.turns.add(whose)
                outer.send(_TAKE_TURN, (whose,))
            yield
            return
        self._require_open()
        with self._session.transaction(write=write and self.writable, whose=whose, table_number=self._table_number):
            yield
            if crash_point:
                crash.point(crash_point)

    def exclude(self, name: str) -> None:
        if (transaction := self._session.current.transaction) is not None and transaction.writes:
            transaction.turns.add(name)
            # Below -2, since -1 and -2 are taken.
            transaction.send(_TAKE_TURN, (-3 - (zlib.crc32(name.encode()) >> 2),))

    def lease(self, name: str, wait: float = 0) -> Lock | None:
        self._require_open()
        return self._session.leases.take(name, wait, self._session.release)[0]

    def lease_and_query(self, name: str, sql: str, parameters: Sequence[Any]) -> tuple[Lock | None, list[Any]]:
        if self._session.current.transaction is not None:
            return super().lease_and_query(name, sql, parameters)
        self._require_open()
        return self._session.leases.take(name, 0, self._session.release, (sql, parameters))

    def last_under(self, name: str) -> None:
        if (transaction := self._session.current.transaction) is not None:
            transaction.ending += [lease for lease in transaction.fenced if lease.name == name]

    def lease_part(self, name: str, part: str | None, wait: float) -> Lock | None:
        # Each takes its own lease and then looks for the other's, so parts share no row and never wait for each other.
        prefix = f"{name}/"
        for _ in polls(wait, longest=0.1):
            with ExitStack() as held:
                own = name if part is None else prefix + blake2b(ascii(part).encode(), digest_size=12).hexdigest()
                if (lease := self.lease(own)) is None:
                    continue
                held.enter_context(lease)
                rivals = "starts_with(name, ?)" if part is None else "name = ?"
                for (other,) in self.query(f"SELECT name FROM leases WHERE {rivals}", (name if part else prefix,)):
                    # Taking it fences an owner whose time has run out. A part gives way, so the two cannot deadlock.
                    if (freed := self.lease(other, 0 if part else wait)) is None:
                        break
                    freed.release()
                else:
                    held.pop_all()
                    return lease
        return None

    def is_leased(self, name: str) -> bool:
        return self._session.leases.is_held(name)

    def holder(self, name: str) -> str | None:
        return next((lease.mark for lease in self._session.leases.of_this_caller() if lease.name == name), None)

    def fence(self, name: str, wait: float = 0) -> Lock | None:
        return lease_holders.lock(name, wait)

    def append_entry(self, agent: int, name: str, header: bytes, cells: Sequence[Any]) -> bool:
        self.query(merging.APPEND_ENTRY, (agent, name, header, *cells))
        return True

    def similarities(self, space: int, model: int, query: Sequence[float]) -> tuple[bytes, bytes]:
        vector = f"[{','.join([f'{number:.5g}' for number in query])}]"
        ((memories, cosines),) = self.query(
            "SELECT * FROM similarities(?, ?, ?, ?)", (space, model, len(query), vector)
        )
        return memories or b"", cosines or b""

    def output(self, action_id: str, size: int) -> bytes:
        rows = self.query("SELECT data FROM outputs WHERE action = ? ORDER BY n", (action_id,))
        return b"".join(data for (data,) in rows)[-size:]

    def add_output(self, action_id: str, data: bytes) -> None:
        adding = ("INSERT INTO outputs (action, data) VALUES (?, ?)", (action_id, data))
        if (transaction := self._session.current.transaction) is not None:
            transaction.send(*adding)
            return
        self._session.server.offer(adding)  # not waited for: the command would stall while nobody read what it prints

    def erase_output(self, action_id: str) -> None:
        self.query("DELETE FROM outputs WHERE action = ?", (action_id,))

    def outputs_with(self, texts: Sequence[str]) -> list[str]:
        has_one = " OR ".join(["position(CAST(? AS bytea) IN string_agg(data, '' ORDER BY n)) > 0"] * len(texts))
        sql = f"SELECT action FROM outputs GROUP BY action HAVING {has_one}"
        return [action_id for (action_id,) in self.query(sql, [text.encode() for text in texts])]

    def try_purge(self, patience: float) -> bool:
        """No statement overwrites what PostgreSQL has deleted. `out_of_reach` says so."""
        return True

    def format(self) -> int:
        return int(self.scalar("SELECT version FROM perdure_format"))

    def verify(self) -> None:
        """The server checks each page as it reads it."""

    def exposure(self) -> str | None:
        is_public = self.scalar("SELECT has_table_privilege('public', 'memories', 'SELECT')")
        return "every role can read the store; revoke its tables from PUBLIC" if is_public else None

    def tables(self) -> dict[str, list[str]]:
        listed: dict[str, list[str]] = {}
        for table, column in self.query(
            "SELECT relname::text, attname::text FROM pg_attribute JOIN pg_class c ON c.oid = attrelid"
            " WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r' AND attnum > 0"
            " AND NOT attisdropped AND attgenerated = '' ORDER BY c.oid, attnum"
        ):
            listed.setdefault(table, []).append(column)
        return listed

    def after_copying(self, home: Path) -> None:
        self.query("UPDATE perdure_format SET home = ?", (str(home),))
        self._session.home = home
        for table, columns in self.tables().items():
            if "n" in columns and table not in ("spaces", "journal", "memory_terms", "outputs"):
                self.query(f"SELECT setval(pg_get_serial_sequence('{table}', 'n'), max(n)) FROM {table}")
        self.query(
            """INSERT INTO tied SELECT DISTINCT unnest(ARRAY[reader.agent, owner.agent]) FROM edges e
            JOIN memories m ON m.id = e.premise JOIN spaces reader ON reader.n = e.space
            JOIN spaces owner ON owner.n = m.space WHERE reader.agent != owner.agent ON CONFLICT DO NOTHING"""
        )

    def refuse_writes(self, why: str | None) -> None:
        self.query("DROP TRIGGER IF EXISTS moved ON journal")
        if why is not None:
            quoted = why.replace("'", "''")
            self.query(f"CREATE TRIGGER moved BEFORE INSERT ON journal EXECUTE FUNCTION refuse_as_moved('{quoted}')")

    def refusal(self) -> str | None:
        why = self.scalar("SELECT tgargs FROM pg_trigger WHERE tgrelid = 'journal'::regclass AND tgname = 'moved'")
        return why[:-1].decode() if why else None

    def fault(self, error: Exception) -> StoreError:
        return StoreDamaged(f"a row of the store {self.address} is damaged ({error}). It is kept as it is")

    def address_for_children(self) -> str:
        return self._session.address_for_children()

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            session.leave(self._session)
