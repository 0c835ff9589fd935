"""The text of a task or of its checklist, and where in it an error is."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from perdure.checks import reading
from perdure.errors import BadInput, TooLarge
from perdure.system import limits, values
from perdure.system.text import NOT_TEXT, decode

FILE_NAME = "task.toml"
_MENDS = (
    ("[“”‘’]", "write plain quotes in place of the curly ones"),
    ("\u00a0", "write a plain space in place of the no-break one"),
    (r"^\s*\[step\]", "write [[step]], with two brackets, before each step"),
    (r"^\s*\[item\]", "write [[item]], with two brackets, before each item"),
    (r"=\s*(True|False)\b", "write true and false in small letters"),
    (r'=\s*"[^"]*\\[^"\\ntu]', "write text that has a backslash in 'single quotes'"),
    (r"^\s*\w+:\s", "write `name = value`; a task is TOML, not YAML"),
    (r"=\s*[A-Za-z$./]", "put quotes round text"),
)


class _Written(float):
    """A number that remembers how it was written, so that the variable `tag = 1.10` is not 1.1."""

    def __init__(self, written: str) -> None:
        self.written = written


class Source:
    def __init__(self, given: str | os.PathLike[str]) -> None:
        self.shown = Path(given) / FILE_NAME if os.path.isdir(given) else Path(given)
        self.path = Path(os.path.realpath(self.shown.parent)) / self.shown.name
        self.text = self._read()
        self._lines = self.text.split("\n")

    def _read(self) -> str:
        try:
            with reading.regular_file(str(self.path)) as (descriptor, _):
                data = reading.read_up_to(descriptor, limits.TASK_BYTES + 1)
        except FileNotFoundError:
            raise BadInput(
                f"{self.shown}: no such file. A task is a TOML file, or a folder that holds {FILE_NAME}"
            ) from None
        except (OSError, reading.Unreadable) as error:
            raise BadInput(f"{self.shown}: cannot be read: {getattr(error, 'strerror', error)}") from None
        if len(data) > limits.TASK_BYTES:
            raise TooLarge(f"{self.shown}: {reading.too_large('the task', limits.TASK_BYTES)}")
        if (text := decode(data)) is None:
            raise BadInput(f"{self.shown}: this is {NOT_TEXT}")
        return text

    def parse(self) -> dict[str, Any]:
        if self.path.suffix.lower() == ".md":
            return {"backlog": self.path.name}
        # The parser's work grows with the square of a dotted key's length.
        if any(re.match(rf"[\s\[]*(?:[\w\"' -]+\.){{{limits.NESTING}}}", line) for line in self._lines):
            raise self._too_deep()
        try:
            table: dict[str, Any] = values.plain(
                tomllib.loads("\n".join(self._lines), parse_float=_Written), "the task"
            )
        except (RecursionError, TooLarge):
            raise self._too_deep() from None
        except ValueError as error:
            number = re.search(r"at line (\d+)", str(error))
            line = self._lines[int(number[1]) - 1] if number else ""
            mend = next((f"; {mend}" for pattern, mend in _MENDS if re.search(pattern, line[:1000])), "")
            raise BadInput(f"{self.shown}{f':{number[1]}' if number else ''}: not valid TOML: {error}{mend}") from None
        return table

    def _too_deep(self) -> TooLarge:
        return TooLarge(f"{self.shown}: the task is nested more than {limits.NESTING} deep, the limit")

    @contextmanager
    def place(
        self, name: str, key: str | None = None, *, step: int | None = None, of: str = "step", line: int | None = None
    ) -> Iterator[None]:
        """Say where any bad input inside the block is: by `name`, and by the line of `key` within `step`.

        With `of="item"`, `step` counts items.
        """
        try:
            yield
        except BadInput as error:
            if str(error).startswith(f"{self.shown}:"):
                raise
            line = line or self._line_of([key, *re.findall(r"`([\w-]+)`", str(error))[:1]], step, of)
            where = f"{self.shown}:{line}" if line else self.shown
            raise type(error)(f"{where}: {name}: {error}" if name else f"{where}: {error}") from None

    def _line_of(self, keys: list[str | None], step: int | None, of: str) -> int | None:
        """tomllib keeps no positions, so this looks for each key in turn, from the step's own header."""
        headers = [place for place, line in enumerate(self._lines) if re.match(rf"\s*\[\[\s*{of}\s*\]\]", line)]
        found = headers[step - 1] if step and step <= len(headers) else None
        end = headers[step] if step and step < len(headers) else len(self._lines)
        for key in filter(None, keys):
            pattern = re.compile(rf"^[^#]*?(?<![\w-]){re.escape(key)}\s*[=\]]")
            found = next((place for place in range(found or 0, end) if pattern.match(self._lines[place])), found)
        return None if found is None else found + 1
