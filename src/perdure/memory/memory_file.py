"""One memory as a small TOML file, which people may edit and git may merge."""

from __future__ import annotations

import json
import os
import re
import stat
from pathlib import Path
from typing import Any

from perdure import system
from perdure.errors import BadInput, TooLarge
from perdure.system import limits, secrets
from perdure.system.text import NOT_TEXT, decode, one_line

Fields = dict[str, Any]
MOST_BYTES = 64 * limits.KIB
ENDING = ".toml"
_AS_JSON = "value_json"  # TOML has no null


def listed(folder: Path) -> list[os.DirEntry[str]]:
    """Without what editors and merge tools leave beside a file."""
    with os.scandir(folder) as entries:
        found = [one for one in entries if one.name.lower().endswith(ENDING) and one.name[0] not in ".#"]
    return sorted(found, key=lambda one: one.name)


def read(path: str | Path, *, follow_link: bool = False) -> Fields:
    """Raises BadInput with what is wrong, in words that can follow the file's name."""
    try:
        if not follow_link and os.path.islink(path):
            raise BadInput("it is a link")
        descriptor = system.open_to_read(path, follow_link=follow_link)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise BadInput("it is not a file")
            return parse(os.read(descriptor, MOST_BYTES + 1))
        finally:
            os.close(descriptor)
    except OSError as error:
        raise BadInput(f"it cannot be read ({error.strerror})") from None


def parse(data: bytes) -> Fields:
    import tomllib

    if len(data) > MOST_BYTES:
        raise TooLarge(f"it has more than {MOST_BYTES:,} bytes")
    if (text := decode(data)) is None:
        raise BadInput(f"it holds {NOT_TEXT}")
    # Inside a text of several lines, the markers would be valid TOML.
    if re.search(r"(?m)^(<{7}|>{7})( |$)", text):
        raise BadInput("it has a merge conflict")
    try:
        fields = tomllib.loads(text)
        if _AS_JSON in fields:
            fields["value"] = json.loads(fields.pop(_AS_JSON))
        secrets.refuse(fields, "it")
    except BadInput:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        raise BadInput(f"it is not valid TOML ({one_line(secrets.mask(str(error)), 120)})") from None
    if isinstance(fields.get("text"), str):
        fields["text"] = fields["text"].strip()
    return fields


def spelled(fields: Fields) -> bytes:
    """The same fields always give the same bytes, so sharing again changes nothing in git."""
    import tomlkit

    table = {}
    for name, value in fields.items():
        if value is None:
            continue
        try:
            is_kept = parse(tomlkit.dumps({name: value}).encode()) == {name: value}
        except (ValueError, TypeError):
            is_kept = False
        if is_kept or name not in ("value", "check"):
            table[name] = value
        else:  # a check is also read from its JSON
            table[_AS_JSON if name == "value" else name] = json.dumps(value, ensure_ascii=False)
    return tomlkit.dumps(table).encode()


def name_for(text: str, key: str | None) -> str:
    """A key keeps its file, so git shows a new value as an edit, and two people's values as a conflict."""
    from hashlib import sha256
    from unicodedata import normalize

    subject = key or " ".join(text.split())
    words = re.findall("[a-z0-9]+", normalize("NFKD", subject).encode("ascii", "ignore").decode().lower())
    tag = sha256(subject.encode()).hexdigest()[:8]
    return "-".join(filter(None, ["-".join(words[:6])[:48], tag])) + ENDING
