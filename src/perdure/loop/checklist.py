"""A Markdown checklist as items. A line's check, name and order each follow a label, as in check: `make test`."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perdure import system
from perdure.checks import base, parser
from perdure.errors import BadInput

# Not a link, as in [x](url). Editors that export Markdown escape the brackets.
_BOX = re.compile(r"\\?\[ {0,3}(?P<mark>[xX]|[^\w\]\\]|) {0,3}\\?\](?![(\[:])\s*(?=\S)")
_LIKE_A_BOX = re.compile(r"[\s>]*+(?:[-*+•–#]++|\d++[.)])?\s*+(?:\[[ xX]?\](?![(\[:])|[☐☑☒])\s*+\S")
_TICKS = frozenset("xX✓✔✅")
# Code that no label stands before is only part of the sentence, and is never run.
_PART = re.compile(
    r"(?<![\w`])[*_]{0,2}(?P<label>check|done|verify|pins?|name|after)[*_]{0,2}:[*_]{0,2}[ \t]*"
    r"(?P<codes>(?:(?:``[^\n]{1,4000}?``|`[^`]{1,4000}`)(?:[ \t]*(?:,|and\b)[ \t]*(?=`))?)+)"
    r"|``[^\n]{1,4000}?``|`[^`]{1,4000}`",
    re.IGNORECASE,
)
_BARE_CHECK = re.compile(r"(?im)(?:^|[(—–] ?|- )(?:check|verify):")
_A_TEST = re.compile(r"(?:^|[/_.-])(?:tests?|specs?)(?:$|[/_.-])")


@dataclass(kw_only=True)
class Entry:
    line: int
    mark: str | None  # what is in its box; None if the box begins no item of a list
    written: str
    samples: str = ""  # its blocks of code, in which no label is read
    parts: list[Entry] = field(default_factory=list)  # the entries nested in it

    @property
    def is_ticked(self) -> bool:
        return self.mark in _TICKS


def entries(text: str) -> list[Entry]:
    """In the order to work in, so each comes after its parts."""
    from markdown_it import MarkdownIt

    found: list[Entry] = []
    inside: list[Entry | None] = []  # for each list item that is open; None if it has no box
    tokens = MarkdownIt("commonmark").disable("inline").parse(text)
    for place, token in enumerate(tokens):
        around = next(filter(None, reversed(inside)), None)
        if token.type == "list_item_open":
            inside.append(None)
        elif token.type == "list_item_close" and (ended := inside.pop()):
            found.append(ended)
        elif token.type == "inline" and token.map:
            if place > 1 and tokens[place - 2].type == "list_item_open" and (box := _BOX.match(token.content)):
                inside[-1] = entry = Entry(
                    line=token.map[0] + 1, mark=box["mark"].strip(), written=token.content[box.end() :]
                )
                if around:
                    around.parts.append(entry)
            elif around:
                around.written += "\n" + token.content
        elif token.type in ("fence", "code_block") and around:
            around.samples += f"\n{token.markup or '```'}{token.info}\n{token.content}{token.markup or '```'}"
    # A line that was meant as an item must not be left out in silence.
    read = {entry.line for entry in found}
    for token in tokens:
        if token.map and (token.type == "fence" or token.content.lstrip().startswith("<!--")):
            read.update(range(token.map[0] + 1, token.map[1] + 1))
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)
    return [
        Entry(line=n, mark=None, written=line) for n, line in lines if n not in read and _LIKE_A_BOX.match(line)
    ] + found


def table_of(entry: Entry, workspace: Path) -> dict[str, Any]:
    """As an `[[item]]` would have it, and whether its pins were written out."""
    if entry.mark is None:
        raise BadInput("this box begins no item; start the line with - [ ] and indent it no more than its list")
    if entry.mark and not entry.is_ticked:
        raise BadInput(f"[{entry.mark}] may mean several things; write [ ] or [x], or take the box away")
    said: dict[str, list[str]] = {"check": [], "pin": [], "name": [], "after": []}

    def take(part: re.Match[str]) -> str:
        if not part["label"]:
            return part[0]
        label = part["label"].lower().removesuffix("s")
        said.get(label, said["check"]).extend(
            " ".join((two or one).split("\n")).strip() for two, one in re.findall(r"``(.+?)``|`([^`]+)`", part["codes"])
        )
        return "\0"

    text = _PART.sub(take, entry.written)
    if _BARE_CHECK.search(_PART.sub("", text)):
        raise BadInput("put its check in backticks, as in check: `pytest -q`")
    lines = (re.sub(r"\([\0\s;,]*\0[\s;,]*\)", "\0", line) for line in text.splitlines())
    lines = (
        " ".join(filter(None, (part.strip(" \t;,—–-") for part in line.split("\0")))) if "\0" in line else line
        for line in lines
    )
    table: dict[str, Any] = {
        "goal": "\n".join(line.strip() for line in lines if line.strip(" .")) + entry.samples,
        "after": said["after"],
        "has_own_pins": bool(said["pin"]) or any("pins=" in written for written in said["check"]),
    }
    done = [_check(written, said["pin"], workspace) for written in said["check"]]
    return table | {"done": done} | ({"name": said["name"][-1]} if said["name"] else {})


def _check(written: str, pins: list[str], workspace: Path) -> dict[str, Any]:
    """A check in perdure's own words if it starts with a kind, and otherwise a shell command."""
    first = written.partition(" ")[0]
    is_a_program = re.search(r" -|[|&;]", re.sub(r"\"[^\"]*\"|'[^']*'", "", written)) or (
        first == "git" and "=" not in written
    )
    table: dict[str, Any] = (
        dict(parser.as_table(written)) if first in base.KINDS and not is_a_program else {"command": written}
    )
    if "command" in table and "pins" not in table and (pins := pins or [*_tests_in(table["command"], workspace)]):
        table["pins"] = pins
    return table


def _tests_in(command: Any, workspace: Path) -> Iterator[str]:
    """The test files that a command names are what judges the item, so they are pinned unasked."""
    with suppress(ValueError):
        for word in shlex.split(command) if isinstance(command, str) else command:
            path = system.normal(str(word).partition("::")[0])
            if _A_TEST.search(path) and not system.leads_out(path) and os.path.isfile(workspace / path):
                yield path
