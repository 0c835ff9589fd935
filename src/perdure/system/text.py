"""Text as people save it, and text made safe to show on one line or to quote to a model."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from perdure.errors import BadInput, TooLarge

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
# Joiners spell words in Persian and Hindi, and build emoji.
_INVISIBLE_BUT_HARMLESS = "\u200c\u200d\u00a0\u3000"
TEXT_CHARS = 400
_LIKE_A_LABEL = re.compile(
    r"[\[［](\W{0,3}(?:verified|stated|done|perdure|operator)\b[^\]］]{0,80})[\]］]?", re.IGNORECASE
)


def decode(data: bytes, declared: str | None = None) -> str | None:
    """The text in `data`, with `\\n` line ends and no byte-order mark, or None if it is binary."""
    if data.isascii() and b"\0" not in data and not declared:
        return unix_lines(data.decode())
    marked = marked_encoding(data)
    for encoding in [marked] if marked else [declared, _unmarked_utf16(data), "utf-8", "cp1252"]:
        try:
            text = data.decode(encoding) if encoding else None
        except (UnicodeError, LookupError):
            continue
        if text is not None and "\0" not in text:
            return unix_lines(text)
    return None


def marked_encoding(data: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)


def _unmarked_utf16(data: bytes) -> str | None:
    """Mostly-Latin UTF-16 has a zero in every other byte."""
    even, odd = data[0:4096:2], data[1:4096:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high and high.count(0) > len(high) * 0.6 and not any(byte < 9 for byte in low[:16]):
            return encoding
    return None


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def comparable(text: str) -> str:
    """Text without what never counts in a comparison: line-end style, a byte-order mark, the final newline."""
    return unix_lines(text).removeprefix("\ufeff").removesuffix("\n")


def one_line(text: str, limit: int | None = None) -> str:
    """Text on one line with its control characters spelled out, so it cannot steer a terminal or forge a line."""
    if limit is not None and len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in _INVISIBLE_BUT_HARMLESS else _ESCAPES.get(char, ascii(char)[1:-1])
        for char in text
    )


def storable(text: str) -> str:
    """Text with lone surrogates, which undecodable file names and arguments leave behind, spelled out."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def required(value: object, name: str, limit: int) -> str:
    """`value`, if it is text that is not blank, not binary and at most `limit` characters long."""
    if not isinstance(value, str):
        raise BadInput(f"{name} must be text, not {type(value).__name__}")
    if len(value) > limit:
        raise TooLarge(f"{name} has {len(value):,} characters; the limit is {limit:,}")
    if not value.strip():
        raise BadInput(f"{name} is empty")
    if "\0" in value or storable(value) != value:
        raise BadInput(f"{name} holds binary data, not text")
    return value


def suggest(word: object, known: Iterable[str]) -> str:
    """The mend for a name that is not known: the nearest one, or else all of them."""
    from difflib import get_close_matches

    names = list(known)
    near = get_close_matches(str(word).lower()[:80], names, n=1, cutoff=0.65)
    return f"did you mean `{near[0]}`?" if near else f"use one of {', '.join(names)}"


def choice(value: object, name: str, known: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise BadInput(f"`{name}` cannot be {value!r:.80}; {suggest(value, known)}")
    return value


def choices(given: object, name: str, known: Iterable[str]) -> list[str] | None:
    """One of the `known` names or several, as a list. None stays None."""
    if given is None:
        return None
    return [choice(one, name, known) for one in (given if isinstance(given, list | tuple | set) else [given])]


@contextmanager
def os_faults(lead: str, *others: type[Exception], raising: type[Exception] = BadInput) -> Iterator[None]:
    """Turns an OSError in the block, or one of `others`, into one line: `lead`, and the system's reason."""
    caught: tuple[type[Exception], ...] = (OSError, *others)
    try:
        yield
    except caught as error:
        raise raising(f"{lead}: {getattr(error, 'strerror', None) or error}") from None


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def defused(text: str, limit: int) -> str:
    """Stored text must not pass for a label that perdure wrote."""
    cut = text if len(text) <= limit else text[: limit - 1] + "…"
    while (disarmed := _LIKE_A_LABEL.sub(r"(\1)", cut)) != cut:
        cut = disarmed
    return cut


def quoted(text: str, limit: int = TEXT_CHARS) -> str:
    return '"' + one_line(defused(text, limit).replace("\\", "\\\\").replace('"', '\\"')) + '"'
