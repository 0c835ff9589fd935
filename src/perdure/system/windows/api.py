"""The calls of Windows that Python does not wrap."""

import ctypes
import sys
from ctypes import wintypes
from typing import Any

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_INVALID = wintypes.HANDLE(-1).value
_TYPES = {"h": wintypes.HANDLE, "d": wintypes.DWORD, "p": wintypes.LPVOID, "s": wintypes.LPCWSTR}


def _bind(name: str, arguments: str, result: Any = wintypes.BOOL) -> Any:
    """`arguments` has a letter for each: a handle, a number, a pointer or a string. A failure raises OSError."""

    def checked(value: Any, *_: object) -> Any:
        if not value or value == _INVALID:
            raise ctypes.WinError(ctypes.get_last_error())
        return value

    function = _kernel[name]
    function.argtypes, function.restype, function.errcheck = [_TYPES[one] for one in arguments], result, checked
    return function


create_file = _bind("CreateFileW", "sddpddh", wintypes.HANDLE)
move_file = _bind("MoveFileExW", "ssd")
flush = _bind("FlushFileBuffers", "h")
file_information = _bind("GetFileInformationByHandleEx", "hdpd")
lock_file = _bind("LockFileEx", "hddddp")
unlock_file = _bind("UnlockFileEx", "hdddp")
create_job = _bind("CreateJobObjectW", "ps", wintypes.HANDLE)
open_job = _bind("OpenJobObjectW", "dds", wintypes.HANDLE)
set_job = _bind("SetInformationJobObject", "hdpd")
query_job = _bind("QueryInformationJobObject", "hdpdp")
end_job = _bind("TerminateJobObject", "hd")
begin_attributes = _bind("InitializeProcThreadAttributeList", "pddp")
set_attribute = _bind("UpdateProcThreadAttribute", "pdppppp")  # its key and size are as wide as a pointer
end_attributes = _kernel["DeleteProcThreadAttributeList"]  # which has no result
create_process = _bind("CreateProcessW", "spppddpspp")
console_mode = _bind("GetConsoleMode", "hp")
set_console_mode = _bind("SetConsoleMode", "hd")
set_standard_handle = _bind("SetStdHandle", "dh")
