"""The paths, symbols and scripts that a sentence may be naming. Only the files can say which of them are real."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import NamedTuple

_MOST = 20
_URL = re.compile(r"\w+://\S+|\S+@\S+\.\w+")
_QUOTED = re.compile(r"`([^`\n]+)`")
_PATH = re.compile(
    r"(?<![\w/~$*.@+-])(?:\./)?"
    r"((?:[\w@.+-]+/)*(?:[\w@.+-]*\.[A-Za-z]\w{0,9}|Makefile|Dockerfile)|(?:[\w@.+-]+/)+[\w@+-]*)(?![\w/*({<])"
)
_NAME = re.compile(r"(?<![\w$./-])([A-Za-z_$][\w$]*+(?:(?:\.|::|#)[A-Za-z_$][\w$]*+)*+)(?![/-])(\()?")
_LOOKS_LIKE_CODE = re.compile(r"_|[a-z\d][A-Z]|[A-Z]{2}[a-z]{2}|\w\w[.:#]+\w\w")
_RUN = re.compile(
    r"\b(?:(?:npm|pnpm|yarn|bun) run|npm(?= (?:test|start)\b)|(make|just)|(pnpm|yarn))"
    r"(?: -[\w-]+)* ([A-Za-z_][\w:.-]*\w)(?![\w=/])"
)
_PACKAGE = "package.json"
_SCRIPT_FILES = {"make": ("Makefile", "makefile", "GNUmakefile"), "just": ("justfile", "Justfile"), None: (_PACKAGE,)}


class Name(NamedTuple):
    dotted: str
    is_code: bool  # by its spelling; a plain word counts only in a file that the sentence names
    is_called: bool
    is_quoted: bool = False

    @property
    def last(self) -> str:
        return self.dotted.rpartition(".")[2]

    @property
    def is_plain(self) -> bool:
        return not (self.is_called or _LOOKS_LIKE_CODE.search(self.dotted) or "." in self.dotted)


class Script(NamedTuple):
    name: str
    files: tuple[str, ...]  # that may define it
    is_certain: bool  # "make sure" is no command, and `yarn install` and `npm start` need no script


class Mentions(NamedTuple):
    paths: list[str]
    names: list[Name]
    scripts: list[Script]


def of(text: str) -> Mentions:
    text = _URL.sub(" ", text[:4_000])
    quoted = _QUOTED.findall(text)
    paths = [*dict.fromkeys(found[1].rstrip("/") + "/" * found[1].endswith("/") for found in _PATH.finditer(text))]
    scripts = [
        Script(
            found[3],
            _SCRIPT_FILES[found[1]],
            not found[2] and found[0] != "npm start" and (not found[1] or any(found[0] in one for one in quoted)),
        )
        for found in _RUN.finditer(text)
    ]
    names: dict[str, Name] = {}
    for found in _NAME.finditer(
        re.sub(r"(\.(?!md|html)\w{1,4})(?:::?|#)([A-Za-z_](?:[\w:.]*\w)?)", r"\1 \2(", text)
    ):  # as in app.py::main
        word, is_called = found[1], bool(found[2])
        dotted = re.sub(r"^(?:self|this|cls)\.", "", re.sub(r"::|#", ".", word))
        is_code = is_called or word in quoted or bool(_LOOKS_LIKE_CODE.search(word))
        names[dotted] = max(
            Name(dotted, is_code, is_called, word in quoted), names.get(dotted, Name(dotted, False, False))
        )
    ranked = sorted(names.values(), key=lambda one: not one.is_code)
    return Mentions(paths[:_MOST], ranked[: 10 * _MOST], scripts[:_MOST])


def is_only_pointed_at(path: str, text: str) -> bool:
    """As the target of a link, or an argument of a command. Then the sentence says nothing of what is in the file."""
    arguments = (word.removeprefix("./") for quoted in _QUOTED.findall(text) for word in quoted.split()[1:])
    return f"]({path}" in text or path in arguments


def script_in(path: str, text: str, name: str) -> str | None:
    """What the script runs. Raises ValueError if the file does not parse."""
    if path.endswith(_PACKAGE):
        with suppress(AttributeError, RecursionError):
            script = json.loads(text).get("scripts", {}).get(name)
            return None if script is None else " ".join(str(script).split())
        return None
    rules = re.findall(
        rf"(?m)^(?:[^\s:=#]+ +)*@?{re.escape(name)}(?: [^:=\n]*)?:(?!=)(.*(?:\n(?:[ \t].*|#.*|$))*)", text
    )
    lines = (re.sub(r"(?:^|\s)#.*", "", line).split() for rule in rules for line in rule.splitlines())
    return "\n".join(" ".join(words) for words in lines if words) if rules else None
