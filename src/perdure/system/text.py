"""Text as people save it, and text made safe to show on one line or to quote to a model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from perdure.errors import BadInput, TooLarge

ENCODINGS = "UTF-8, UTF-16, UTF-32 or Windows-1252"
NOT_TEXT = f"binary data, or text that is not {ENCODINGS}"
_READ = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]  # the last has no mark
# Almost any bytes are valid Windows-1252, so the library weighs it against these, which are refused if they fit better.
_RIVALS = ["cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "cp874", "koi8-r", "cp932", "cp949", "gb18030"]
_CLOSE_ENOUGH = 0.5  # of the best fit's confidence
_OTHERS = """utf_8 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 cp850 cp866 iso8859_2 koi8_r mac_roman
    iso8859_15 shift_jis gbk big5 euc_kr"""
MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")  # these outrank a declared encoding
# How the end of a line of single bytes reads in UTF-16: another shell's `>>` on a file that PowerShell's `>` made.
_APPENDED_BYTES = re.compile("\u0a0d|[\u2020-\u7e7e]{2}[\u0a20-\u0a7e]")
_WIDE_ASCII = re.compile(rb"[ \n]\0|\0[ \n]|\0[!-~]\0")
_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
# Joiners spell words in Persian and Hindi, and build emoji.
_INVISIBLE_BUT_HARMLESS = "\u200c\u200d\u00a0\u3000"
TEXT_CHARS = 400
_LIKE_A_LABEL = re.compile(
    r"[\[［](\W{0,3}(?:verified|stated|done|perdure|operator)\b[^\]］]{0,80})[\]］]?", re.IGNORECASE
)


def encoding_of(data: bytes) -> str | None:
    """Which of `ENCODINGS` the bytes are in, or None. Decoding with it may leave a byte-order mark at the start."""
    if b"\0" not in data:
        with suppress(UnicodeError):  # there is nothing to detect, and a hook cannot wait for the library to load
            data.decode()
            return "utf-8"
    elif not (data.startswith(MARKS) or _WIDE_ASCII.search(data)):
        return None  # a short key or a compressed file often passes for Chinese in UTF-16
    from chardet import detect_all

    offered = _READ[:-1] if data.startswith(MARKS) else _READ + _RIVALS
    fits = detect_all(
        data, True, include_encodings=offered, max_bytes=len(data), compat_names=False, no_match_encoding=None
    )
    close = [fit["encoding"] for fit in fits if fit["confidence"] >= _CLOSE_ENOUGH * fits[0]["confidence"]]
    if "cp1250" in close and data.decode("cp1250", "replace") == data.decode("cp1252", "replace"):
        return "cp1252"  # they share most of their letters
    return next((name for name in close if name in _READ), None)


def decode(data: bytes, declared: str | None = None) -> str | None:
    """The text in `data`, with `\\n` line ends and no byte-order mark. None if it is binary, or in another encoding."""
    text = None
    if declared and not data.startswith(MARKS):
        with suppress(UnicodeError, LookupError):  # a server may name the wrong one
            text = data.decode(declared)
    if text is None and (encoding := encoding_of(data)):
        with suppress(UnicodeError):  # a mark may stand before damaged text
            text = data.decode(encoding)
        if text and encoding.startswith("utf-16") and _APPENDED_BYTES.search(text):
            return None
    return None if text is None or "\0" in text else unix_lines(text.removeprefix("\ufeff"))


def legible(data: bytes, declared: str | None = None) -> str | None:
    """For output and source, whose ASCII matters in any encoding: other bytes show as �. None if it is binary."""
    text = decode(data, declared)
    return unix_lines(data.decode(errors="replace")) if text is None and b"\0" not in data else text


def garbled_word(wanted: str, text: str) -> str | None:
    """A word of `wanted` that is in `text` only as Windows-1252 shows it when it was saved in another encoding."""
    for word in dict.fromkeys(re.findall(r"(?:\w|[^\0-\x7f])+", re.sub(r"\\+[a-zA-Z]", " ", wanted))):
        for encoding in () if word.isascii() or word in text else _OTHERS.split():
            with suppress(UnicodeError):
                if word.encode(encoding).decode("cp1252") in text:
                    return str(word)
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


def without_addresses(text: str) -> str:
    """An object's text as it would be in any process."""
    return re.sub(r" at 0x[0-9a-f]+", "", text)


def error_text(error: BaseException) -> str:
    """Its class and its words."""
    with suppress(Exception):  # its own `__str__` may raise
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    return type(error).__name__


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
