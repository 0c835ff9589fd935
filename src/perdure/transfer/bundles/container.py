"""The bundle file: JSON Lines, with a header first and a hash of all that came before it last.

With a `key`, that hash is signed.
"""

from __future__ import annotations

import hmac
import json
import os
import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

from perdure import system
from perdure.checks import reading
from perdure.errors import BadInput, TooLarge
from perdure.system import crash, durable, limits
from perdure.system.text import os_faults, required

FORMAT = 2
Line = dict[str, Any]
OPENING = b'{"perdure_bundle":'


def valid_path(path: object) -> Path:
    return Path(required(os.fspath(path) if isinstance(path, os.PathLike) else path, "the path", 4096)).expanduser()


def require_writable(path: Path) -> None:
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise BadInput(f"cannot write {path}: its folder is missing or read-only")
    try:
        with reading.regular_file(str(path)) as (descriptor, _):
            if os.read(descriptor, len(OPENING)) in (b"", OPENING):
                return
    except FileNotFoundError:
        return
    except (OSError, reading.Unreadable):
        pass
    raise BadInput(f"{path} exists and is not a bundle, so it is not replaced; choose another name")


def _encoded(line: Line) -> bytes:
    return json.dumps(line, separators=(",", ":")).encode() + b"\n"


def _closing(digest: str, key: bytes | None) -> bytes:
    signature = {"hmac": hmac.new(key, digest.encode(), sha256).hexdigest()} if key else {}
    return _encoded({"sha256": digest, **signature})


def write(path: Path, header: Line, lines: Iterable[Line], key: bytes | None = None) -> str:
    """Returns the hash. The file is private, and appears whole or not at all."""
    require_writable(path)
    digest = sha256()
    with os_faults(f"cannot write {path}"), durable.replacing(path, private=True) as file:
        for part in ([{"perdure_bundle": FORMAT, **header}], lines):
            for data in map(_encoded, part):
                digest.update(data)
                file.write(data)
                crash.point("export.record")
        file.write(_closing(digest.hexdigest(), key))
    return digest.hexdigest()


def _raw_lines(path: Path, key: bytes | None) -> Iterator[bytes]:
    """Each line but the last. Raises at the end unless that one vouches for them all."""
    with (
        os_faults(f"cannot read {path}", reading.Unreadable),
        reading.regular_file(str(path)) as (descriptor, status),
        open(descriptor, "rb", closefd=False) as file,
    ):
        if status.st_size > limits.BUNDLE_BYTES:
            raise TooLarge(reading.too_large(str(path), limits.BUNDLE_BYTES))
        if system.read_at(descriptor, len(OPENING), 0) != OPENING:
            raise BadInput(f"{path} is not a perdure bundle, or was saved in another encoding")
        digest, line = sha256(), b""
        while following := file.readline(limits.BUNDLE_LINE_BYTES + 1):
            if len(following) > limits.BUNDLE_LINE_BYTES:
                raise TooLarge(reading.too_large(f"a record in {path}", limits.BUNDLE_LINE_BYTES))
            if line:
                digest.update(line)
                yield line
            line = following
    if not line.startswith(b'{"sha256":"') or not line.endswith(b"\n"):
        raise BadInput(f"{path} is cut short: it lacks its closing hash")
    if re.sub(rb',"hmac":"\w{64}"', b"", line, count=1) != _closing(digest.hexdigest(), None):
        raise BadInput(f"{path} was altered: it does not match its hash")
    if key and not hmac.compare_digest(line, _closing(digest.hexdigest(), key)):
        raise BadInput(f"{path} was altered or forged: it does not match its signature")


def verified_header(path: Path, key: bytes | None = None) -> Line:
    """With the file's hash added, as `sha256`."""
    lines = _raw_lines(path, key)
    digest = sha256(first := next(lines, b""))
    for line in lines:
        digest.update(line)
    try:
        header: Line = json.loads(first) | {"sha256": digest.hexdigest()}
        if header["perdure_bundle"] > FORMAT:
            raise BadInput(
                f"{path} has format {header['perdure_bundle']}, and this perdure reads up to {FORMAT}; upgrade it"
            )
        if all(isinstance(header[name], str) for name in ("agent", "name", "workspace")):
            return header
    except BadInput:
        raise
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise BadInput(f"{path} has a malformed header")


def records(path: Path, key: bytes | None = None) -> Iterator[tuple[int, bytes]]:
    """Each record with its line number. The hash is checked again, since the file may have changed meanwhile."""
    return ((number, line) for number, line in enumerate(_raw_lines(path, key), 1) if number > 1)
