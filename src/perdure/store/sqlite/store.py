"""One SQLite store: its connection, its transactions and its locks."""

from __future__ import annotations

import errno
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

import apsw

from perdure import system
from perdure.errors import StoreError, StoreFull
from perdure.store import migrations
from perdure.store.base import WAIT_SECONDS, NotWritable, Store
from perdure.store.sqlite import commit_mark, identity
from perdure.store.sqlite import folder as files
from perdure.store.sqlite import read_only as reading
from perdure.store.sqlite.turns import Turns
from perdure.store.tables import gaps
from perdure.system import crash, durable, forks, locks

_INTEGRITY = "PRAGMA integrity_check(3)"
_DENIED = (errno.EACCES, errno.EPERM, errno.EROFS)


class SqliteStore(Store):
    """Safe across threads, which take turns on one connection, and across a fork, before which it is closed."""

    has_labels = True

    def __init__(self, folder: Path, *, read_only: bool = False, wait: float = WAIT_SECONDS) -> None:
        self.folder = self.address = folder
        self.listeners = {}
        self._wait = wait
        self._is_protected = not reading.can_write(folder)
        self.writable = not (read_only or self._is_protected)
        self._read_as_of: reading.State | None = None  # for a connection that would not notice a writer
        self._locks = os.path.join(folder, "locks")
        self._turns = Turns(self._commit, self._is_in_a_transaction)
        self._mutex = self._turns.mutex
        self._connection: apsw.Connection | None = None
        self._closed = False
        self._identity: identity.Identity | None = None
        self._mark: commit_mark.MarkFile | None = None
        self._serial = 0
        self._entry: tuple[int, int] | None = None  # the last that this transaction added to a journal
        with _registry_mutex:
            _open_stores.add(self)
        try:
            files.prepare(folder, _build, wait)
            with self._mutex:
                self._connect()
        except (apsw.Error, OSError) as error:
            raise self.fault(error) from error

    def _open(self) -> tuple[apsw.Connection, reading.State | None]:
        if self._is_protected:
            connection, as_of = reading.connect(self.folder)
        else:
            connection = apsw.Connection(str(self.folder / files.DATABASE), flags=apsw.SQLITE_OPEN_READWRITE)
            as_of = None
        _wait_for_locks(connection, self._wait)
        return connection, as_of

    def _connect(self) -> apsw.Connection:
        if self._closed:
            raise StoreError(f"the store {self.folder} was closed; open the agent again")
        if self._identity and not self._identity.is_in_place():
            raise identity.replaced(self.folder)
        log, mark = self.folder / files.LOG, commit_mark.read(self.folder)  # read first, so it is not the newer
        had_log = os.path.exists(log) and os.path.getsize(self.folder / files.DATABASE) and _size(log)
        connection, self._read_as_of = self._open()
        try:
            if had_log:  # closing folds it into the database, which must not happen to one that we refuse or only read
                connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            if self._identity and self._identity.was_overwritten(connection):
                raise identity.replaced(self.folder)
            self._pair_with_mark(connection, mark, bool(had_log))
            if connection.pragma("application_id") != migrations.APPLICATION_ID:
                raise files.damaged(self.folder, "it is not a perdure database")
            connection.execute("PRAGMA synchronous = FULL; PRAGMA fullfsync = 1; PRAGMA secure_delete = 1").fetchall()
            # Otherwise a statement with `LIMIT ?`, or on a partial index, is planned anew each time that it runs.
            connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
            connection.pragma("cache_size", -32 * 1024)  # KiB, taken only as it is needed
            connection.pragma("temp_store", "memory")  # so that no stored text spills into files elsewhere
            if not self.writable:
                connection = _migrated_for_reading(connection, self.folder)
                connection.pragma("query_only", 1)
            else:
                _migrate(connection, self.folder)
                self._mark = commit_mark.MarkFile(self.folder)
            self._connection = connection
            if mark and mark.is_ahead_of(self):
                self._note_lost_commits()
            if connection.filename:
                self._identity = self._identity or identity.Identity(self.folder, connection)
                self._identity.adopt_log()
            if self.writable:
                connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)
        except BaseException:
            self._connection = self._mark = None
            connection.close()
            raise
        return connection

    def _pair_with_mark(self, connection: apsw.Connection, mark: commit_mark.Mark | None, had_log: bool) -> None:
        """Before any statement, at which SQLite would lay another database's log over this one."""
        serial = identity.serial(connection)
        self._serial = serial or 0
        if mark is None or serial in (None, mark.serial):
            return
        # Read again: a process that opened this database just before us has changed the mark, and then begun a log.
        if had_log and commit_mark.read(self.folder) == mark:
            raise commit_mark.foreign_log(self.folder)
        with closing(commit_mark.MarkFile(self.folder)) as file:
            file.write(self._serial, mark.agent, mark.seq, flush=True)

    def _note_lost_commits(self) -> None:
        """A writer puts it on record at once, since its next commit replaces the mark."""
        gap = gaps.after_last_entry(self, gaps.LOST_COMMITS)
        if self._mark is None:
            self.unrecorded_gap = gap
        else:
            gaps.add(self, gap)
            self._mark.write(self._serial, flush=True)

    def _is_replaced(self) -> bool:
        if self._identity is None:
            return False
        if self._connection is not None and self._identity.was_overwritten(self._connection):
            return True
        if self._identity.is_in_place():
            return False
        # A project that was renamed took its store along, and what is written there is kept.
        return self.folder.parent.exists() or not (self._mark and self._mark.exists())

    def _require_same_files(self) -> None:
        """Most commits pay for one `stat`."""
        if (known := self._identity) is None or ((state := known.state()) and state == known.examined):
            return
        try:
            if self._is_replaced() or (state and not known.has_its_log()):
                raise identity.replaced(self.folder)
        except (apsw.Error, OSError) as error:
            raise self.fault(error) from error
        known.examined = state

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        if self._turns.owner != threading.get_ident():
            with self._turns.take(shares=sql.startswith("SELECT")):
                return self.query(sql, parameters)
        try:
            rows = (self._connection or self._connect()).execute(sql, parameters).fetchall()
        except (apsw.Error, OSError, UnicodeDecodeError) as error:
            if not self._was_overtaken():
                raise self.fault(error) from error
        else:
            if self._read_as_of is None or not self._was_overtaken():
                return rows
        was_reading = sql != "BEGIN" and (sql == "COMMIT" or self._is_in_a_transaction())
        self._disconnect()
        if was_reading:
            raise reading.changed(self.folder)
        return self.query(sql, parameters)

    def _was_overtaken(self) -> bool:
        return self._read_as_of is not None and self._read_as_of != reading.state(self.folder)

    def _is_in_a_transaction(self) -> bool:
        return self._connection is not None and self._connection.in_transaction

    def insert(self, sql: str, parameters: Sequence[Any]) -> int:
        if self._turns.owner != threading.get_ident():
            with self._turns.take(shares=False):
                return self.insert(sql, parameters)
        self.query(sql, parameters)
        return self._connection.last_insert_rowid() if self._connection else 0

    @contextmanager
    def transaction(
        self, *, write: bool = True, crash_point: str | None = None, whole: bool = False, brief: bool = False
    ) -> Iterator[None]:
        if self._turns.owner == threading.get_ident() and self._is_in_a_transaction():
            yield
            return
        if write and self._is_protected:
            raise NotWritable.at(self.folder)
        with self._turns.take(shares=write and brief):
            entry, joins = self._entry, self._turns.shared is not None
            if joins:
                self.query("SAVEPOINT turn")
            try:
                if not joins:
                    self.query("BEGIN IMMEDIATE" if write else "BEGIN")
                    self._entry = None
                yield
                if crash_point:
                    crash.point(crash_point)
                if not write:
                    self.query("COMMIT")
                elif not joins:
                    self._turns.leave_open()
            except BaseException:
                self._entry = entry
                self._roll_back(own_turn=joins)
                raise
            if joins:
                self.query("RELEASE turn")

    def _roll_back(self, *, own_turn: bool = False) -> None:
        """Everything, if one turn's writes cannot be taken out. SQLite may have done so itself, as on a full disk."""
        is_done = False
        try:
            if own_turn and self._is_in_a_transaction():
                self.query("ROLLBACK TO turn; RELEASE turn")
                is_done = True
        finally:
            if not is_done and self._is_in_a_transaction():
                self.query("ROLLBACK")

    def _commit(self) -> None:
        try:
            self._require_same_files()  # a swap from here on is no different from one just after the commit
            self.query("COMMIT")
        except BaseException:
            self._roll_back()
            raise
        if self._entry and self._mark:
            self._mark.write(self._serial, *self._entry)

    def note_entry(self, agent: int, seq: int) -> None:
        self._entry = agent, seq

    def try_purge(self, patience: float) -> bool:
        """Empty the log. `secure_delete` zeroes what is deleted, but the log still has the pages as they were."""
        reached, since = -1, monotonic()
        for _ in locks.polls(self._wait, longest=0.02):
            with self._turns.take(shares=False):
                self.query("PRAGMA busy_timeout = 0")  # a checkpoint waits for readers with the write lock held
                try:
                    ((is_busy, _, folded),) = self.query("PRAGMA wal_checkpoint(TRUNCATE)")
                finally:
                    _wait_for_locks(self._connection, self._wait)
            if not is_busy:
                return True
            if folded not in (reached, -1):  # it gets further, so no one read is in its way
                reached, since = folded, monotonic()
            if monotonic() - since > patience:
                break
        return False

    def lease(self, name: str, wait: float = 0) -> locks.Lock | None:
        return self._take(locks.PooledLock, name, wait)

    def fence(self, name: str, wait: float = 0) -> locks.Lock | None:
        return self._take(locks.NativeLock, name, wait)

    def _take(self, kind: type[locks.Lock], name: str, wait: float) -> locks.Lock | None:
        try:
            try:
                lease = kind.take(self._locks, name, wait)
            except FileNotFoundError:  # copies and archives often leave an empty folder out
                (self.folder / "locks").mkdir(mode=0o700, exist_ok=True)
                lease = kind.take(self._locks, name, wait)
        except OSError as error:
            raise self.fault(error) from error
        # Locks are found by their path, so this one may be another store's.
        if (known := self._identity) and not known.is_in_place():
            if lease:
                lease.release()
            raise identity.replaced(self.folder)
        return lease

    def is_leased(self, name: str) -> bool:
        return locks.NativeLock(self._locks, name).is_held()

    def _output(self, action_id: str) -> Path:
        return self.folder / "output" / f"{action_id}.log"

    def output(self, action_id: str, size: int) -> bytes:
        try:
            with open(system.open_to_read(self._output(action_id)), "rb") as file:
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
            system.remove(self._output(action_id))

    def outputs_with(self, texts: Sequence[str]) -> list[str]:
        printed = ((path.stem, self.output(path.stem, sys.maxsize)) for path in self.folder.glob("output/*.log"))
        return [action_id for action_id, data in printed if any(text.encode() in data for text in texts)]

    def copy_to(self, path: Path) -> None:
        """Through a connection of its own, so that this process's other threads need not wait."""
        source, as_of = self._open()
        with closing(source):
            copy_database(source, path)
        if as_of not in (None, reading.state(self.folder)):
            raise reading.changed(self.folder)

    def format(self) -> int:
        return int(self.scalar("PRAGMA user_version"))

    def verify(self) -> None:
        _require_whole(self.query(_INTEGRITY), self.folder)

    def exposure(self) -> str | None:
        if system.WINDOWS:  # where modes say nothing of who can read
            return f"not checked on Windows; `icacls` shows who can read {self.folder}"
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
        with self._mutex, suppress(apsw.Error, OSError):
            if self._is_replaced():
                return identity.replaced(self.folder)
        if isinstance(error, apsw.CorruptError | apsw.NotADBError | ValueError):
            if self._connection is not None:
                self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            return files.damaged(self.folder, error)
        if isinstance(error, apsw.SQLError) and any(words in str(error) for words in ("no such", "file format")):
            return files.damaged(self.folder, error)
        cause = error.errno if isinstance(error, OSError) else None
        if self._is_protected and self._connection and (cause in _DENIED or isinstance(error, apsw.ReadOnlyError)):
            return NotWritable.at(self.folder)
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
            self._settle_for_others()
            if (source := self._connection) is None or files.is_store(self.folder):
                return False

            def copy(path: Path) -> None:
                copy_database(source, path)
                locks.take_again(self._locks)  # before the store appears, and others could take them
                self._disconnect()
                self._identity = None

            try:
                files.prepare(self.folder, copy)
                if self._connection is not None:  # another process made a new store there first
                    return False
                self._connect()
            except (apsw.Error, OSError) as error:
                raise self.fault(error) from error
            return True

    def is_nearly_full(self, free_bytes: int = 50 * 1024 * 1024) -> bool:
        try:
            return durable.free_bytes(self.folder) < free_bytes
        except OSError:
            return False

    def _settle_for_others(self) -> None:
        """Not from inside a transaction, whose half-made writes would be committed with theirs."""
        if self._turns.owner is None:
            self._turns.settle()

    def _disconnect(self) -> None:
        self._settle_for_others()
        if (connection := self._connection) is None:
            return
        with suppress(apsw.Error, OSError):
            if self._is_replaced():  # our log must not be folded into another database
                connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self._connection = self._mark = None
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
        identity.give_serial(connection)
        connection.pragma("journal_mode", "wal")
    finally:
        connection.close()


def copy_database(source: apsw.Connection, path: Path) -> None:
    with closing(apsw.Connection(str(path))) as made:
        _copy_pages(source, made)
        identity.give_serial(made)


def _copy_pages(source: apsw.Connection, target: apsw.Connection) -> None:
    with target.backup("main", source, "main") as copying:
        copying.step()


def _migrated_for_reading(connection: apsw.Connection, folder: Path) -> apsw.Connection:
    """A reader leaves a damaged store as it is, and migrates a copy in memory of one that cannot be written."""
    if connection.pragma("user_version") < len(migrations.STEPS):
        _require_whole(connection.execute(_INTEGRITY).fetchall(), folder)
        if connection.readonly("main"):
            with closing(connection) as stored:
                _copy_pages(stored, connection := apsw.Connection(":memory:"))
    _migrate(connection, folder)
    return connection


def _require_whole(report: list[Any], folder: Path) -> None:
    if faults := [fault for (fault,) in report if fault != "ok"]:
        raise files.damaged(folder, faults[0].splitlines()[-1])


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


def _wait_for_locks(connection: apsw.Connection | None, seconds: float) -> None:
    if connection is not None:
        connection.set_busy_timeout(int(seconds * 1000))
        if system.WINDOWS:  # by asking again and again: under Wine, a wait inside the system misses the release
            connection.setlk_timeout(0, 0)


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


def _in_child() -> None:
    for store in _paused:
        store._turns.forget_waiting()
    _after_fork()


forks.on_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
