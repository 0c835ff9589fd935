"""Text as people save it, and text made safe to show on one line or to quote to a model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from perdure.errors import BadInput, TooLarge

ENCODINGS = "UTF-8, UTF-16, UTF-32 or Windows-1252"
NOT_TEXT = f"binary data, or text that is not {ENCODINGS}"
SAMPLE_BYTES = 64 * 1024  # of a longer text, the library weighs this much, from all over it
_READ = ["utf_8", "utf_16", "utf_32", "cp1252"]
_UNMARKED = ["utf_16_le", "utf_16_be"]
# Never read. Almost any bytes are valid Windows-1252, so text in another alphabet needs a rival to lose to.
_RIVAL = "cp1251"
_MESS = 0.5  # the library's default refuses a short line of French
MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")  # these outrank an encoding that is declared
_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
# Joiners spell words in Persian and Hindi, and build emoji.
_INVISIBLE_BUT_HARMLESS = "\u200c\u200d\u00a0\u3000"
TEXT_CHARS = 400
_LIKE_A_LABEL = re.compile(
    r"[\[［](\W{0,3}(?:verified|stated|done|perdure|operator)\b[^\]］]{0,80})[\]］]?", re.IGNORECASE
)


def encoding_of(data: bytes) -> str | None:
    """Which of `ENCODINGS` the bytes are in, or None. Decoding with it may leave a byte-order mark at the start."""
    # Any even number of bytes is valid UTF-16, as Chinese. With no mark, it is read only where it is mostly Latin.
    offered = _READ + _UNMARKED * (data.count(0) * 3 > len(data))
    if offered == _READ:
        with suppress(UnicodeError):  # valid UTF-8 leaves nothing to guess, and a hook cannot wait for the import
            data.decode()
            return "utf_8"
    from charset_normalizer import from_bytes

    steps = min(len(data), SAMPLE_BYTES) // 512 + 1
    found = from_bytes(data, steps, threshold=_MESS, cp_isolation=[*offered, _RIVAL], preemptive_behaviour=False)
    best = (one for one in found if one.chaos == min(other.chaos for other in found))
    return next((name for one in best for name in one.could_be_from_charset if name in offered), None)


def decode(data: bytes, declared: str | None = None) -> str | None:
    """The text in `data`, with `\\n` line ends and no byte-order mark. None if it is binary, or in another encoding."""
    text = None
    if declared and not data.startswith(MARKS):
        with suppress(UnicodeError, LookupError):  # a server may name the wrong one
            text = data.decode(declared)
    if text is None and (encoding := encoding_of(data)):
        text = data.decode(encoding)
    return None if text is None or "\0" in text else unix_lines(text.removeprefix("\ufeff"))


def legible(data: bytes, declared: str | None = None) -> str | None:
    """For output and source, whose ASCII matters in any encoding: other bytes show as �. None if it is binary."""
    text = decode(data, declared)
    return unix_lines(data.decode(errors="replace")) if text is None and b"\0" not in data else text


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
