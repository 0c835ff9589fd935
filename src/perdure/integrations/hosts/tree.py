"""Which files changed during a session, by any means: an edit tool, a shell, a script or a commit."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from perdure import system
from perdure.authority.context import Context
from perdure.system import git

Baseline = dict[str, Any]
_SECONDS = 0.8  # for each call of git; a host allows the end of a session three
_DIRTY_KEPT = 100  # the baseline is read and written at every call of a tool
_MOST_ENTRIES = 20_000
_NOT_WORK = ("node_modules", "__pycache__", "target", "venv")


def baseline(ctx: Context) -> Baseline:
    """The commit, and the state of each file that differs from it, so that earlier changes are not the session's."""
    if (line := git.line_of(ctx.workspace)) is None:
        return {}
    found: Baseline = {"commit": line.commit, "branch": line.branch}
    dirty = _dirty(ctx.workspace, line)
    if dirty is not None and len(dirty) <= _DIRTY_KEPT and all(map(str.isprintable, dirty)):
        found["dirty"] = {path: _stamp(ctx.workspace / path) for path in dirty}
    return found


def changed(ctx: Context, before: Baseline, began: float) -> list[str] | None:
    """Paths from the workspace, or None if git cannot say. Without a full baseline, the files' times decide."""
    home = ctx.workspace
    if (line := git.line_of(home)) is None:
        paths = [path for path in _files(ctx) if _touched(home / path) >= began]
    elif (dirty := _dirty(home, line)) is None:
        return None
    else:
        paths = [*dirty, *_committed(home, before, line)]
        if (stamps := before.get("dirty")) is None:
            paths = [path for path in paths if _touched(home / path) >= began]
        else:
            paths = [path for path in (*paths, *stamps) if path not in stamps or stamps[path] != _stamp(home / path)]
    store = system.relative(ctx.store.folder, home) + "/"
    return sorted({path for path in paths if not path.startswith(store) and "__pycache__/" not in path})


def _dirty(home: Path, line: git.Line) -> list[str] | None:
    words = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
    if (printed := git.output(home, *words, "--", ".", seconds=_SECONDS)) is None:
        return None
    prefix = "" if home == line.root else f"{home.relative_to(line.root).as_posix()}/"
    return [os.fsdecode(entry[3:]).removeprefix(prefix) for entry in printed.split(b"\0") if entry]


def _committed(home: Path, before: Baseline, line: git.Line) -> list[str]:
    if line.commit is None or "commit" not in before or before["commit"] == line.commit:
        return []
    words = ["diff", "--relative", "--no-renames", before["commit"]] if before["commit"] else ["ls-tree", "-r"]
    printed = git.output(home, words[0], "--name-only", "-z", *words[1:], line.commit, "--", seconds=_SECONDS)
    return [os.fsdecode(path) for path in (printed or b"").split(b"\0") if path]


def _stamp(path: Path) -> str:
    try:
        status = path.lstat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def _touched(path: Path) -> float:
    """For a file that is gone, when its folder last changed."""
    for one in (path, *path.parents):
        try:
            return system.lstat(one).st_ctime
        except OSError:
            continue
    return 0


def _files(ctx: Context) -> list[str]:
    paths: list[str] = []
    seen = 0
    for folder, folders, names in os.walk(ctx.workspace):
        folders[:] = [name for name in folders if name[0] != "." and name not in _NOT_WORK]
        prefix = f"{system.relative(folder, ctx.workspace)}/".removeprefix("./")
        paths += [prefix + name for name in names[:_MOST_ENTRIES]]
        if (seen := seen + 1 + len(names)) > _MOST_ENTRIES:
            break
    return paths
