"""The lines of a file of notes that name code which has gone, or has changed since git says that they were written."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from perdure import system
from perdure.code import anchors, mentions, symbols
from perdure.code.tree import Tree, Unknown
from perdure.errors import BadInput, TooLarge
from perdure.system import git, limits
from perdure.system.text import NOT_TEXT, decode, one_line, os_faults

_MOST_SEARCHES = 10  # of the whole history, which is slow
USUAL = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".claude/CLAUDE.md", ".github/copilot-instructions.md")


@dataclass(frozen=True)
class StaleLine:
    file: str
    line: int
    text: str
    why: list[str]
    gone: bool  # what it names is not where it says; otherwise that has only changed, and the line may still be true


@dataclass
class Report:
    stale: list[StaleLine] = field(default_factory=list)
    compared: int = 0  # lines that name any code
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes += [text] * (text not in self.notes)


def of(files: list[str]) -> Report:
    """With no files, those that coding agents read."""
    report, files = Report(), files or [*filter(os.path.isfile, USUAL)]
    if not files:
        raise BadInput(f"this folder has none of {', '.join(USUAL)}; name a file of notes")
    if not symbols.has_grammars():
        report.note("Without the `code` extra, whole files are compared, not symbols.")
    distinct: dict[str, tuple[str, list[str]]] = {}
    for name in files:  # CLAUDE.md is often a link to AGENTS.md
        lines = _lines(name)
        distinct.setdefault(os.path.realpath(name), (name, lines))
    for name, lines in distinct.values():
        _Notes(name, report).read(lines)
    return report


def _lines(name: str) -> list[str]:
    with os_faults(f"cannot read {name}"):
        if not os.path.isfile(name) and os.path.exists(name):
            raise BadInput(f"{name} is not a file")
        if os.path.getsize(name) > limits.NOTES_BYTES:
            raise TooLarge(f"{name} is over the limit of {limits.NOTES_BYTES // limits.MIB} MiB")
        if (text := decode(Path(name).read_bytes())) is None:
            raise BadInput(f"{name} is {NOT_TEXT}")
    return text.split("\n")


def _sentences(lines: list[str]) -> Iterator[tuple[str, bool]]:
    """With whether each is in a block. A command there is as one in backticks. A diagram's words are not names."""
    language = None
    for text in lines:
        if fence := re.match(r"\s*(?:```|~~~)+\s*(\w*)", text):
            language = fence[1].lower() if language is None else None
        is_a_command = language is not None and re.match(r"\W*(?:make|just) ", text)
        if language is not None:  # a sample's own function is not the project's
            text = re.sub(r"\b(?:def|fn|func|function) +\w+", "", text)
        said = "" if fence or language == "mermaid" else f"`{text.strip()}`" if is_a_command else text
        yield said, language is not None


class _Notes:
    def __init__(self, name: str, report: Report) -> None:
        self._name, self._report, path = name, report, Path(name).resolve()
        self._line = git.line_of(path.parent) or git.line_of(Path.cwd())
        self._now = Tree(
            self._line.root if self._line else Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
        )
        self._path = path.relative_to(self._now.root).as_posix() if path.is_relative_to(self._now.root) else ""
        self._folder = os.path.dirname(self._path)
        self._searches = 0

    def _commits(self) -> dict[int, str]:
        """For each line that is committed. A line that was only moved or indented keeps its first commit."""
        if self._line is None or self._line.commit is None:
            self._report.note("With no commits to go by, only what is gone is found.")
            return {}
        if git.run(self._now.root, "rev-parse", "--is-shallow-repository") == "true\n":
            self._report.note("This clone is shallow, so changes from before its first commit are not found.")
        printed = git.run(
            self._now.root, "blame", "--no-textconv", "-w", "-M", "--porcelain", "--", self._path, seconds=60
        )
        if printed is None:
            self._report.note(f"{self._name} is not committed, so only what is gone is found.")
        found = re.findall(r"(?m)^([0-9a-f]{40,64}) \d+ (\d+)", printed or "")
        return {int(number): commit for commit, number in found if commit.strip("0")}

    def read(self, lines: list[str]) -> None:
        if self._line and self._line.under_way:
            self._report.note(f"A {self._line.under_way} is under way, so nothing was compared.")
            return
        commits, sentences = self._commits(), [*_sentences(lines)]
        self._now.search(one.last for sentence, _ in sentences for one in mentions.of(sentence).names if one.is_code)
        for number, (text, (sentence, is_a_sample)) in enumerate(zip(lines, sentences, strict=True), 1):
            then = self._then(commit := commits.get(number))
            named = [one for one in anchors.of(sentence, then, folder=self._folder) if one["path"] != self._path]
            why = dict(self._changes(named, sentence, commit, is_a_sample))
            why |= dict.fromkeys(self._long_gone(sentence, then, named), True)
            self._report.compared += bool(named or why)
            if why:
                self._report.stale.append(StaleLine(self._name, number, text.strip(), [*why], any(why.values())))

    def _then(self, commit: str | None) -> Tree:
        return self._now.at(commit) if commit else self._now

    def _changes(
        self, named: list[anchors.Anchor], sentence: str, commit: str | None, is_a_sample: bool
    ) -> Iterator[tuple[str, bool]]:
        """Each with whether the code is gone."""
        for anchor in named if commit else ():
            try:
                change = anchors.compare(anchor := anchor | {"commit": str(commit)}, self._now)
            except Unknown as error:
                self._report.note(f"{error}, so it was not compared.")
                continue
            if change.what == "changed" and (
                (is_a_sample and self._is_a_class(anchor)) or self._now.is_as_committed(anchor["path"], str(commit))
            ):
                continue
            if change.what == "gone" and (path := anchors.successor(anchor, self._now)):
                said = f"{anchors.label(anchor)} changed, and moved to {path}, {anchors.cause(anchor, self._now)}"
                yield one_line(said.rstrip(", ")), self._says_where(sentence, anchor["path"], path)
            elif change.what in ("changed", "gone"):
                yield anchors.described(change, anchors.cause(anchor, self._now)), change.what == "gone"
            elif change.what == "moved" and self._says_where(sentence, anchor["path"], change.anchor["path"]):
                yield f"{anchors.label(anchor)} moved to {change.anchor['path']}", True

    def _is_a_class(self, anchor: anchors.Anchor) -> bool:
        """A sample that uses a class says nothing of most of its members, and names those that it calls."""
        source = symbols.parse(anchor["path"], self._now.text(anchor["path"]) or "")
        definition = source and source.definitions.get(anchor.get("symbol", ""))
        return bool(definition and definition.holds_others)

    def _says_where(self, sentence: str, old: str, new: str) -> bool:
        written = [f"/{one}" for one in mentions.of(sentence).paths]
        return any(f"/{old}".endswith(one) and not f"/{new}".endswith(one) for one in written)

    def _long_gone(self, sentence: str, then: Tree, named: list[anchors.Anchor]) -> Iterator[str]:
        """What was not there even when the line was last edited. It must not be something that is built or fetched."""
        said, trees = mentions.of(sentence), {then, self._now}
        for written in said.paths:
            if not any(anchors.locate(written, tree, self._folder) for tree in trees) and self._was_a_path(written):
                yield f"{written} is gone"
        for script in said.scripts:
            files = anchors.script_files(script, self._now, self._folder)
            is_known = any(one.get("script") == script.name for one in named)
            if script.is_certain and files and not is_known and not self._has_script(script):
                yield f"{files[0]} has no script {script.name}"
        for name in said.names:
            if name.is_called and not any(tree.with_word(name.last) for tree in trees) and self._was_defined(name.last):
                yield f"{name.dotted} is gone"

    def _was_a_path(self, written: str) -> bool:
        paths = [system.normal(os.path.join(start, written)) for start in {self._folder, ""}]
        if any(path.startswith("..") or os.path.lexists(self._now.root / path) for path in paths):
            return False
        if self._line and self._line.commit and git.run(self._now.root, "log", "-1", "--format=%h", "--", *paths):
            return not any(map(self._now.is_ignored, paths))
        is_in_a_folder = "/" in written and self._now.is_folder(os.path.dirname(written))
        return self._line is None and bool(symbols.language_of(written)) and is_in_a_folder

    def _has_script(self, script: mentions.Script) -> bool:
        """In any package of the repository, or possibly in a file that a Makefile includes."""
        for path in (one for one in self._now.files if os.path.basename(one) in script.files):
            with suppress(Unknown, ValueError):
                text = self._now.text(path) or ""
                if mentions.script_in(path, text, script.name) is None and not re.search(
                    r"(?m)^-?(?:include|import) |^\S*[%$]\S*:", text
                ):
                    continue
            return True
        return False

    def _was_defined(self, word: str) -> bool:
        if not (self._line and self._line.commit) or self._searches >= _MOST_SEARCHES or not word.isidentifier():
            return False
        self._searches += 1
        pattern = rf"-G(def|fn|func|function|class) +{word}[^A-Za-z0-9_]"
        printed = git.run(self._now.root, "log", "-1", "--no-textconv", "--format=", "--name-only", pattern) or ""
        return any(map(symbols.language_of, printed.splitlines()))
