"""The secret screen: a heuristic that finds credentials in text and in JSON, to refuse them or to mask them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from perdure.errors import SecretRefused
from perdure.system.screen import MASK as MASK
from perdure.system.screen import Span, formats, own_patterns

# Most text has none of these, and then the modules that read labels are neither loaded nor run.
_LABELS = ("key", "secret", "token", "pass", "pw", "credential", "auth", "bearer", "sig=")
_PROGRAMS = ("curl", "mysql", "mariadb", "sshpass", "docker login", "mongo", "redis-cli", "IDENTIFIED")
_DEEPEST = 8  # levels of JSON inside JSON strings; below that it is read as plain text
_JSON_SCALAR = r'("[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*+)(\s*+:)?|[{}]'
_FILE_NAMES = """.env .envrc id_rsa id_dsa id_ecdsa id_ed25519 .netrc .pgpass .npmrc .pypirc .git-credentials
    credentials credentials.json .ssh .aws .gnupg .kube"""
_FILE_ENDINGS = (".env", ".pem", ".key", ".p12", ".pfx", ".jks", ".keystore")
_SECRET_FILES = frozenset(_FILE_NAMES.split())
_TEMPLATES = (".example", ".sample", ".template", ".dist")


def is_secret_file(name: str) -> bool:
    """Whether a file of this name usually holds credentials."""
    folded = name.lower()
    usual = folded in _SECRET_FILES or folded.startswith(".env.") or folded.endswith(_FILE_ENDINGS)
    return usual and not name.endswith(_TEMPLATES)


def _has_any(text: str, words: Sequence[str]) -> bool:
    return any(map(text.__contains__, words))


def _find(text: str) -> Iterator[Span]:
    data = text.encode("ascii", "replace")  # a byte for each character, so that places carry over
    if words := formats.long_words(data):
        yield from formats.find(text, words)
    folded = data.lower().decode()
    has_label, has_program, has_address = (
        _has_any(folded, _LABELS),
        _has_any(text, _PROGRAMS),
        "@" in text and "://" in text,
    )
    if has_label or has_program or has_address:
        from perdure.system.screen import labels

        if has_label:
            yield from labels.after_labels(text, folded)
        if has_label and "|" in text:
            yield from labels.in_columns(text)
        if has_program:
            yield from labels.in_commands(text)
        if has_address:
            yield from labels.in_addresses(text)


def _mask_plain(text: str) -> str:
    spans = list(_find(text)) if len(text) >= 8 else []
    if own_patterns.by_store:
        spans += own_patterns.added(text)
        spans = [(start, end) for start, end in spans if not own_patterns.allows(text[start:end])]
    if not spans:
        return text
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _is_json(text: str) -> bool:
    if text.lstrip()[:1] not in ("{", "[", '"') or text.rstrip()[-1] not in '}]"':
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _mask_json(text: str, known: Sequence[str], depth: int) -> str:
    """Only the strings that change are written again, so the layout and the other values stay to the byte."""
    name, paired = "", ""

    def masked(found: re.Match[str]) -> str:
        nonlocal name, paired
        if found[1] is None:
            name = paired = ""
            return found[0]
        value = json.loads(found[1]) if found[1][0] == '"' else found[1]
        if found[2]:
            name, new = paired if paired and value.lower() == "value" else value, _mask(value, known, depth)
        else:
            new = MASK if name and is_named_credential(name, value) else _mask(value, known, depth)
            name, paired = "", value if name.lower() == "name" else paired
        return found[0] if new == value else json.dumps(new, ensure_ascii=found[1].isascii()) + (found[2] or "")

    return re.sub(_JSON_SCALAR, masked, text)


def _mask(text: str, known: Sequence[str], depth: int) -> str:
    if depth < _DEEPEST and _is_json(text):
        return _mask_json(text, known, depth + 1)
    for secret in known:
        if len(secret) >= 4:
            text = text.replace(secret, MASK)
    masked = _mask_plain(text)
    # A mask can uncover what stood against it, and what was masked must not then be refused.
    return text if masked == text else _mask_plain(masked)


def mask(text: str, known: Sequence[str] = ()) -> str:
    """`text` with each credential, and each of the `known` values, replaced by a mark. JSON stays valid JSON."""
    # A known value that is JSON itself, like a service account's key, is not inside any one string.
    for secret in known:
        if len(secret) >= 4 and '"' in secret:
            text = text.replace(secret, MASK)
    return _mask(text, known, 0)


def may_stand_for(stored: str, text: str) -> bool:
    """Whether `stored` is `text` as some screen masked it: an earlier release's, or one with other patterns."""
    first, *rest = stored.split(MASK)
    if not rest or not text.startswith(first):
        return stored == text
    at = len(first)
    for number, part in enumerate(rest, 1):
        is_last = number == len(rest)
        end = len(text) - len(part) if is_last else text.find(part, at + 1)
        one_value = r"[^\n\"']+" if text[:at].endswith(("'", '"')) else r"[^\s&]+"
        if end <= at or not text.startswith(part, end) or not re.fullmatch(one_value, text[at:end]):
            return False
        at = end + len(part)
    return True


def without_known(value: Any, known: Sequence[str]) -> Any:
    """A JSON value with only the `known` values masked. One that is still to be compared must keep the others."""
    if isinstance(value, dict):
        return {without_known(key, known): without_known(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [without_known(item, known) for item in value]
    for secret in known if isinstance(value, str) else ():
        if len(secret) >= 4:
            value = value.replace(secret, MASK).replace(json.dumps(secret)[1:-1], MASK)
    return value


def is_named_credential(name: str, value: str) -> bool:
    if not _has_any(name.lower(), _LABELS):
        return False
    from perdure.system.screen import labels

    return labels.is_named(name, value) and not own_patterns.allows(value)


def mask_value(value: Any, known: Sequence[str] = (), *, name: str | None = None) -> Any:
    """A JSON value with its credentials masked. The `name` that a value goes by counts as its label."""
    if isinstance(value, str):
        return MASK if name and is_named_credential(name, value) else mask(value, known)
    if isinstance(value, dict):
        masked: dict[str, Any] = {}
        paired = value.get("name", value.get("Name"))  # as in {"name": "DB_PASSWORD", "value": ...}
        for key, item in value.items():
            label = paired if key in ("value", "Value") and isinstance(paired, str) else key
            shown = mask(key, known)
            if shown != key and (shown in masked or shown in value):
                shown = f"{shown} {len(masked) + 1}"  # or one entry would replace another
            masked[shown] = mask_value(item, known, name=label)
        return masked
    if isinstance(value, list):
        return [mask_value(item, known) for item in value]
    return value


def refuse(value: Any, what: str, *, name: str | None = None, mend: str = "store where it is kept instead") -> None:
    if mask_value(value, name=name) != value:
        raise SecretRefused(f"{what} looks like it holds a credential, and perdure stores none; {mend}")


class StreamMask:
    """Masks output that arrives in pieces. It holds back an unfinished line, which may be half a credential."""

    _LONGEST_LINE = 64 * 1024

    def __init__(self, known: Sequence[str] = ()) -> None:
        self._known = [line for secret in known for line in secret.splitlines()]
        self._held = ""

    def feed(self, text: str) -> str:
        text = self._held + text
        cut = max(text.rfind("\n"), text.rfind("\r")) + 1
        begin = text.rfind("-----BEGIN ", 0, cut)
        if begin >= 0 and "-----END " not in text[begin:cut]:
            cut = text.rfind("\n", 0, begin) + 1
        if len(text) - cut > self._LONGEST_LINE:
            cut = text.rfind(" ", -4096, -1024) + 1 or len(text)
        self._held = text[cut:]
        return mask(text[:cut], self._known)

    def finish(self) -> str:
        text, self._held = self._held, ""
        return mask(text, self._known)
