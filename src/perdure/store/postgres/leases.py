"""Leases on the database's clock. A thread renews them, and their holder's every commit checks that it has them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from perdure.errors import Error
from perdure.store import lease_holders
from perdure.store.postgres.server import Server
from perdure.store.postgres.wire import Statement, array
from perdure.system import threads
from perdure.system.locks import Lock, polls

_NOT_DURABLE = "set_config('synchronous_commit', 'off', true)"
# The holder's first commit makes a lease durable. If a crash loses it before that, the commit is refused.
NOT_DURABLE: Statement = (f"SELECT {_NOT_DURABLE}", ())
_TAKE = "SELECT take_lease(?, ?, CAST(? AS interval), ?)"
_HOLDER = "SELECT holder FROM leases l WHERE name = ? AND NOT has_expired(l)"
_RELEASE = f"DELETE FROM leases WHERE name = ? AND holder = ? RETURNING {_NOT_DURABLE}"
# A row that is locked is being deleted. To wait for it could deadlock with a commit that ends several leases.
_RENEW = f"""
    WITH renewed AS (UPDATE leases SET renewed = clock_timestamp() WHERE name = ANY (ARRAY(
        SELECT name FROM leases JOIN unnest(CAST(? AS text[]), CAST(? AS text[])) AS ours (name, holder)
        USING (name, holder) FOR NO KEY UPDATE OF leases SKIP LOCKED)))
    SELECT {_NOT_DURABLE}"""
# What processes that died have left.
_TIDY = (
    ("DELETE FROM leases WHERE renewed + term < now() - interval '7 days'", ()),
    ("DELETE FROM writers WHERE at < now() - interval '7 days'", ()),
)
_TIDY_SECONDS = 3600


class Lease(Lock):
    """It has no `descriptor`. A child is handed that of a `fence`."""

    def __init__(self, name: str, let_go: Callable[[Lease], None]) -> None:
        self.name, self.caller, self._let_go = name, threads.caller(), let_go
        self.mark, self.leave = lease_holders.new_mark()

    def release(self) -> None:
        self._let_go(self)


def names_and_marks(leases: Sequence[Lease]) -> tuple[str, str]:
    return array([one.name for one in leases]), array([one.mark for one in leases])


class Leases:
    """Those of one process in one store."""

    def __init__(self, server: Server, run: Callable[[str, Sequence[Statement], bool], list[list[Any]]]) -> None:
        """`run` is given the lease that its statements take, if any, and whether they may have to wait for a lock."""
        self._server, self._run = server, run
        self._held: dict[str, Lease] = {}
        self._by_caller: dict[int, tuple[Lease, ...]] = {}
        self._mutex = threading.RLock()  # a lease may be released by the collector, or by a signal's handler
        self._keeper: threading.Thread | None = None
        self._stopped = threading.Event()

    def take(
        self, name: str, wait: float, let_go: Callable[[Lease], None], *then: Statement
    ) -> tuple[Lease | None, list[Any]]:
        """The lease, and the rows of a read that follows it in the same round trip."""
        lease, rows = Lease(name, let_go), list[Any]()
        holder, ask_by = None, 0.0
        try:
            for _ in polls(wait, longest=0.1):
                # Many who all kept asking the server would take the processor from the one that they wait for.
                if holder and monotonic() < ask_by and lease_holders.is_here(holder):
                    continue
                ask_by = monotonic() + self._server.term / 10
                holder, rows = self._ask(lease, None, then)
                if holder != lease.mark and (holder is None or lease_holders.has_ended(holder)):
                    holder, rows = self._ask(lease, holder, then)
                if holder == lease.mark:
                    self._add(lease)
                    return lease, rows
        finally:
            if lease.mark not in self._held:
                lease.leave()
        return None, rows

    def _ask(self, lease: Lease, gone: str | None, then: Sequence[Statement]) -> tuple[str | None, list[Any]]:
        parameters = (lease.name, lease.mark, f"{self._server.term} seconds", gone)
        answers = self._run(lease.name, [(_TAKE, parameters), *then], gone is not None)
        return answers[0][0][0], answers[-1]

    def release(self, lease: Lease) -> None:
        """Where the server cannot be told, the lease runs out; and this host sees at once that it is free."""
        if self._remove(lease):
            try:
                self.delete_row(lease)
            finally:
                lease.leave()

    def delete_row(self, lease: Lease) -> None:
        self._server.offer((_RELEASE, (lease.name, lease.mark)), wait=1)

    def drop(self, lease: Lease) -> bool:
        """Let go on this host alone. False if that was done before."""
        if was_held := self._remove(lease):
            lease.leave()
        return was_held

    def is_held(self, name: str) -> bool:
        (rows,) = self._run("", [(_HOLDER, (name,))], False)
        return bool(rows) and not lease_holders.has_ended(rows[0][0])

    def of_this_caller(self) -> tuple[Lease, ...]:
        return self._by_caller.get(id(threads.caller()), ())

    def _add(self, lease: Lease) -> None:
        with self._mutex:
            self._held[lease.mark] = lease
            self._by_caller[id(lease.caller)] = (*self._by_caller.get(id(lease.caller), ()), lease)
            if self._keeper is None:
                self._keeper = threading.Thread(target=self._keep, name="perdure leases", daemon=True)
                self._keeper.start()

    def _remove(self, lease: Lease) -> bool:
        with self._mutex:
            if self._held.pop(lease.mark, None) is None:
                return False
            if others := tuple([one for one in self._by_caller[id(lease.caller)] if one is not lease]):
                self._by_caller[id(lease.caller)] = others
            else:
                del self._by_caller[id(lease.caller)]
            return True

    def _keep(self) -> None:
        tidy_at = 0.0
        while not self._stopped.wait(self._server.term / 4):
            with suppress(Error):
                if held := [*self._held.values()]:
                    self._server.run([(_RENEW, names_and_marks(held))])
                if monotonic() > tidy_at:
                    tidy_at = monotonic() + _TIDY_SECONDS
                    self._server.run(_TIDY)

    def stop(self) -> None:
        self._stopped.set()
