"""An anchor is a file, a folder, a symbol or a script, with a fingerprint. Here they are made and compared."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from perdure import system
from perdure.code import mentions, symbols
from perdure.code.mentions import Name
from perdure.code.tree import Tree, Unknown
from perdure.system import git
from perdure.system.text import comparable, one_line

# Its `path`; a `symbol`, a `script`, or `exists` for a folder or a link; the hash of the file's `text`; and the
# `syntax` of just what it is about, where that could be parsed. All are text, so that a team can share it.
Anchor = dict[str, str]

MOST = 12  # of one sentence
_MOST_ALIKE = 3  # a name with more definitions than this does not say which is meant
_MOST_PARSED = 25
_AFTER_A_KEYWORD = re.compile(
    r"\b(?:def|class|fn|func|function|type|struct|enum|trait|interface|const|let|var|static|record|module)\b"
    r"[ *]+(?:\([^)]*\) *|self\.)?$"
)
_AT_A_START = re.compile(r"(?:^|[{};])\s*+(?:[\w<>\[\],.?*&]++ ++)*+(?:\w++\.)*+\*?$")
_BODY = re.compile(r" *(?:(?:<[^\n(]*>)?\([^;{}]{0,400}\)[^;{}\n]{0,100}\s*\{|(?::[^=\n]{1,80})?=(?!=))")
_WORD = re.compile(r"[\w$]+")
_TESTS = re.compile(r"(?:^|[/_.])(?:tests?|spec|examples?|vendor|fixtures)[/_.]")


class Change(NamedTuple):
    what: str  # same, moved, changed or gone
    anchor: Anchor  # where it now is


def _hash(text: str) -> str:
    return sha256(comparable(text).encode(errors="replace")).hexdigest()[:16]


def label(anchor: Anchor) -> str:
    part = anchor.get("symbol") or (anchor.get("script") and f"the script {anchor['script']}")
    return one_line(f"{part} in {anchor['path']}" if part else anchor["path"], 150)


def of(sentence: str, tree: Tree, *, near: Sequence[str] = (), folder: str = "") -> list[Anchor]:
    """`near` are files to look in first, and a path may be from `folder`. Beside its symbol, a file is no anchor."""
    said, found = mentions.of(sentence), list[Anchor]()
    plain = [one.dotted for one in said.names if one.is_quoted and "." not in one.dotted]  # such as `VERSION`
    paths = {written: path for written in (*said.paths, *plain) if (path := locate(written, tree, folder))}
    names = [name for name in said.names if name.dotted not in paths]
    # A log or a build's output changes by itself, and another clone or worktree does not have it.
    paths = {written: path for written, path in paths.items() if tree.commit or not tree.is_ignored(path)}
    files = [path for path in paths.values() if tree.is_file(path)]
    hinted = [path for path in near if tree.is_file(path)]
    spelled = [one for one in names if one.is_code][: 2 * MOST]
    for name in spelled:
        with suppress(Unknown):
            if not (here := _symbols(name, [*files, *hinted], tree)):
                tree.search(one.last for one in spelled)
            found += here or _anywhere(name, tree)
    for name in [one for one in names if not one.is_code and len(one.dotted) > 2]:
        with suppress(Unknown):
            bare = [path for path in files if not any(one["path"] == path for one in found)]
            found += [one for one in _symbols(name, bare, tree) if one.get("symbol") == name.dotted]
    for script in said.scripts:
        with suppress(Unknown):
            found += [*filter(None, (_script(script.name, path, tree) for path in script_files(script, tree, folder)))][
                :1
            ]
    for path in [*paths.values()]:
        if not any(one["path"] == path for one in found):
            with suppress(Unknown):
                is_a_pointer = any(mentions.is_only_pointed_at(one, sentence) for one in paths if paths[one] == path)
                found.append(
                    _file(path, tree) if path in files and not is_a_pointer else {"path": path, "exists": "yes"}
                )
    return [*{label(one): one for one in found}.values()][:MOST]


def locate(written: str, tree: Tree, folder: str = "") -> str | None:
    """The one path that a sentence can mean."""
    for path in dict.fromkeys(system.normal(os.path.join(start, written)) for start in (folder, "")):
        if tree.is_file(path) or ("/" in written and tree.is_folder(path)):
            return path
    is_a_file_name = symbols.language_of(written) or ("/" in written and "." in os.path.basename(written))
    return alike[0] if is_a_file_name and len(alike := tree.ending_in(written)) == 1 else None


def script_files(script: mentions.Script, tree: Tree, folder: str) -> list[str]:
    paths = (os.path.join(start, name) for start in dict.fromkeys((folder, "")) for name in script.files)
    return [path for path in paths if tree.is_file(path)]


def _file(path: str, tree: Tree) -> Anchor:
    source = symbols.parse(path, text := tree.text(path) or "")
    return {"path": path, "text": _hash(text)} | (
        {"syntax": source.fingerprint} if source and source.fingerprint else {}
    )


def _script(name: str, path: str, tree: Tree) -> Anchor | None:
    try:
        runs = mentions.script_in(path, text := tree.text(path) or "", name)
    except ValueError:
        raise Unknown(f"{path} does not parse") from None
    return None if runs is None else {"path": path, "script": name, "text": _hash(text), "syntax": _hash(runs)}


def _anywhere(name: Name, tree: Tree) -> list[Anchor]:
    """A plain word in backticks may be a command, a field or a folder, so it must name one thing beyond doubt."""
    if not (name.is_called or name.is_quoted) and _is_a_product(name, tree):
        return []
    if not name.is_plain:
        return _symbols(name, _defining(name, tree), tree)
    paths = [] if name.dotted in tree.folder_names else [one for one in _defining(name, tree) if not _TESTS.search(one)]
    found = _symbols(name, paths, tree) if len(paths) <= _MOST_ALIKE else []
    return found if len(found) == 1 and found[0].get("symbol", name.dotted) == name.dotted else []


def _is_a_product(name: Name, tree: Tree) -> bool:
    """In prose, "FastMCP" means the package `fastmcp` rather than its main class."""
    return not name.dotted.islower() and name.dotted.lower() in tree.folder_names


def _defining(name: Name, tree: Tree) -> list[str]:
    """The files that seem to define a name. Where its start names some of them, as a module does, only those."""
    *start, last = name.dotted.split(".")
    paths = tree.with_word(last)
    if start and len(paths) > _MOST_PARSED:
        around = {*tree.with_word(start[-1])}
        paths = [one for one in paths if one in around or start[-1] in re.split(r"[/.]", one)]
    paths = [one for one in paths[:500] if _seems_to_define(tree.text(one) or "", last)]
    return sorted(paths, key=lambda one: bool(_TESTS.search(one)))[:_MOST_PARSED]


@lru_cache(maxsize=4096)
def _seems_to_define(text: str, word: str) -> bool:
    for found in re.finditer(rf"{re.escape(word)}(?![\w$])", text):
        start = max(text.rfind("\n", 0, found.start()) + 1, found.start() - 120)
        before = text[start : found.start()]
        if _AFTER_A_KEYWORD.search(before) or (_BODY.match(text, found.end()) and _AT_A_START.search(before)):
            return True
    return False


def _symbols(name: Name, paths: Sequence[str], tree: Tree) -> list[Anchor]:
    found = []
    for path in dict.fromkeys(paths):
        text = tree.text(path) or ""
        if (source := symbols.parse(path, text)) is None:
            is_there = name.is_code and symbols.language_of(path) and _seems_to_define(text, name.last)
            found += [_file(path, tree)] if is_there else []
            continue
        parts, module = name.dotted.split("."), re.split(r"[/.]", path)
        while not source.named(".".join(parts)) and parts[1:] and parts[0] in module:
            del parts[0]
        for symbol in source.named(".".join(parts)):
            syntax = source.definitions[symbol].fingerprint()
            found.append(
                {"path": path, "symbol": symbol, "text": _hash(text), "syntax": syntax} if syntax else _file(path, tree)
            )
    found = [one for one in found if not _TESTS.search(one["path"])] or found
    found = [one for one in found if one.get("symbol") == name.dotted] or found
    return found if len(found) <= _MOST_ALIKE else []


def _in_place(anchor: Anchor, tree: Tree) -> str:
    """`same`, `changed` or `gone`, where it was."""
    path = anchor["path"]
    if "exists" in anchor or anchor.keys().isdisjoint(("text", "syntax", "symbol", "script")):
        return "same" if tree.is_file(path) or tree.is_folder(path) else "gone"
    if (text := tree.text(path)) is None:
        return "gone"
    if _hash(text) == anchor.get("text"):
        return "same"
    if symbols.has_a_conflict(text):
        raise Unknown(f"{path} has a conflict")
    if "script" in anchor:
        now = _script(anchor["script"], path, tree)
        return "gone" if now is None else "same" if now["syntax"] == anchor.get("syntax", now["syntax"]) else "changed"
    if "symbol" in anchor and not symbols.has_grammars():  # it was made by someone who has them
        if anchor["symbol"].rpartition(".")[2] not in text:
            return "gone"
        raise Unknown(f"Without the `code` extra, {path} has no symbols")
    if "symbol" in anchor and "syntax" not in anchor:  # written by hand
        return "same" if anchor["symbol"].rpartition(".")[2] in _WORD.findall(text) else "gone"
    if "syntax" not in anchor or (source := symbols.parse(path, text)) is None:
        return "changed"
    definition = source.definitions.get(anchor["symbol"]) if "symbol" in anchor else None
    syntax = source.fingerprint if "symbol" not in anchor else definition and definition.fingerprint()
    if syntax == anchor["syntax"]:
        return "same"
    if not source.is_sound or (syntax is None and (definition or source.fingerprint is None)):
        raise Unknown(f"{path} does not parse")
    return "changed" if syntax else "gone"


def compare(anchor: Anchor, tree: Tree) -> Change:
    """Raises `Unknown`."""
    what = _in_place(anchor, tree)
    if what == "gone" and (moved := next(_elsewhere(anchor, tree), None)):
        return Change("moved", moved)
    # What is left behind may be a line that only passes the name on.
    if (
        what == "changed"
        and "symbol" in anchor
        and _is_an_alias(anchor, tree)
        and (moved := next(_elsewhere(anchor, tree), None))
    ):
        return Change("moved", moved)
    return Change(what, anchor)


def _is_an_alias(anchor: Anchor, tree: Tree) -> bool:
    source = symbols.parse(anchor["path"], tree.text(anchor["path"]) or "")
    definition = source and source.definitions.get(anchor["symbol"])
    last = re.escape(anchor["symbol"].rpartition(".")[2])
    return bool(definition and re.fullmatch(rf"[^\n(]*= *(?:require\(.*\)|[\w.]+)\.{last};?", definition.text))


def _elsewhere(anchor: Anchor, tree: Tree) -> Iterator[Anchor]:
    """The very same code in another place."""
    path = anchor["path"]
    if "symbol" in anchor:
        for other in _defining(Name(anchor["symbol"], True, False), tree):
            source = symbols.parse(other, text := tree.text(other) or "")
            for symbol in source.definitions if source else ():
                # A method of another class that reads the same, such as a getter, is not this one.
                is_it = (
                    symbol == anchor["symbol"]
                    and source
                    and source.definitions[symbol].fingerprint() == anchor.get("syntax")
                )
                if is_it and not _was_there(anchor, other, tree):
                    yield anchor | {"path": other, "text": _hash(text)}
    elif "script" not in anchor and "exists" not in anchor:
        since = [
            "diff",
            "--name-only",
            "--relative",
            "--no-renames",
            "--diff-filter=A",
            "-z",
            commit_of(anchor) or "HEAD",
            "--",
        ]
        new = (git.run(tree.root, *since) or "") + (git.run(tree.root, "ls-files", "-zo", "--exclude-standard") or "")
        name = os.path.basename(path)
        alike = [one for one in new.split("\0") if one and os.path.splitext(one)[1] == os.path.splitext(path)[1]]
        for other in [
            *dict.fromkeys([*tree.ending_in(name), *filter(tree.is_file, [name, anchor.get("first", "")]), *alike])
        ][:200]:
            with suppress(Unknown):
                if _in_place(anchor | {"path": other}, tree) == "same" and not _was_there(anchor, other, tree):
                    yield anchor | {"path": other, "first": anchor.get("first", path)}


def successor(anchor: Anchor, tree: Tree) -> str | None:
    """For a symbol whose file is gone: the one file that has come to define that name since, however differently."""
    if "symbol" not in anchor or tree.is_file(anchor["path"]) or not (commit := commit_of(anchor)):
        return None

    def has_it(path: str, when: Tree) -> bool:
        return _in_place(anchor | {"path": path}, when) != "gone"

    with suppress(Unknown):
        defining = _defining(Name(anchor["symbol"], True, False), tree)
        if len(new := [one for one in defining if has_it(one, tree) and not has_it(one, tree.at(commit))]) == 1:
            return new[0]
    return None


def commit_of(anchor: Anchor) -> str | None:
    """The commit at which it was made. It may be a teammate's text, and goes into a command."""
    return commit if re.fullmatch(r"[0-9a-f]{7,64}", commit := anchor.get("commit", "")) else None


def _was_there(anchor: Anchor, other: str, tree: Tree) -> bool:
    """Whether that is only a twin, which stood beside the original when the anchor was made."""
    if not (commit := commit_of(anchor)):
        return False
    then = tree.at(commit)
    with suppress(Unknown):
        return all(_in_place(anchor | {"path": one}, then) == "same" for one in (other, anchor["path"]))
    return False


def cause(anchor: Anchor, tree: Tree) -> str:
    """Words for the commit in which it stopped being as it was. Empty if git cannot say."""
    commits, culprit = tree.commits_of(anchor["path"]), "in the working tree"
    for commit, words in commits:
        with suppress(Unknown):
            if _in_place(anchor, tree.at(commit)) == "same":
                return culprit
        culprit = f"in commit {words}"
    if made := commit_of(anchor):  # no commit here had it, so it was made on uncommitted work or on another branch
        since = (git.run(tree.root, "rev-list", f"{made}..HEAD", "--", anchor["path"]) or "").split()
        if after := [words for commit, words in commits if commit in since]:
            return f"by commit {after[0]}"
        return f"since it was noted, at commit {made[:7]}"
    return ""


def described(change: Change, why: str = "") -> str:
    said = {"changed": "changed", "gone": "is gone", "moved": "moved"}[change.what]
    return one_line(f"{label(change.anchor)} {said}{',' * (change.what == 'gone' and bool(why))} {why}".rstrip())
