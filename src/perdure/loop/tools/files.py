"""Files: each change expects the very bytes that it means to leave."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Annotated

from perdure import system
from perdure.authority.policy import Need
from perdure.checkpoints import scan
from perdure.checks import File, Link, reading
from perdure.errors import BadInput, NotAttempted
from perdure.loop.base import Proposal
from perdure.loop.tools.base import Call, Invocation, builtin
from perdure.system import durable, ids, limits, secrets
from perdure.system.text import NOT_TEXT, decode, os_faults, required

_LISTED = 200


def _full_path(call: Call, path: str) -> str:
    if "\0" in required(path, "`path`", 4096) or "{result" in path:
        raise BadInput("`path` is not the name of a file")
    return os.path.join(call.run.ctx.workspace, path)


def _bytes_of(full: str) -> bytes:
    with reading.regular_file(full) as (descriptor, status):
        if status.st_size > limits.READ_BYTES:
            raise reading.Unreadable(reading.too_large("it"))
        return reading.read_up_to(descriptor, limits.READ_BYTES)


@builtin
def read(call: Call, path: str, line: Annotated[int, "The first line to show."] = 1) -> Proposal:
    """Show a file, or list a folder."""
    full = _full_path(call, path)

    def look() -> str:
        with os_faults(path, reading.Unreadable):
            if os.path.isdir(full):
                names = sorted(entry.name + "/" * entry.is_dir() for entry in os.scandir(full))
                more = [f"[{len(names) - _LISTED:,} more]"] * (len(names) > _LISTED)
                return "\n".join(names[:_LISTED] + more) or "(an empty folder)"
            data = _bytes_of(full)
        if (text := decode(data)) is None:
            return f"({NOT_TEXT}: {len(data):,} bytes)"
        rest = "".join(text.splitlines(keepends=True)[max(line, 1) - 1 :])
        if len(rest) <= call.room - 80:
            return rest or "(empty)"
        shown = rest[: rest.rfind("\n", 0, call.room - 80) + 1 or call.room - 80]
        return f"{shown}[there is more: read again with line={max(line, 1) + max(1, shown.count(chr(10)))}]"

    return call.look("read", f"Read {path}", look, needs=[Need("read", path)])


def _is_only_copy(call: Call, full: str) -> bool:
    """A file from before the run that neither git nor a checkpoint could bring back."""
    root, real = os.path.realpath(call.run.ctx.workspace), os.path.realpath(full)
    try:
        is_older = os.stat(real).st_mtime < call.run.row.created_at
    except OSError:
        return False
    return is_older and real.startswith(root + os.sep) and scan.skips(root, system.relative(real, root))


def _put(call: Call, tool: str, path: str, data: bytes, arguments: dict[str, str]) -> Proposal:
    full = _full_path(call, path)

    def attempt() -> None:
        target = Path(system.real(full))
        with os_faults(path, raising=NotAttempted):
            durable.make_folders(target.parent)
            with durable.replacing(target, tag=ids.derived("", call.key)) as file:
                file.write(data)

    check = File(path, sha256=hashlib.sha256(data).hexdigest())
    intent, need = f"{tool.capitalize()} {path}", Need(tool, path, writes=True)
    return call.action(
        tool, intent, Invocation(tool, arguments, attempt), [check], needs=[need], risky=_is_only_copy(call, full)
    )


def _refuse_masks(text: str, call: Call, path: str) -> None:
    """A model that writes back what it was shown would destroy the credential that was masked in it."""
    with contextlib.suppress(OSError, reading.Unreadable):
        if secrets.MASK in text and secrets.MASK.encode() not in _bytes_of(_full_path(call, path)):
            raise BadInput(f"{secrets.MASK} stands for a credential that you were not shown; edit around it")


@builtin
def write(call: Call, path: str, content: str) -> Proposal:
    """Create or replace a file."""
    if secrets.MASK in content and _may_read(call, path):
        _refuse_masks(content, call, path)
    return _put(call, "write", path, content.encode(), {"path": path, "content": content})


def _may_read(call: Call, path: str) -> bool:
    _full_path(call, path)
    return call.run.policy.judge(Need("read", path), call.run.ctx.ground).verdict != "deny"


@builtin
def edit(call: Call, path: str, old: Annotated[str, "Text that is in the file exactly once."], new: str) -> Proposal:
    """Replace one piece of a file."""
    arguments = {"path": path, "old": old, "new": new}
    if not _may_read(call, path):  # left for the policy to refuse: even "not found" would tell of its contents
        return _put(call, "edit", path, b"", arguments)
    with os_faults(path, reading.Unreadable):
        data = _bytes_of(_full_path(call, path))
    _refuse_masks(new, call, path)
    before, after = old.encode(), new.encode()
    if b"\r\n" in data and b"\r" not in before + after:  # it was shown with plain line ends
        before, after = before.replace(b"\n", b"\r\n"), after.replace(b"\n", b"\r\n")
    if not before:
        raise BadInput("`old` is empty")
    if (times := data.count(before)) != 1:
        raise BadInput(f"`old` is in {path} {times} times; read it, and give text that is there once")
    return _put(call, "edit", path, data.replace(before, after), arguments)


@builtin
def delete(call: Call, path: str) -> Proposal:
    """Delete one file."""
    full = _full_path(call, path)

    def attempt() -> None:
        with os_faults(path, raising=NotAttempted):
            system.remove(full)
        durable.sync_folder(Path(full).parent)

    gone = [File(path, exists=False), Link(path, exists=False)]
    attempting = Invocation("delete", {"path": path}, attempt)
    needs = [Need("delete", path, writes=True)]
    return call.action("delete", f"Delete {path}", attempting, gone, needs=needs, risky=_is_only_copy(call, full))
