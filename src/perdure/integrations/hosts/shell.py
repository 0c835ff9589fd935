"""What a host's shell command would write, and whether it runs one of the operator's commands.

The reading is good enough to stop a slip. It is no sandbox: a script can do anything.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import pairwise

from perdure.integrations.hosts.dialect import Event
from perdure.system.text import one_line

_TOKEN = r"""(?s)\#[^\n]*|\d*>[>|&]?|&>>?|<+|[;&|()`\n]|(?:[^\s;&|()<>`'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""
_HERE_DOCUMENT = r"""(?ms)(?<!<)<<-?[ ]*['"]?(\w+)['"]?([^\n]*)\n.*?^\s*\1$"""
_QUOTING = r"""(?s)\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*)\""""
_LONGEST = 100_000
_WRAPPERS = {"sudo", "env", "time", "nohup", "nice", "timeout", "exec", "command", "xargs", "uvx", "{", "!"}
_WRAPPERS |= {"if", "then", "else", "elif", "do", "while", "until"}
_RUNNERS = ("uv", "poetry", "pdm", "pipx", "pipenv", "hatch", "pixi")
_CHANGE_ALL = ("rm", "rmdir", "unlink", "mv", "tee", "truncate", "shred", "touch")
_CHANGE_LAST = ("cp", "ln", "install", "rsync")

AS_AGENT = "PERDURE_ROLE=agent"
# A host's shell gives `perdure` the operator's authority. These commands do the same with either.
HARMLESS = (
    *("status", "actions", "log", "why", "recall", "memories", "get", "wake", "sleep", "inbox", "checkpoint", "diff"),
    *("goal list", "identity show", "state list", "state get", "agent show"),
)
# These are an agent's too, but would be recorded as the operator's own word or check.
AS_AGENT_ONLY = (
    *("remember", "made", "verify", "retract", "recheck", "do", "send", "checkpoints"),
    *("goal add", "goal check", "identity edit", "state set", "agent save"),
)
_TAKE_A_VALUE = ("--store", "--agent", "--scope")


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


def operators_command(event: Event) -> str | None:
    """Why the call is denied, if it runs a `perdure` command that is not on the agent's allow-list."""
    if "perdure" not in (event.command or ""):
        return None
    inherited = f"PERDURE_ROLE={os.environ.get('PERDURE_ROLE')}"  # the host gives its shell what it gives a hook
    for simple in commands(event.command or "", event.cwd):
        words = simple.arguments[: simple.arguments.index("--")] if "--" in simple.arguments else simple.arguments
        named = [word for flag, word in pairwise(["", *words]) if word[:1] != "-" and flag not in _TAKE_A_VALUE]
        roles = [variable for variable in simple.variables if variable.startswith("PERDURE_ROLE=")]
        if simple.program != "perdure" or not named or words[len(named) :] in (["--help"], ["-h"]):
            continue
        spellings = {named[0], " ".join(named[:2])}
        is_group = any(one.startswith(named[0] + " ") for one in (*HARMLESS, *AS_AGENT_ONLY))
        command = one_line(" ".join(named[: 1 + is_group]), 60)
        if spellings.intersection(AS_AGENT_ONLY):
            if (roles or [inherited])[-1] != AS_AGENT:
                return (
                    f"`perdure {command}` would run with the operator's authority here. "
                    f"The perdure MCP tools, or `{AS_AGENT} perdure {command} …`, have an agent's."
                )
        elif not spellings.intersection(HARMLESS):
            return f"`perdure {command}` is not among an agent's commands. The user runs it in their own terminal."
    return None


def written(event: Event) -> list[str]:
    """The paths, or globs, that the call would change."""
    if event.command is None:
        paths = [os.path.join(event.cwd, os.path.expanduser(edit.path)) for edit in event.edits]
    else:
        paths = [path for simple in commands(event.command, event.cwd) for path in simple.changed()]
    return [path for path in paths if "\0" not in path and path != os.devnull]
