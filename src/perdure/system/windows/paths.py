"""Paths on Windows, where one file has many names, and some names mean no file or depend on the moment."""

import errno
import os
import re
import sys

assert sys.platform == "win32"

AnyPath = str | os.PathLike[str]
_DEVICE = r"(?i)(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\..*)?"
_VERBATIM = "\\\\?\\"
_LONGEST = 247  # that every call takes without the verbatim prefix


def slashed(path: AnyPath) -> str:
    return os.fspath(path).replace("\\", "/")


def normal(path: AnyPath) -> str:
    return slashed(os.path.normpath(path))


def relative(path: AnyPath, start: AnyPath = ".") -> str:
    try:
        return slashed(os.path.relpath(path, start))
    except ValueError:
        return slashed(os.path.abspath(path))


def is_absolute(path: AnyPath) -> bool:
    """Whether joining it to a folder leaves that folder, as `/x` and `D:x` do too."""
    return (text := slashed(path)).startswith("/") or text[1:2] == ":"


def _unprefixed(path: AnyPath) -> str:
    return re.sub(r"^//[?.]/(?=[A-Za-z]:)", "", re.sub(r"(?i)^//[?.]/UNC/", "//", slashed(path)))


def real(path: AnyPath) -> str:
    """Without a stream's name, or the dots and spaces that Windows drops from the end of a name."""
    drive, rest = os.path.splitdrive(_unprefixed(path))
    names = (name if name in (".", "..") else name.partition(":")[0].rstrip(". ") for name in rest.split("/"))
    return os.path.realpath(drive + "/".join(names))


def why_not_a_name(name: str) -> str | None:
    if re.search(r'[\\:*?"<>|\x00-\x1f]', name):
        return f"Windows allows no file to be named {name!r}"
    if name.endswith((".", " ")) and name not in (".", ".."):
        return f"Windows drops the last character of {name!r}"
    return f"{name} names a device on Windows" if re.fullmatch(_DEVICE, name) else None


def verbatim(path: AnyPath) -> str:
    """Windows says of a long path that nothing is there, unless it is written so."""
    if (text := os.fspath(path)).startswith(_VERBATIM) and not re.search(r"/|\\\.\.?(\\|$)", text):
        return text
    return whole if len(whole := os.path.abspath(text)) <= _LONGEST else for_listing(whole)


def for_listing(folder: AnyPath) -> str:
    """Joined to this, a name means the file that was listed, even `nul`, `x.` or one that makes a long path."""
    if (whole := os.path.abspath(folder)).startswith(_VERBATIM):
        return whole
    return _VERBATIM + ("UNC" + whole[1:] if whole.startswith("\\\\") else whole)


def locate(folder: AnyPath, path: str) -> str:
    drive, rest = os.path.splitdrive(path := _unprefixed(path))
    if drive[1:] == ":" and not rest.startswith("/"):
        raise OSError(errno.EINVAL, f"it starts from whatever folder is current on {drive}; write {drive}/{rest}")
    if not drive and rest.startswith("/"):
        raise OSError(errno.EINVAL, "it names no drive, so on Windows it could be any of several files")
    if why := next(filter(None, map(why_not_a_name, rest.split("/"))), None):
        raise OSError(errno.EINVAL, why)
    if drive and not os.path.isdir(drive + "/"):  # a share that is down is "not found" too
        raise OSError(errno.EIO, f"{drive} cannot be reached")
    return verbatim(os.path.join(folder, path))


def from_shell(path: str) -> str:
    """Git's bash writes `C:/x` as `/c/x`, and an editor's URL has `/c:/x`."""
    return re.sub(r"^/([A-Za-z]):?(?:/|$)", lambda found: f"{found[1].upper()}:/", path)


def program_name(path: str) -> str:
    return re.sub(r"\.(exe|cmd|bat)$", "", os.path.basename(path).lower())


def find_program(name: str, folder: AnyPath, search: str) -> str | None:
    """As other systems look: a bare name only on the PATH. Windows would try the current folder first."""
    endings = (".exe", ".com", ".cmd", ".bat")
    names = [name] if name.lower().endswith(endings) else [name + ending for ending in endings]
    places = [folder] if os.path.dirname(name) else [one.strip('"') for one in search.split(";") if one]
    found = (os.path.normpath(os.path.join(folder, place, one)) for place in places for one in names)
    return next(filter(os.path.isfile, found), None)


def absolute_path() -> str:
    """The PATH, without the entries that depend on the current folder."""
    return ";".join(filter(os.path.isabs, os.get_exec_path()))


def find_shell() -> str | None:
    """Git for Windows has one, though it puts only `git` on the PATH."""
    search = absolute_path()
    if shell := find_program("sh.exe", "", search):
        return shell
    git = find_program("git.exe", "", search)
    beside = [os.path.normpath(f"{git}/{up}/bin/sh.exe") for up in ("../..", "../../..")] if git else []
    return next(filter(os.path.isfile, beside), None)
