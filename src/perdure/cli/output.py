"""Writing to the terminal. Stored text is always shown as text: never as markup, never with its control characters."""

import codecs
import contextlib
import errno
import io
import json
import os
import sys
from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING, TextIO

from rich.cells import cell_len, set_cell_size

from perdure import system
from perdure.system import values
from perdure.system.text import one_line

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Piece = str | tuple[str, str]  # text, or text and its style

_LOOKS = {
    "green": ("✓", "verified done stated ok held"),
    "red": ("✗", "refuted not_met failed abandoned taken_back"),
    "yellow": (
        "?",
        "unknown unverified doubt unreadable interrupted notice external flagged claimed set_aside limited",
    ),
    "magenta": ("!", "blocked pending suspended"),
    "cyan": ("›", "running active"),
    "dim": ("·", ""),
}
# Where the locale lacks a mark. The usual stand-in, `?`, is the mark of what is unverified.
_STAND_INS = {"✓": "+", "✗": "x", "›": ">", "·": ".", "…": "~"}
_CODES = {"bold": 1, "dim": 2, "italic": 3, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}
BADGE_WIDTH = 13
UNDER = " " * BADGE_WIDTH  # for a line that goes under the text after a badge


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_STAND_INS.get(char, "?") for char in error.object[error.start : error.end]), error.end


def tolerate_any_text() -> None:
    codecs.register_error("perdure.marks", _in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            system.prepare_stream(stream)
            stream.reconfigure(errors="perdure.marks")


@cache
def console() -> "Console":
    """For tables and live displays. Lines do without it, since it takes a quarter of a short command's time to load."""
    from rich.console import Console

    class Tolerant(Console):
        def on_broken_pipe(self) -> None:
            self.quiet = True
            _discard(sys.stdout)

    return Tolerant(markup=False, highlight=False, emoji=False)


def _discard(stream: TextIO) -> None:
    """A reader that went away, as `head` does, must not stop the work or change its exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def write(stream: TextIO, text: str) -> bool:
    """False if it finds that the reader has gone."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        if not isinstance(error, BrokenPipeError) and not (system.WINDOWS and error.errno == errno.EINVAL):
            raise
        _discard(stream)
        return False
    return True


def note(text: str) -> None:
    with contextlib.suppress(OSError):
        write(sys.stderr, text + "\n")


def document(value: object) -> None:
    items = (
        [values.plain(item, "the output") for item in value]
        if isinstance(value, list)
        else values.plain(value, "the output")
    )
    write(sys.stdout, json.dumps(items, indent=2, ensure_ascii=(sys.stdout.encoding or "").lower() != "utf-8") + "\n")


def badge(status: str) -> tuple[str, str]:
    """A status by word, mark and colour, so that it reads without any one of them."""
    style = next((style for style, (_, statuses) in _LOOKS.items() if status in statuses.split()), "dim")
    return f"{_LOOKS[style][0]} {status.replace('_', ' ')} ".ljust(BADGE_WIDTH), style


class Line:
    def __init__(self, *pieces: Piece) -> None:
        self.pieces = [(one_line(one), "") if isinstance(one, str) else (one_line(one[0]), one[1]) for one in pieces]

    @property
    def cell_len(self) -> int:
        return sum(cell_len(words) for words, _ in self.pieces)

    def __rich__(self) -> "Text":
        from rich.text import Text

        return Text.assemble(*self.pieces)

    def show(self) -> bool:
        """False if it finds that the reader has gone."""
        if console.cache_info().currsize:  # it may have a live display to keep below the line
            console().print(self.__rich__(), soft_wrap=True)
            return not console().quiet
        usable = _usable_styles()
        styled = (
            f"\x1b[{_CODES[style]}m{words}\x1b[0m" if words and style in usable else words
            for words, style in self.pieces
        )
        return write(sys.stdout, "".join(styled) + "\n")


def _usable_styles() -> Collection[str]:
    is_terminal = os.environ.get("FORCE_COLOR") or sys.stdout.isatty()
    if not is_terminal or os.environ.get("TERM", "").lower() in ("dumb", "unknown"):
        return ()
    return ("bold", "dim", "italic") if os.environ.get("NO_COLOR") else _CODES


def _width() -> int:
    if (columns := os.environ.get("COLUMNS", "")).isdecimal():
        return int(columns)
    for descriptor in (0, 1, 2):
        with contextlib.suppress(OSError, ValueError):
            return os.get_terminal_size(descriptor).columns or 80
    return 80


def line(*pieces: Piece) -> None:
    Line(*pieces).show()


def paragraph(lines: str) -> None:
    for one in lines.splitlines():
        line(one.expandtabs(4))


def cropped(*pieces: Piece, end: str = "") -> Line:
    """One line of the screen. What does not fit is cut before `end`, which is kept."""
    start, tail = Line(*pieces), Line((f"  {end}" if end else "", "dim"))
    if start.cell_len <= (room := max(20, _width() - tail.cell_len)):
        return Line(*start.pieces, *tail.pieces)
    kept: list[Piece] = []
    for words, style in start.pieces:
        if cell_len(words) >= room:
            kept.append((set_cell_size(words, room - 1) + "…", style))
            break
        kept.append((words, style))
        room -= cell_len(words)
    return Line(*kept, *tail.pieces)
