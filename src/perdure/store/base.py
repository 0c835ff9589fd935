"""What every kind of store offers: statements, transactions and leases."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from perdure.errors import StoreError
from perdure.system.locks import Lock

WAIT_SECONDS = 60.0
# Stands for an agent in `acting_for`, for rows that are nobody's: the lists of agents and of models.
NOBODY = 0
UNNUMBERED = -1  # for the `n` of a row that is stored, where nobody waited to learn it


class Gap(NamedTuple):
    """What was done after `since` may be missing from a store."""

    since: float
    cause: str


class NotWritable(StoreError):
    @classmethod
    def at(cls, address: object) -> NotWritable:
        return cls(
            f"the store {address} is read-only here, and this call writes to it. "
            "Make it writable, or work in a copy from `perdure backup`"
        )


class Store(ABC):
    """Safe across threads and across a fork. Statements mark their parameters with `?`."""

    folder: Path  # holds the settings, if it exists. Paths beside it are stored as relative
    address: Path | str  # what opens it again, with no password
    has_labels = False  # whether it keeps `memory_labels`, an index of the values in `meta`
    writable: bool  # false if it was opened only to be read, or if its files or its server take no writes
    out_of_reach: tuple[str, ...] = ()  # where the engine keeps copies that `purge` cannot clear
    unrecorded_gap: Gap | None = None  # one that showed on opening a store that is only read
    listeners: dict[object, Any]  # who asked to hear of the verdicts that are committed through this opening of it

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run one statement and return all its rows."""

    def look_up(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """As `query`, for a few rows that an index finds by text. It may travel with other threads' reads."""
        return self.query(sql, parameters)

    def scalar(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        rows = self.query(sql, parameters)
        return rows[0][0] if rows else None

    @abstractmethod
    def insert(self, sql: str, parameters: Sequence[Any]) -> int:
        """Insert one row and return its `n`. Of one agent's rows, a later commit has the higher numbers."""

    def insert_unnumbered(self, sql: str, parameters: Sequence[Any]) -> int:
        """As `insert`, but gives UNNUMBERED where the number would cost a round trip."""
        return self.insert(sql, parameters)

    @abstractmethod
    def transaction(
        self, *, write: bool = True, crash_point: str | None = None, whole: bool = False, brief: bool = False
    ) -> AbstractContextManager[None]:
        """One snapshot; with `write`, one durable commit. An inner transaction joins the outer one.

        A writer is alone with the rows of the agent that it acts for, and of those tied to that one by grants.
        With `whole`, or where it acts for no agent, it is alone in the store.
        A `brief` one waits for nothing but the store, so other threads' transactions may share its commit.
        """

    def acting_for(self, agent: int) -> Store:
        """This store, for transactions that write the rows of the agent with this number."""
        return self

    def exclude(self, name: str) -> None:  # noqa: B027
        """Inside a transaction that writes, be alone with something that agents share until it ends."""

    @abstractmethod
    def lease(self, name: str, wait: float = 0) -> Lock | None:
        """Own `name` until the lease is released or its owner is gone. None if another still owns it after `wait`."""

    def lease_and_query(self, name: str, sql: str, parameters: Sequence[Any]) -> tuple[Lock | None, list[Any]]:
        """Try for a lease, and then read."""
        lease = self.lease(name)
        try:
            return lease, self.query(sql, parameters)
        except BaseException:
            if lease:
                lease.release()
            raise

    def last_under(self, name: str) -> None:  # noqa: B027
        """This transaction is the last that needs this thread's lease, which may therefore end with its commit."""

    def lease_part(self, name: str, part: str | None, wait: float) -> Lock | None:
        """Own one part of `name`, beside the owners of other parts where the engine allows that; or with None all."""
        return self.lease(name, wait)

    @abstractmethod
    def is_leased(self, name: str) -> bool: ...

    def holder(self, name: str) -> str | None:
        """A mark of this thread's lease, for `lease_holders.has_ended`. None if only death takes a lease away."""
        return None

    @abstractmethod
    def fence(self, name: str, wait: float = 0) -> Lock | None:
        """A lock of this host alone, which a child keeps held for as long as it has the descriptor."""

    def append_entry(self, agent: int, name: str, header: bytes, cells: Sequence[Any]) -> bool:
        """Chain an entry to a journal without reading its head first. False if the engine cannot."""
        return False

    def note_entry(self, agent: int, seq: int) -> None:  # noqa: B027
        """This transaction has added that entry to a journal."""

    def similarities(self, space: int, model: int, query: Sequence[float]) -> tuple[bytes, bytes] | None:
        """A space's memories and their cosines to `query`, as big-endian int64 and float32, if the engine can tell."""
        return None

    @abstractmethod
    def output(self, action_id: str, size: int) -> bytes:
        """The end of what an action's command printed."""

    @abstractmethod
    def add_output(self, action_id: str, data: bytes) -> None:
        """Output that cannot be kept is dropped, since it must never stop an attempt."""

    @abstractmethod
    def erase_output(self, action_id: str) -> None: ...

    @abstractmethod
    def outputs_with(self, texts: Sequence[str]) -> list[str]:
        """The actions whose output has any of these."""

    @abstractmethod
    def format(self) -> int: ...

    @abstractmethod
    def verify(self) -> None:
        """Raises StoreDamaged if the engine finds its own structures broken."""

    @abstractmethod
    def exposure(self) -> str | None:
        """Who else can read it, and how to mend that."""

    @abstractmethod
    def tables(self) -> dict[str, list[str]]:
        """The columns of each table."""

    def after_copying(self, home: Path) -> None:  # noqa: B027
        """Take up rows that came with their numbers from a store whose paths start from `home`."""

    @abstractmethod
    def refuse_writes(self, why: str | None) -> None:
        """From this commit on, every process's entry in a journal fails with `why`. None ends that."""

    @abstractmethod
    def refusal(self) -> str | None:
        """What `refuse_writes` was last given."""

    @abstractmethod
    def try_purge(self, patience: float) -> bool:
        """After an erasure's commit, clear out the copies that the engine has kept. It keeps no writer waiting.

        False if a read that needs them goes on for longer than `patience`.
        """

    def purge(self) -> None:
        """For an erasure that has no receipt to say that it failed."""
        if not self.try_purge(WAIT_SECONDS):
            raise StoreError(
                f"a long read by another process keeps erased data in the log of {self.address}; erase it again"
            )

    @abstractmethod
    def fault(self, error: Exception) -> StoreError:
        """The perdure error for one from the engine, from the disk, or from decoding a row."""

    def is_behind(self) -> bool:
        """Whether it may lack actions that did happen: it is a copy, or it lost commits. Read anew each time."""
        return self.unrecorded_gap is not None or bool(self.query("SELECT 1 FROM gaps LIMIT 1"))

    def put_back(self) -> bool:
        """Write the store again, from this connection, if its files were deleted. True if they were."""
        return False

    def is_nearly_full(self) -> bool:
        return False

    def address_for_children(self) -> str:
        return str(self.address)

    @abstractmethod
    def close(self) -> None: ...
