"""Pipes and the standard streams."""

from __future__ import annotations

import os
import sys
import time
from typing import BinaryIO

from perdure.system import forks

if sys.platform == "win32":
    import _winapi
    import msvcrt

    from perdure.system.windows import api
    from perdure.system.windows.pipes import Feed as Feed

    def take_input() -> BinaryIO:
        """While a read of it is pending, Windows blocks any library that looks at standard input as it loads."""
        own = os.fdopen(os.dup(0), "rb")
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        api.set_standard_handle(_winapi.STD_INPUT_HANDLE, msvcrt.get_osfhandle(0))
        return own

    def has_input(stream: BinaryIO, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        try:
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(stream.fileno()), 0)[0]:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.01)
        except OSError:  # it has ended, or is no pipe
            pass
        return True

else:
    import select

    class Feed:
        """A pipe to a child's standard input, which is `theirs`."""

        def __init__(self) -> None:
            with forks.postponed:
                self.theirs, self._ours = os.pipe()
                forks.make_private(self.theirs, self._ours)
            os.set_blocking(self._ours, False)

        def write(self, data: memoryview, seconds: float) -> int:
            """How much was taken: 0 after a wait for room, and then the same data must be given again."""
            try:
                return os.write(self._ours, data)
            except BlockingIOError:
                (room := select.poll()).register(self._ours, select.POLLOUT)
                room.poll(seconds * 1000)
                return 0

        def close_theirs(self) -> None:
            forks.close(self.theirs)

        def close(self) -> None:
            forks.close(self._ours)

    def take_input() -> BinaryIO:
        """Standard input, for a server that goes on reading it while its other threads work."""
        return sys.stdin.buffer

    def has_input(stream: BinaryIO, seconds: float) -> bool:
        """True also at its end."""
        return bool(select.select([stream], [], [], seconds)[0])
