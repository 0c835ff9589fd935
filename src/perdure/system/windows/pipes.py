"""Pipes that can be waited for with a time limit, which those of `os.pipe` cannot on Windows."""

import _winapi
import msvcrt
import os
import sys
from contextlib import suppress
from typing import Any

assert sys.platform == "win32"

_BYTES = 65536
_OUTBOUND, _LOCAL_ONLY = 0x2, 0x8


def _pair(*, inbound: bool) -> tuple[int, int]:
    """Our handle, and a descriptor of the usual kind for the other end."""
    name = rf"\\.\pipe\perdure-{os.urandom(16).hex()}"
    mode = _winapi.FILE_FLAG_OVERLAPPED | _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
    mode |= _winapi.PIPE_ACCESS_INBOUND if inbound else _OUTBOUND
    ours = _winapi.CreateNamedPipe(name, mode, _LOCAL_ONLY, 1, _BYTES, _BYTES, 0, _winapi.NULL)
    access = _winapi.GENERIC_WRITE | 0x80 if inbound else _winapi.GENERIC_READ | 0x100  # and its attributes
    theirs = _winapi.CreateFile(name, access, 0, _winapi.NULL, _winapi.OPEN_EXISTING, 0, _winapi.NULL)
    return ours, msvcrt.open_osfhandle(theirs, os.O_NOINHERIT)


class _Pipe:
    def __init__(self, *, inbound: bool) -> None:
        self.handle, self.theirs = _pair(inbound=inbound)
        self.pending: Any = None

    def close_theirs(self) -> None:
        os.close(self.theirs)

    def cancel(self) -> None:
        if self.pending is not None:
            with suppress(OSError):
                self.pending.cancel()
                self.pending.GetOverlappedResult(True)
            self.pending = None

    def close(self) -> None:
        self.cancel()
        _winapi.CloseHandle(self.handle)


class Output(_Pipe):
    """What a child prints. A read is always pending, until the pipe has ended."""

    def __init__(self) -> None:
        super().__init__(inbound=True)
        self._ask()

    def _ask(self) -> None:
        with suppress(BrokenPipeError):
            self.pending = _winapi.ReadFile(self.handle, _BYTES, overlapped=True)[0]

    def take(self) -> bytes:
        """What has come, without waiting."""
        if self.pending is None or _winapi.WaitForSingleObject(self.pending.event, 0) == _winapi.WAIT_TIMEOUT:
            return b""
        done, self.pending = self.pending, None
        try:
            done.GetOverlappedResult(True)
        except BrokenPipeError:
            return b""
        self._ask()
        return done.getbuffer()


class Feed(_Pipe):
    def __init__(self) -> None:
        super().__init__(inbound=False)

    def write(self, data: memoryview, seconds: float) -> int:
        self.pending = self.pending or _winapi.WriteFile(self.handle, bytes(data[:_BYTES]), overlapped=True)[0]
        if _winapi.WaitForSingleObject(self.pending.event, int(seconds * 1000)) == _winapi.WAIT_TIMEOUT:
            return 0
        done, self.pending = self.pending, None
        return done.GetOverlappedResult(True)[0]
