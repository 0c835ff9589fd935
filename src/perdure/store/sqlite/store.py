"""One SQLite store: its connection, its transactions and its locks."""

from __future__ import annotations

import errno
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import apsw

from perdure.errors import StoreError, StoreFull
from perdure.store import migrations
from perdure.store.base import WAIT_SECONDS, Store
from perdure.store.sqlite import folder as files
from perdure.system import crash, locks


class SqliteStore(Store):
    """Safe across threads, which take turns on one connection, and across a fork, before which it is closed."""

    def __init__(self, folder: Path, *, read_only: bool = False, wait: float = WAIT_SECONDS) -> None:
        self.folder = self.address = folder
        self._wait = wait
        self.read_only = read_only
        self._locks = os.path.join(folder, "locks")
        self._mutex = threading.RLock()
        self._connection: apsw.Connection | None = None
        self._closed = False
        with _registry_mutex:
            _open_stores.add(self)
        try:
            files.prepare(folder, _build, wait)
            with self._mutex:
                self._connect()
        except (apsw.Error, OSError) as error:
            raise self.fault(error) from error

    def _connect(self) -> apsw.Connection:
        if self._closed:
            raise StoreError(f"the store {self.folder} was closed; open the agent again")
        log = self.folder / (files.DATABASE + "-wal")
        had_log = os.path.exists(log) and os.path.getsize(self.folder / files.DATABASE) and _size(log)
        connection = apsw.Connection(str(self.folder / files.DATABASE), flags=apsw.SQLITE_OPEN_READWRITE)
        try:
            # Closing folds the log into the database, which must not happen to a store that we refuse or only read.
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, int(bool(had_log)))
            connection.set_busy_timeout(int(self._wait * 1000))
            if connection.pragma("application_id") != migrations.APPLICATION_ID:
                raise files.damaged(self.folder, "it is not a perdure database")
            connection.execute("PRAGMA synchronous = FULL; PRAGMA fullfsync = 1; PRAGMA secure_delete = 1").fetchall()
            connection.pragma("cache_size", -32 * 1024)  # KiB, taken only as it is needed
            connection.pragma("temp_store", "memory")  # so that no stored text spills into files elsewhere
            _migrate(connection, self.folder)
            if self.read_only:
                connection.pragma("query_only", 1)
            else:
                connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._mutex:
            try:
                return (self._connection or self._connect()).execute(sql, parameters).fetchall()
            except (apsw.Error, OSError, UnicodeDecodeError) as error:
                raise self.fault(error) from error

    def insert(self, sql: str, parameters: Sequence[Any]) -> int:
        with self._mutex:
            self.query(sql, parameters)
            return self._connection.last_insert_rowid() if self._connection else 0

    @contextmanager
    def transaction(self, *, write: bool = True, crash_point: str | None = None, whole: bool = False) -> Iterator[None]:
        with self._mutex:
            if self._connection is not None and self._connection.in_transaction:
                yield
                return
            try:
                self.query("BEGIN IMMEDIATE" if write else "BEGIN")
                yield
                if crash_point:
                    crash.point(crash_point)
                self.query("COMMIT")
            except BaseException:
                # SQLite rolls back by itself after some errors, a full disk among them.
                if self._connection is not None and self._connection.in_transaction:
                    self.query("ROLLBACK")
                raise

    def purge(self) -> None:
        """Empty the log. `secure_delete` zeroes what is deleted, but the log still has the pages as they were."""
        for _ in locks.polls(self._wait):
            if not self.scalar("PRAGMA wal_checkpoint(TRUNCATE)"):
                return
        raise StoreError(
            f"a long read by another process keeps erased data in the log of {self.folder}; erase it again"
        )

    def lease(self, name: str, wait: float = 0) -> locks.Lock | None:
        try:
            try:
                return locks.NativeLock.take(self._locks, name, wait)
            except FileNotFoundError:  # copies and archives often leave an empty folder out
                (self.folder / "locks").mkdir(mode=0o700, exist_ok=True)
                return locks.NativeLock.take(self._locks, name, wait)
        except OSError as error:
            raise self.fault(error) from error

    def is_leased(self, name: str) -> bool:
        return locks.NativeLock(self._locks, name).is_held()

    def _output(self, action_id: str) -> Path:
        return self.folder / "output" / f"{action_id}.log"

    def output(self, action_id: str, size: int) -> bytes:
        try:
            with open(self._output(action_id), "rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - size))
                return file.read()
        except OSError:
            return b""

    def add_output(self, action_id: str, data: bytes) -> None:
        with suppress(OSError):
            (path := self._output(action_id)).parent.mkdir(mode=0o700, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
                file.write(data)

    def erase_output(self, action_id: str) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            self._output(action_id).unlink()

    def format(self) -> int:
        return int(self.scalar("PRAGMA user_version"))

    def verify(self) -> None:
        if faults := [fault for (fault,) in self.query("PRAGMA integrity_check(3)") if fault != "ok"]:
            raise files.damaged(self.folder, faults[0].splitlines()[-1])

    def exposure(self) -> str | None:
        shared = self.folder.stat().st_mode & 0o077 and (self.folder / files.DATABASE).stat().st_mode & 0o077
        return f"others can read the store; mend that with chmod -R go= '{self.folder}'" if shared else None

    def tables(self) -> dict[str, list[str]]:
        names = self.query("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY rowid")
        return {
            name: [one for (one,) in self.query("SELECT name FROM pragma_table_info(?)", (name,))] for (name,) in names
        }

    def refuse_writes(self, why: str | None) -> None:
        self.query("DROP TRIGGER IF EXISTS moved")
        if why is not None:
            quoted = why.replace("'", "''")
            self.query(f"CREATE TRIGGER moved BEFORE INSERT ON journal BEGIN SELECT RAISE(ABORT, '{quoted}'); END")

    def refusal(self) -> str | None:
        trigger: str | None = self.scalar("SELECT sql FROM sqlite_schema WHERE name = 'moved'")
        return trigger and trigger.partition("'")[2].rpartition("'")[0].replace("''", "'")

    def fault(self, error: Exception) -> StoreError:
        if isinstance(error, apsw.CorruptError | apsw.NotADBError | ValueError):
            if self._connection is not None:
                self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            return files.damaged(self.folder, error)
        if isinstance(error, apsw.SQLError) and any(words in str(error) for words in ("no such", "file format")):
            return files.damaged(self.folder, error)
        cause = error.errno if isinstance(error, OSError) else None
        if isinstance(error, apsw.FullError) or cause in (errno.ENOSPC, errno.EDQUOT) or self._is_out_of_space(error):
            return StoreFull(
                f"the disk of the store {self.folder} is full. Nothing acknowledged was lost; free some space"
            )
        if getattr(error, "extendedresult", None) == apsw.SQLITE_CONSTRAINT_TRIGGER:
            return StoreError(str(error).removeprefix("ConstraintError: "))
        if isinstance(error, apsw.BusyError):
            return StoreError(f"the store {self.folder} was locked by another process for over {self._wait:g} seconds")
        return StoreError(f"cannot use the store {self.folder}: {error}")

    def _is_out_of_space(self, error: Exception) -> bool:
        return isinstance(error, apsw.IOError) and self.is_nearly_full(64 * 1024)

    def put_back(self) -> bool:
        with self._mutex:
            if (source := self._connection) is None or files.is_store(self.folder):
                return False

            def copy(path: Path) -> None:
                with closing(apsw.Connection(str(path))) as made, made.backup("main", source, "main") as copying:
                    copying.step()
                self._disconnect()

            try:
                files.prepare(self.folder, copy)
            except (apsw.Error, OSError) as error:
                raise self.fault(error) from error
            return True

    def is_nearly_full(self, free_bytes: int = 50 * 1024 * 1024) -> bool:
        try:
            disk = os.statvfs(self.folder)
        except OSError:
            return False
        return disk.f_bavail * disk.f_frsize < free_bytes

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close(force=True)

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            self._disconnect()


def _size(path: Path) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:  # the last other connection just closed
        return 0


def _build(path: Path) -> None:
    connection = apsw.Connection(str(path))
    try:
        # A commit changes a few bytes on each of a dozen pages, so small pages halve what it writes.
        connection.pragma("page_size", files.PAGE_SIZE)
        connection.pragma("application_id", migrations.APPLICATION_ID)
        _migrate(connection, path.parent)
        connection.pragma("journal_mode", "wal")
    finally:
        connection.close()


def _migrate(connection: apsw.Connection, folder: Path) -> None:
    newest = len(migrations.STEPS)

    def found() -> int:
        return migrations.require_readable(connection.pragma("user_version"), folder)

    if found() < newest:
        connection.execute("BEGIN IMMEDIATE")
        # Read again under the write lock: another process may have migrated meanwhile.
        for step in migrations.STEPS[found() :]:
            connection.execute(step).fetchall()
        connection.execute(f"PRAGMA user_version = {newest}; COMMIT").fetchall()


# SQLite's locks do not survive a fork, but its belief that it holds them does. So no connection crosses one.
_open_stores: weakref.WeakSet[SqliteStore] = weakref.WeakSet()
_registry_mutex = threading.RLock()
_paused: list[SqliteStore] = []


def _before_fork() -> None:
    _registry_mutex.acquire()
    for store in list(_open_stores):
        store._mutex.acquire()
        _paused.append(store)
        store._disconnect()


def _after_fork() -> None:
    while _paused:
        _paused.pop()._mutex.release()
    _registry_mutex.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
