"""What every kind of store offers: statements, transactions and leases."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from perdure.errors import StoreError
from perdure.system.locks import Lock

WAIT_SECONDS = 60.0
# Stands for an agent in `acting_for`, for rows that are nobody's: the lists of agents and of models.
NOBODY = 0


class Store(ABC):
    """Safe across threads and across a fork. Statements mark their parameters with `?`."""

    folder: Path  # holds the settings, if it exists. Paths beside it are stored as relative
    address: Path | str  # what opens it again, with no password
    read_only: bool

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """Run one statement and return all its rows."""

    def scalar(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        rows = self.query(sql, parameters)
        return rows[0][0] if rows else None

    @abstractmethod
    def insert(self, sql: str, parameters: Sequence[Any]) -> int:
        """Insert one row and return its `n`. Of one agent's rows, a later commit has the higher numbers."""

    @abstractmethod
    def transaction(
        self, *, write: bool = True, crash_point: str | None = None, whole: bool = False
    ) -> AbstractContextManager[None]:
        """One snapshot; with `write`, one durable commit. An inner transaction joins the outer one.

        A writer is alone with the rows of the agent that it acts for, and of those tied to that one by grants.
        With `whole`, or where it acts for no agent, it is alone in the store.
        """

    def acting_for(self, agent: int) -> Store:
        """This store, for transactions that write the rows of the agent with this number."""
        return self

    def exclude(self, name: str) -> None:  # noqa: B027
        """Inside a transaction that writes, be alone with something that agents share until it ends."""

    @abstractmethod
    def lease(self, name: str, wait: float = 0) -> Lock | None:
        """Own `name` until the lease is released or its owner is gone. None if another still owns it after `wait`."""

    @abstractmethod
    def is_leased(self, name: str) -> bool: ...

    def holder(self, name: str) -> str | None:
        """A mark of this thread's lease, for `hosts.has_ended`. None where only death can take a lease away."""
        return None

    def fence(self, name: str, wait: float = 0) -> Lock | None:
        """A lock of this host alone, which a child keeps held for as long as it has the descriptor."""
        return self.lease(name, wait)

    @abstractmethod
    def purge(self) -> None:
        """After an erasure's commit, clear out the copies that the engine has kept."""

    @abstractmethod
    def fault(self, error: Exception) -> StoreError:
        """The perdure error for one from the engine, from the disk, or from decoding a row."""

    def is_nearly_full(self) -> bool:
        return False

    def address_for_children(self) -> str:
        return str(self.address)

    @abstractmethod
    def close(self) -> None: ...
