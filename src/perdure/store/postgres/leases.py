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
from perdure.store.postgres.wire import Statement
from perdure.system.locks import Lock, polls

_NOT_DURABLE = "set_config('synchronous_commit', 'off', true)"
_RELEASE = f"DELETE FROM leases WHERE name = ? AND holder = ? RETURNING {_NOT_DURABLE}"
_RENEW = f"""
    UPDATE leases SET renewed = clock_timestamp() WHERE name = ? AND holder = ? RETURNING {_NOT_DURABLE}"""
# What processes that died have left.
_TIDY = (
    ("DELETE FROM leases WHERE renewed + term < now() - interval '7 days'", ()),
    ("DELETE FROM writers WHERE at < now() - interval '7 days'", ()),
)
_TIDY_SECONDS = 3600


class Lease(Lock):
    def __init__(self, name: str, let_go: Callable[[Lease], None]) -> None:
        self.name, self.thread, self._let_go = name, threading.current_thread(), let_go
        self.mark, self.presence = lease_holders.new_mark()
        self.descriptor = self.presence.descriptor

    def release(self) -> None:
        self._let_go(self)


class Leases:
    """Those of one process in one store."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._held: dict[str, Lease] = {}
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
                    self._held[lease.mark] = lease
                    self._start_keeper()
                    return lease, rows
        finally:
            if lease.mark not in self._held:
                lease.presence.release()
        return None, rows

    def _ask(self, lease: Lease, gone: str | None, then: Sequence[Statement]) -> tuple[str | None, list[Any]]:
        parameters = (lease.name, lease.mark, f"{self._server.term} seconds", gone)
        answers = self._server.run([("SELECT take_lease(?, ?, ?, ?)", parameters), *then])
        return answers[0][0][0], answers[-1]

    def release(self, lease: Lease) -> None:
        """Where the server cannot be told, the lease runs out; and this host sees at once that it is free."""
        if self._held.pop(lease.mark, None):
            try:
                with suppress(Error):
                    self._server.run([(_RELEASE, (lease.name, lease.mark))], wait=min(1, self._server.wait))
            finally:
                lease.presence.release()

    def drop(self, lease: Lease) -> None:
        """For one whose row a commit has deleted."""
        if self._held.pop(lease.mark, None):
            lease.presence.release()

    def is_held(self, name: str) -> bool:
        (rows,) = self._server.run([("SELECT holder FROM leases l WHERE name = ? AND NOT has_expired(l)", (name,))])
        return bool(rows) and not lease_holders.has_ended(rows[0][0])

    def of_this_thread(self) -> list[Lease]:
        thread = threading.current_thread()
        return [lease for lease in [*self._held.values()] if lease.thread is thread]

    def _start_keeper(self) -> None:
        if self._keeper is None:
            self._keeper = threading.Thread(target=self._keep, name="perdure leases", daemon=True)
            self._keeper.start()

    def _keep(self) -> None:
        tidy_at = 0.0
        while not self._stopped.wait(self._server.term / 4):
            with suppress(Error):
                if held := [*self._held.values()]:
                    self._server.run([(_RENEW, (lease.name, lease.mark)) for lease in held])
                if monotonic() > tidy_at:
                    tidy_at = monotonic() + _TIDY_SECONDS
                    self._server.run(_TIDY)

    def stop(self) -> None:
        self._stopped.set()
