"""A process that is in a job from its first moment, which `subprocess` cannot start.

One that is put there afterwards is left for ever if its owner is killed in between.
"""

from __future__ import annotations

import _winapi
import ctypes
import msvcrt
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ctypes import wintypes
from pathlib import Path

from perdure.system.windows import api

assert sys.platform == "win32"

_UNICODE_ENVIRONMENT, _HAS_ATTRIBUTES = 0x400, 0x80000
_HANDLE_LIST, _JOB_LIST = 0x20002, 0x2000D


class _Startup(ctypes.Structure):
    """STARTUPINFOEXW. Its window is hidden by default, so no console pops up."""

    _fields_ = (
        ("size", wintypes.DWORD),
        ("names", wintypes.LPVOID * 3),
        ("geometry", wintypes.DWORD * 7),
        ("flags", wintypes.DWORD),
        ("window", wintypes.WORD * 2),
        ("reserved", wintypes.LPVOID),
        ("streams", wintypes.HANDLE * 3),
        ("attributes", wintypes.LPVOID),
    )


class _Started(ctypes.Structure):
    """PROCESS_INFORMATION."""

    _fields_ = (("process", wintypes.HANDLE), ("thread", wintypes.HANDLE), ("ids", wintypes.DWORD * 2))


def _block(env: Mapping[str, str]) -> ctypes.Array[ctypes.c_wchar]:
    """Windows wants the names in order. Only its own, such as `=C:`, have an equals sign."""
    if any(not name or "=" in name[1:] or "\0" in name + value for name, value in env.items()):
        raise ValueError("an environment variable has a NUL character, or a name that is empty or has an equals sign")
    return ctypes.create_unicode_buffer("".join(f"{name}={env[name]}\0" for name in sorted(env, key=str.upper)) + "\0")


@contextmanager
def _inheritable(descriptor: int) -> Iterator[int]:
    own = _winapi.GetCurrentProcess()
    copy = _winapi.DuplicateHandle(own, msvcrt.get_osfhandle(descriptor), own, 0, True, _winapi.DUPLICATE_SAME_ACCESS)
    try:
        yield copy
    finally:
        _winapi.CloseHandle(copy)


@contextmanager
def _attributes(lists: Mapping[int, Sequence[int]]) -> Iterator[int]:
    """The address of an attribute list. It points at its values, so they live as long as it does."""
    values = {name: (wintypes.HANDLE * len(handles))(*handles) for name, handles in lists.items()}
    size = ctypes.c_size_t()
    with suppress(OSError):  # the call that gives the size always fails
        api.begin_attributes(None, len(values), 0, ctypes.byref(size))
    room = ctypes.create_string_buffer(size.value)
    api.begin_attributes(room, len(values), 0, ctypes.byref(size))
    try:
        for name, value in values.items():
            api.set_attribute(room, 0, name, value, ctypes.sizeof(value), None, None)
        yield ctypes.addressof(room)
    finally:
        api.end_attributes(room)


class Process:
    """`streams` are descriptors for its input, output and errors. It inherits nothing else."""

    def __init__(self, line: str, cwd: Path, env: Mapping[str, str], streams: Sequence[int], job: int) -> None:
        if "\0" in f"{line}{cwd}":
            raise ValueError("a command or its folder has a NUL character")
        startup, started = _Startup(ctypes.sizeof(_Startup)), _Started()
        startup.flags = _winapi.STARTF_USESTDHANDLES | _winapi.STARTF_USESHOWWINDOW
        flags = _winapi.CREATE_NEW_PROCESS_GROUP | _UNICODE_ENVIRONMENT | _HAS_ATTRIBUTES
        with ExitStack() as stack:
            startup.streams[:] = handles = [stack.enter_context(_inheritable(one)) for one in streams]
            startup.attributes = stack.enter_context(_attributes({_HANDLE_LIST: handles, _JOB_LIST: [job]}))
            words = ctypes.create_unicode_buffer(line)  # which Windows may write to
            api.create_process(
                None, words, None, None, True, flags, _block(env), str(cwd), *map(ctypes.byref, (startup, started))
            )
        self.handle: int = started.process
        # Not when it ends, since another thread may still be waiting for it.
        weakref.finalize(self, _winapi.CloseHandle, self.handle).atexit = False
        _winapi.CloseHandle(started.thread)

    def wait(self, seconds: float) -> int | None:
        """Its exit status, or None if it still runs."""
        if _winapi.WaitForSingleObject(self.handle, int(seconds * 1000)) == _winapi.WAIT_TIMEOUT:
            return None
        return _winapi.GetExitCodeProcess(self.handle)
