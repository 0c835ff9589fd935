"""Commands in bubblewrap: they see the system's programs and the paths that they are given, and nothing else."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from perdure import system
from perdure.structs import Record
from perdure.system.children import CommandLine

# Not the whole root, read-only: a unix socket there would still accept connections, and a home folder holds keys.
_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/nix/store",
    "/run/systemd/resolve/resolv.conf",
)
_BESIDE_PROGRAMS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_BESIDE_SHIMS = ("version", "versions", "installs", "plugins", "pyenv.d", "rbenv.d")
_KEPT_VARIABLES = ("PATH", "LANG", "LANGUAGE", "TZ", "TERM", "VIRTUAL_ENV", "PYENV_ROOT", "PYENV_VERSION")
# Root keeps its capabilities unless they are dropped, and could then unmount what hides the store.
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_MOST_MOUNTS = 500  # each costs time at every launch
# The usual checkers keep caches in the project, and fail or warn where they cannot. pytest has no variable for its own.
_WHEN_READ_ONLY = {
    "PYTEST_ADDOPTS": "-W ignore::pytest.PytestCacheWarning",
    "COVERAGE_FILE": "/tmp/coverage",
    "HYPOTHESIS_STORAGE_DIRECTORY": "/tmp/hypothesis",
    "MYPY_CACHE_DIR": "/tmp/mypy",
    "RUFF_CACHE_DIR": "/tmp/ruff",
}


def why_unavailable() -> str | None:
    return system.why_not_here("the sandbox") or _probe(_program())


def _program() -> str | None:
    import shutil

    return shutil.which("bwrap")


@cache
def _probe(program: str | None) -> str | None:
    import subprocess

    if program is None:
        return "bubblewrap is not installed"
    try:
        trial = [program, *_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"]
        done = subprocess.run(trial, capture_output=True, timeout=20, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap cannot run here ({error})"
    return f"bubblewrap cannot run here ({done.stderr.decode(errors='replace').strip()})" if done.returncode else None


def _toolchains() -> Iterator[str]:
    """The folders on PATH, with what their programs need from beside them."""
    yield from (sys.prefix, sys.base_prefix)
    for entry in filter(os.path.isabs, os.environ.get("PATH", "").split(os.pathsep)):
        parent, name = os.path.split(os.path.normpath(entry))
        beside = {"bin": _BESIDE_PROGRAMS, "shims": _BESIDE_PROGRAMS + _BESIDE_SHIMS}.get(name, (name,))
        yield from (os.path.join(parent, one) for one in beside)


def _is_within(path: str, folders: Sequence[str]) -> bool:
    return any(path == folder or path.startswith(os.path.join(folder, "")) for folder in folders)


class Sandbox(Record):
    """All paths are real and absolute. `frozen` and `hidden` take parts out of what is writable or readable."""

    workspace: Path
    writable: Sequence[str] = ()
    readable: Sequence[str] = ()
    frozen: Sequence[str] = ()
    hidden: Sequence[str] = ()
    network: bool = False

    @property
    def is_read_only(self) -> bool:
        return not _is_within(str(self.workspace), self.writable)

    def launch(self, command: CommandLine, env: Mapping[str, str | None]) -> tuple[list[str], dict[str, str | None]]:
        """The command inside the sandbox, and an environment that has little but `env`."""
        # Through a shell even for a list, so that a missing program exits with 127 as it would outside.
        inner = ["/bin/sh", "-c", command] if isinstance(command, str) else ["/bin/sh", "-c", '"$@"', "sh", *command]
        flags = [*_ISOLATION, *["--share-net"] * self.network, *self._mounts(), "--chdir", str(self.workspace)]
        dropped = dict.fromkeys(name for name in os.environ if name not in _KEPT_VARIABLES and name[:3] != "LC_")
        own = dict.fromkeys(("PERDURE_STORE", "PERDURE_AGENT", "PERDURE_SCOPE"))
        home = {"HOME": os.path.expanduser("~"), "TMPDIR": "/tmp"} | (_WHEN_READ_ONLY if self.is_read_only else {})
        return [_program() or "bwrap", *flags, "--", *inner], {**dropped, **home, **env, **own}

    def _mounts(self) -> list[str]:
        home = os.path.expanduser("~")
        flags = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", *["--tmpfs", home] * (home != "/")]
        shown: list[str] = []
        for path in (*_SYSTEM, *sorted(set(_toolchains()))):
            too_wide = _is_within(home, [path]) or path == "/tmp"
            if os.path.exists(path) and not too_wide and not _is_within(path, [*shown, str(self.workspace)]):
                shown.append(path)
        binds = dict.fromkeys([*shown, *self.readable], "--ro-bind") | dict.fromkeys(self.writable, "--bind")
        frozen = [path for path in _thinned(self.frozen) if _is_within(path, self.writable)]
        hidden = [path for path in self.hidden if os.path.exists(path) and _is_within(path, [*binds])]
        for path in (*frozen, *hidden):
            # A mount point cannot be renamed, so nobody swaps a protected path by moving a folder above it.
            above = (str(folder) for folder in Path(path).parents if _is_within(str(folder), self.writable))
            binds |= {folder: "--bind" for folder in above if folder not in binds}
        binds = {path: how for path, how in binds.items() if not _is_within(path, frozen)}
        for path, how in sorted((binds | dict.fromkeys(frozen, "--ro-bind")).items()):
            flags += [f"{how}-try", path, path]
        for path in sorted(hidden):
            if not _is_within(os.path.dirname(path), hidden):
                is_folder = os.path.isdir(path)
                flags += ["--tmpfs", path, "--remount-ro", path] if is_folder else ["--ro-bind", "/dev/null", path]
        return flags


def _thinned(paths: Sequence[str]) -> list[str]:
    """Too many paths to mount are replaced by their folders."""
    kept = set(paths)
    while len(kept) > _MOST_MOUNTS:
        deepest = max(path.count("/") for path in kept)
        kept = {os.path.dirname(path) if path.count("/") == deepest else path for path in kept}
    return sorted(kept)
