"""A shell line as the simple commands that it runs, read with tree-sitter's Bash grammar."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from functools import cache, lru_cache
from importlib import machinery
from itertools import count, pairwise
from typing import TYPE_CHECKING, Any

from perdure import system

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

_LONGEST = 100_000
_FIRST_BYTES, _PARSE_SECONDS = 4_000, 0.1
_MOST_PIPES = 500
_DEEPEST = 3  # shells within shells
_SHELLS = ("sh", "bash", "zsh", "dash")
_RUNNERS = ("uv", "poetry", "pdm", "pipx", "pipenv", "hatch", "pixi", "pnpm", "npm", "yarn", "bundle")
# Programs that run another, with those of their options that take a value.
_WRAPPERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("time", "nohup", "exec", "command", "bunx"), ()),
    "sudo": ("-u", "-g"),
    "env": ("-u",),
    "nice": ("-n",),
    "timeout": ("-s", "-k"),
    "xargs": ("-I", "-n", "-P", "-d"),
    "npx": ("-p", "--package"),
    "uvx": ("--from", "--with", "--python"),
}
_RUNNER_OPTIONS = ("--with", "--extra", "--group", "--python", "--project", "--package", "-p", "-e")
_IN_A_CHILD = ("subshell", "command_substitution", "process_substitution")
_SEQUENCES = ("program", "subshell", "compound_statement")


class Simple:
    """One program with its arguments, the variables set for it, where its output goes, and its folder."""

    def __init__(self, words: list[str], outputs: list[str], cwd: str, text: str = "", decides: bool = False) -> None:
        self.outputs, self.cwd = outputs, cwd
        self.text = text  # as it was typed, without redirections
        self.decides = decides  # whether the line cannot succeed unless this does
        self.variables: list[str] = []
        valued: tuple[str, ...] | None = None
        at = 0
        while at < len(words):
            first, following = system.program_name(words[at]), words[at + 1 : at + 3]
            if "=" in words[at] and words[at].partition("=")[0].isidentifier():
                self.variables.append(words[at])
            elif first in _RUNNERS and following[:1] == ["exec" if first in _RUNNERS[-4:] else "run"]:
                at, valued = at + 1, _RUNNER_OPTIONS
            elif first.startswith("python") and "-m" in following:
                valued = ()
            elif first in _WRAPPERS and not (first == "command" and following[:1] in (["-v"], ["-V"])):
                valued = _WRAPPERS[first]
            elif valued is not None and words[at][:1] in "-0123456789":
                at += words[at] in valued
            else:
                break
            at += 1
        self.program, self.arguments = system.program_name(words[at]) if at < len(words) else "", words[at + 1 :]

    def path(self, word: str) -> str:
        return os.path.join(self.cwd, system.from_shell(os.path.expanduser(word)))


@lru_cache(2)
def commands(line: str, cwd: str) -> tuple[Simple, ...]:
    """Of a line that does not parse, those that can be made out."""
    reader = _Reader(cwd)
    with suppress(RecursionError):
        reader.read(line, True)
    return tuple(reader.found)


@cache
def _parser() -> Parser:
    from tree_sitter import Language, Parser

    return Parser(Language(_grammar().language()))


def _grammar() -> Any:
    """The compiled part alone if it can be found: its package's imports take as long as starting Python does."""
    package = machinery.PathFinder.find_spec("tree_sitter_bash")
    folders = package.submodule_search_locations if package else None
    spec = machinery.PathFinder.find_spec("tree_sitter_bash._binding", folders or [])
    if spec and isinstance(spec.loader, machinery.ExtensionFileLoader):
        module = spec.loader.create_module(spec)
        spec.loader.exec_module(module)
        return module
    import tree_sitter_bash

    return tree_sitter_bash


def _parsed(source: bytes) -> Node:
    """The parser's time can grow with the square of a malformed line's length, so such a line is read only in part."""
    if source.count(b"|") > _MOST_PIPES:  # a pipeline is quick until its end proves malformed, so none may be long
        pipes = count(1)
        source = re.sub(rb"(?<![|>])\|&?(?!\|)", lambda one: one[0] if next(pipes) % _MOST_PIPES else b";", source)
    size, began = _FIRST_BYTES, time.thread_time()
    while True:
        root = _parser().parse(source[:size]).root_node
        if size >= len(source) or (root.has_error and time.thread_time() - began > _PARSE_SECONDS):
            return root
        size *= 2


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _word(node: Node) -> str:
    """Without its quoting. What the shell would expand keeps a `$`."""
    if node.type in ("concatenation", "command_name", "variable_assignment"):
        return "".join(map(_word, node.children))
    text = _text(node)
    if node.type in ("raw_string", "ansi_c_string"):
        return text.removeprefix("$")[1:-1]
    if node.type == "string":
        return re.sub(r'\\([\\"`$])', r"\1", text[1:-1]) if "\\" in text else text[1:-1]
    if node.type in _IN_A_CHILD:
        return "$" + text.removeprefix("$")
    return re.sub(r"(?s)\\(.)", r"\1", text) if "\\" in text else text


class _Reader:
    def __init__(self, cwd: str) -> None:
        self.found: list[Simple] = []
        self._cwd, self._previous, self._depth = cwd, "$OLDPWD", 0
        self._pushed: tuple[str, ...] = ()

    def read(self, line: str, decides: bool) -> None:
        source = line[:_LONGEST].replace("\\\n", "").encode(errors="replace")
        self._walk(_parsed(source), decides, [])

    def _walk(self, node: Node, decides: bool, redirects: list[Node], *, in_a_child: bool = False) -> None:
        """The grammar hangs `redirects` on a whole list or pipeline, though they are its last command's."""
        folders = self._cwd, self._previous, self._pushed
        if node.type == "redirected_statement":
            body = node.child_by_field_name("body")
            redirects = [*(one for one in node.named_children if one != body), *redirects]
            if body:
                self._walk(body, decides, redirects)
            else:
                self._command(None, decides, redirects)
        elif node.type == "list":
            self._list(node, decides, redirects)
        elif node.type == "pipeline":
            for part in (parts := node.named_children):
                is_last = part == parts[-1]
                self._walk(part, decides and is_last, redirects if is_last else [], in_a_child=True)
        elif node.type in ("command", "declaration_command"):
            self._command(node, decides, redirects)
        else:
            if redirects:  # a group's files are opened before anything in it runs
                self._command(None, False, redirects)
            parts = [one for one in node.children if one.type not in ("comment", ";", ")", "}")]
            for part, following in zip(parts, [*parts[1:], None], strict=False):
                if part.child_count:
                    in_background = following is not None and following.type == "&"
                    is_last = following is None and node.type in _SEQUENCES
                    self._walk(part, decides and is_last, [], in_a_child=in_background)
        if in_a_child or node.type in _IN_A_CHILD:
            self._cwd, self._previous, self._pushed = folders

    def _list(self, node: Node, decides: bool, redirects: list[Node]) -> None:
        """`a && b || c`, which nests to the left as deep as it is long."""
        steps = []
        while node.type == "list" and len(parts := node.named_children) > 1:
            decides = decides and not any(one.type == "||" for one in node.children)
            steps.append((parts[-1], decides, redirects))
            node, redirects = parts[0], []
        for step in reversed([*steps, (node, decides, redirects)]):
            self._walk(*step)

    def _command(self, node: Node | None, decides: bool, redirects: list[Node]) -> None:
        parts = [] if node is None else node.named_children if node.type == "command" else node.children
        redirects = [*(one for one in parts if one.type.endswith("_redirect")), *redirects]
        parts = [one for one in parts if not one.type.endswith("_redirect")]
        outputs, script = [], ""
        later: list[Node] = []
        for redirect in redirects:
            if redirect.type == "file_redirect" and (targets := redirect.children_by_field_name("destination")):
                operator = next((one.type for one in redirect.children if not one.is_named), "")
                if ">" in operator and not (operator == ">&" and targets[0].type == "number"):
                    outputs.append(_word(targets[0]))
                self._walk(targets[0], False, [])
                parts += targets[1:]  # arguments that follow a redirection
                continue
            for one in redirect.named_children:  # the rest of a here-document's first line is inside its node
                script = _text(one) if one.type == "heredoc_body" else script
                (redirects if one.type.endswith("_redirect") else later).append(one)
        for part in parts:
            if part.child_count:
                self._walk(part, False, [])
        simple = Simple([*map(_word, parts)], outputs, self._cwd, " ".join(map(_text, parts)), decides)
        self.found.append(simple)
        self._follow(simple, script)
        for one in later:
            self._walk(one, False, [])

    def _follow(self, simple: Simple, script: str) -> None:
        """Into the folder that it changes to, or the commands that it hands to another shell."""
        program, words = simple.program, simple.arguments
        names = [word for word in words if word == "-" or not word.startswith("-")]
        if program in ("cd", "pushd"):
            self._pushed += (self._cwd,) * (program == "pushd")
            target = simple.path(self._previous if names == ["-"] else names[-1] if names else "~")
            self._cwd, self._previous = target, self._cwd
        elif program == "popd" and self._pushed:
            self._cwd, self._previous, self._pushed = self._pushed[-1], self._cwd, self._pushed[:-1]
        elif program in (*_SHELLS, "eval") and self._depth < _DEEPEST:
            given = [word for flag, word in pairwise(words) if re.fullmatch("-[a-z]*c[a-z]*", flag)]
            line = " ".join(words) if program == "eval" else given[0] if given else "" if names else script
            inner = _Reader(self._cwd)
            inner.found, inner._depth = self.found, self._depth + 1
            inner.read(line, simple.decides)
