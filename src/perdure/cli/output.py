"""Writing to the terminal. Stored text is always shown as text: never as markup, never with its control characters."""

import codecs
import contextlib
import io
import json
import os
import sys
from functools import cache
from typing import TextIO

from rich.console import Console
from rich.text import Text

from perdure.system import values
from perdure.system.text import one_line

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
BADGE_WIDTH = 13
UNDER = " " * BADGE_WIDTH  # for a line that goes under the text after a badge


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_STAND_INS.get(char, "?") for char in error.object[error.start : error.end]), error.end


def tolerate_any_text() -> None:
    codecs.register_error("perdure.marks", _in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="perdure.marks")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
        _discard(sys.stdout)


@cache
def console() -> Console:
    return _Console(markup=False, highlight=False, emoji=False)


def _discard(stream: TextIO) -> None:
    """A reader that went away, as `head` does, must not stop the work or change its exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        _discard(stream)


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


def text(*pieces: Piece) -> Text:
    return Text.assemble(*(one_line(one) if isinstance(one, str) else (one_line(one[0]), one[1]) for one in pieces))


def line(*pieces: Piece) -> None:
    console().print(text(*pieces), soft_wrap=True)


def paragraph(lines: str) -> None:
    for one in lines.splitlines():
        line(one.expandtabs(4))


def cropped(*pieces: Piece, end: str = "") -> Text:
    """One line of the screen. What does not fit is cut before `end`, which is kept."""
    start, tail = text(*pieces), text((f"  {end}" if end else "", "dim"))
    start.truncate(max(20, console().width - tail.cell_len), overflow="ellipsis")
    return start + tail
