"""The daemon's socket: one JSON object a line, each way."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perdure import errors
from perdure.system import limits

LINE_BYTES = limits.MIB
Message = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """What a bound worker is told. It has no other way to learn its agent."""

    store: str
    agent: str
    beat: float  # seconds between heartbeats
    task: str | None = None  # None for upkeep
    scope: str | None = None
    resume: str | None = None  # the run that is open. If it has ended meanwhile, no other begins
    leave: str | None = None  # a run that failed, which is not to be resumed
    fresh: bool = False
    is_overdue: bool = False  # the next run has come due while this one waits for a person
    spaces: tuple[int, ...] = ()
    recheck: float = 0


@dataclass(frozen=True, kw_only=True)
class Ending:
    """`follows` is what the daemon does next: nothing (`done`, `failed`), `wait` for a person, `retry` or `resume`."""

    status: str
    follows: str
    reason: str | None = None
    run: str | None = None
    waits_on: tuple[str, float] | None = None  # an action, and when it last changed


def encode(**fields: Any) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def refusal(error: errors.Error) -> bytes:
    return encode(error={"code": error.code, "message": str(error)})


def accepted(reply: Message) -> Message:
    """The reply, unless it is a refusal: that is raised as the error that it was."""
    if (error := reply.get("error")) is None:
        return reply
    kinds = (one for one in vars(errors).values() if isinstance(one, type) and issubclass(one, errors.Error))
    raise next((kind for kind in kinds if kind.code == error["code"]), errors.Error)(error["message"])


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """A socket's address holds about 100 bytes, which many paths exceed. This one goes by way of its open folder."""
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def connect(path: Path, timeout: float | None) -> socket.socket:
    link = socket.socket(socket.AF_UNIX)
    try:
        link.settimeout(timeout)
        with short_address(path) as address:
            link.connect(address)
    except BaseException:
        link.close()
        raise
    return link
