"""A Chromium that lives exactly as long as its process holds the agent's lease."""

from __future__ import annotations

import atexit
import threading
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from perdure.authority.context import Context
from perdure.browser import control
from perdure.browser.control import Options
from perdure.errors import Busy, Error

if TYPE_CHECKING:
    from perdure.browser.chromium import Chromium

_WATCH_SECONDS = 0.25


class LeasedChromium:
    """A thread holds the lease for exactly as long as the browser lives."""

    chromium: Chromium

    def __init__(self, ctx: Context, options: Options) -> None:
        self._ctx, self._name, self._ending = ctx, control.lease_name(ctx), threading.Event()
        self._following = threading.Lock()
        started: Future[None] = Future()
        self._keeper = threading.Thread(target=self._keep, args=(options, started), name="perdure browser", daemon=True)
        self._keeper.start()
        atexit.register(self.close)
        try:
            started.result()
        except BaseException:
            self.close()
            raise

    @property
    def is_held(self) -> bool:
        return not self._ending.is_set() and self.chromium.is_alive and control.lease_name(self._ctx) == self._name

    def follow_handover(self) -> None:
        """Under a lock, so that an older reading never opens the guard again once the agent is back."""
        with self._following:
            self.chromium.guard.person_has_it = control.is_taken(self._ctx)

    def close(self) -> None:
        self._ending.set()
        self._keeper.join()
        atexit.unregister(self.close)

    def _keep(self, options: Options, started: Future[None]) -> None:
        ctx = self._ctx
        try:
            from perdure.browser.chromium import Chromium  # it needs an extra

            if (lease := ctx.store.lease(self._name, 2 * _WATCH_SECONDS)) is None:
                raise Busy("another process has this agent's browser; `perdure browser release` closes it")
            with lease, closing(Chromium(options)) as chromium, suppress(Error):
                self.chromium = chromium
                started.set_result(None)
                try:
                    while chromium.is_alive and control.lease_name(ctx) == self._name:
                        self.follow_handover()
                        if self._ending.wait(_WATCH_SECONDS):
                            break
                finally:
                    self._ending.set()
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)
