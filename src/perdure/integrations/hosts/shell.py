"""A reading of a shell command that is good enough to stop a slip. It is no sandbox: a script can do anything."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

_TOKEN = r"""(?s)\#[^\n]*|\d*>[>|&]?|&>>?|<+|[;&|()`\n]|(?:[^\s;&|()<>`'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""
_HERE_DOCUMENT = r"""(?ms)(?<!<)<<-?[ ]*['"]?(\w+)['"]?([^\n]*)\n.*?^\s*\1$"""
_QUOTING = r"""(?s)\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\""""
_LONGEST = 100_000
_WRAPPERS = {"sudo", "env", "time", "nohup", "nice", "timeout", "exec", "command", "xargs", "uvx", "{", "!"}
_WRAPPERS |= {"if", "then", "else", "elif", "do", "while", "until"}
_RUNNERS = ("uv", "poetry", "pdm", "pipx", "pipenv", "hatch", "pixi")
_CHANGE_ALL = ("rm", "rmdir", "unlink", "mv", "tee", "truncate", "shred", "touch")
_CHANGE_LAST = ("cp", "ln", "install", "rsync")


class Simple:
    """One program with its arguments, the variables set for it, where its output goes, and its folder."""

    def __init__(self, words: list[str], outputs: list[str], cwd: str) -> None:
        self.outputs, self.cwd, self.variables = outputs, cwd, []
        wrapped = False
        while words:
            first = os.path.basename(words[0])
            if "=" in words[0] and words[0].partition("=")[0].isidentifier():
                self.variables.append(words[0])
            elif (first in _RUNNERS and words[1:2] == ["run"]) or (first.startswith("python") and "-m" in words[1:3]):
                words, wrapped = words[1:], True
            elif first in _WRAPPERS or (wrapped and words[0][:1] in "-0123456789"):
                wrapped = True
            else:
                break
            words = words[1:]
        self.program, self.arguments = os.path.basename(words[0]) if words else "", words[1:]

    def path(self, word: str) -> str:
        return os.path.join(self.cwd, os.path.expanduser(word))

    def changed(self) -> list[str]:
        """The paths, or globs, that it plainly writes or removes."""
        program, arguments = self.program, self.arguments
        if program == "git" and arguments[:1] in (["rm"], ["mv"]):
            program, arguments = arguments[0], arguments[1:]
        names = [word for word in arguments if not word.startswith("-")]
        if program in (*_CHANGE_LAST, "mv") and len(names) > 1:
            *sources, last = names
            into = [os.path.join(last, os.path.basename(one)) for one in sources]
            names = (sources if program == "mv" else []) + (into if os.path.isdir(self.path(last)) else [last])
        elif program in ("sed", "perl") and any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in arguments):
            names = names[1:]
        elif program not in _CHANGE_ALL:
            names = []
        return [self.path(name) for name in (*self.outputs, *names) if name and "$" not in name]


def commands(line: str, cwd: str, depth: int = 0) -> Iterator[Simple]:
    line = line[:_LONGEST].replace("\\\n", "")
    if "<<" in line:
        line = re.sub(_HERE_DOCUMENT, r"\2", line, count=20)
    words: list[str] = []
    outputs: list[str] = []
    redirection = ""
    for token in [*re.findall(_TOKEN, line), ";"]:
        if token in ";&|()`\n":
            simple, words, outputs, redirection = Simple(words, outputs, cwd), [], [], ""
            yield simple
            if simple.program == "cd" and simple.arguments:
                cwd = simple.path(simple.arguments[-1])
            elif simple.program in ("sh", "bash", "zsh", "dash", "eval") and depth < 3:
                yield from commands(" ".join(word for word in simple.arguments if word[:1] != "-"), cwd, depth + 1)
        elif token.lstrip("0123456789&")[:1] in ("<", ">"):
            redirection = token
        elif redirection:
            outputs += [_unquoted(token)] if ">" in redirection and redirection[-1] != "&" else []
            redirection = ""
        elif token[0] != "#":
            words.append(_unquoted(token))


def _unquoted(word: str) -> str:
    if not any(mark in word for mark in "\\'\""):
        return word
    return re.sub(_QUOTING, lambda found: found[1] or found[2] or (found[3] or "").replace('\\"', '"'), word)
