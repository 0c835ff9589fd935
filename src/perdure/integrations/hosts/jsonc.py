"""Edits to JSON with comments that leave every other character of the text where it was."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

_GAP = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*", re.DOTALL)
_scalar = json.JSONDecoder().raw_decode
Keys = Sequence[str | int]


@dataclass
class _Node:
    value: Any
    start: int  # of its key, if it has one
    end: int
    key: str | int = 0
    comma: int | None = None  # where the comma after it is
    members: list[_Node] = field(default_factory=list)


class Document:
    """Raises ValueError for a text that is not JSON with comments and trailing commas."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indented = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self._step = indented[1] if indented else "  "
        if self._skip(0) == len(text):
            self.text += (self._newline if text.rpartition("\n")[2].strip() else "") + "{}" + self._newline
        if (end := self._skip(self._find([]).end)) != len(self.text):
            raise json.JSONDecodeError("Extra data", self.text, end)

    @property
    def value(self) -> Any:
        return self._find([]).value

    def _skip(self, at: int) -> int:
        gap = _GAP.match(self.text, at)
        return gap.end() if gap else at

    def _parse(self, start: int) -> _Node:
        text = self.text
        closer = {"{": "}", "[": "]"}.get(text[start : start + 1])
        if closer is None:
            value, end = _scalar(text, start)
            return _Node(value, start, end)
        members: list[_Node] = []
        at = self._skip(start + 1)
        while not text.startswith(closer, at):
            if members and members[-1].comma is None:
                raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, at)
            key, first = len(members), at
            if closer == "}":
                key, at = _scalar(text, at)
                if not isinstance(key, str) or not text.startswith(":", at := self._skip(at)):
                    raise json.JSONDecodeError("Expecting a name in double quotes, then ':'", text, first)
                at = self._skip(at + 1)
            members.append(member := self._parse(at))
            member.key, member.start, at = key, first, self._skip(member.end)
            if text.startswith(",", at):
                member.comma, at = at, self._skip(at + 1)
        value = {one.key: one.value for one in members} if closer == "}" else [one.value for one in members]
        return _Node(value, start, at + 1, members=members)

    def _find(self, keys: Keys) -> _Node:
        node = self._parse(self._skip(0))
        for key in keys:
            node = next(one for one in reversed(node.members) if one.key == key)  # of two alike, the last counts
        return node

    def _splice(self, start: int, end: int, new: str = "") -> None:
        self.text = self.text[:start] + new + self.text[end:]

    def _indent_at(self, at: int) -> str:
        line = self.text[self.text.rfind("\n", 0, at) + 1 : at]
        return line[: len(line) - len(line.lstrip())]

    def _before_blanks(self, at: int) -> int:
        return len(self.text[:at].rstrip())

    def add(self, keys: Keys, name: str | None, value: Any) -> None:
        """Add a last member to the object or, with no name, to the array at `keys`."""
        parent = self._find(keys)
        last, outer = parent.members[-1] if parent.members else None, self._indent_at(parent.start)
        member = "" if name is None else json.dumps(name) + ": "
        at = self._before_blanks(parent.end - 1)
        if last and "\n" not in self.text[parent.start : parent.end]:
            new = " " + member + json.dumps(value, ensure_ascii=False)
        else:
            lines = (member + json.dumps(value, indent=self._step, ensure_ascii=False)).split("\n")
            new = "".join(self._newline + outer + self._step + line for line in lines)
            new += "" if last or "\n" in self.text[at : parent.end] else self._newline + outer
        self._splice(at, at, new + ("," if last and last.comma else ""))
        if last and last.comma is None:
            self._splice(last.end, last.end, ",")

    def remove(self, keys: Keys) -> None:
        parent, node = self._find(keys[:-1]), self._find(keys)
        earlier = [one for one in parent.members if one.start < node.start]
        if node.comma is not None:
            self._splice(node.comma, node.comma + 1)
        start = self._before_blanks(node.start)
        # What follows on the member's line must not end up inside a comment that comes before it.
        follows = self.text[node.end :].partition("\n")[0].strip()
        in_comment = "//" in self.text[earlier[-1].end if earlier else parent.start : start].rpartition("\n")[2]
        self._splice(node.start if follows and in_comment else start, node.end)
        if earlier and node.comma is None and (comma := earlier[-1].comma):
            self._splice(comma, comma + 1)
        if not (parent := self._find(keys[:-1])).members:
            start = self._before_blanks(parent.end - 1)
            if re.fullmatch(r'(?:"(?:[^"\\]|\\.)*"\s*:\s*)?[{\[]', self.text[parent.start : start]):
                self._splice(start, parent.end - 1)
