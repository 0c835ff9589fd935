"""The files under a folder, as they are now or as a commit had them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from itertools import islice
from pathlib import Path

from perdure.code import symbols
from perdure.system import git, globs, limits, secrets, settings
from perdure.system.text import decode, one_line

_MOST_COMMITS = 20
_NOT_THE_PROJECTS = {*globs.CACHES, settings.STORE_FOLDER, "node_modules", "__pypackages__", "site-packages"}


class Unknown(Exception):
    """There is no telling now. Its text says why."""


class Tree:
    def __init__(self, root: Path, commit: str | None = None) -> None:
        self.root, self.commit = root, commit
        self._texts: dict[str, str | None] = {}
        self._found: dict[str, list[str]] = {}
        self._earlier: dict[str, Tree] = {}
        self._logs: dict[str, list[tuple[str, str]]] = {}

    def at(self, commit: str) -> Tree:
        return self._earlier.setdefault(commit, Tree(self.root, commit))

    def commits_of(self, path: str) -> list[tuple[str, str]]:
        """The last few that changed it, newest first: each one's hash, and how to tell a person which it is."""
        if path not in self._logs:
            printed = git.run(self.root, "log", "-z", f"-n{_MOST_COMMITS}", "--format=%H%n%h%n%an%n%s", "--", path)
            entries = (one.split("\n", 3) for one in (printed or "").split("\0") if one)
            self._logs[path] = [
                (whole, f"{short} ({one_line(title, 60)}) by {who}") for whole, short, who, title in entries
            ]
        return self._logs[path]

    @cached_property
    def _listed(self) -> list[str]:
        words = (
            ("ls-tree", "-r", "--name-only", self.commit) if self.commit else ("ls-files", "-co", "--exclude-standard")
        )
        return [name for name in (git.run(self.root, words[0], "-z", *words[1:]) or "").split("\0") if name]

    @cached_property
    def files(self) -> list[str]:
        if self._listed or self.commit:
            return [name for name in self._listed if _NOT_THE_PROJECTS.isdisjoint(name.split("/"))]

        def walk() -> Iterator[str]:
            for folder, folders, names in os.walk(self.root):
                folders[:] = sorted(one for one in folders if one not in _NOT_THE_PROJECTS and one[0] != ".")
                yield from (os.path.relpath(os.path.join(folder, name), self.root) for name in sorted(names))

        return [*islice(walk(), limits.WALKED_FILES)]

    def _inside(self, path: str) -> str | None:
        """A sentence, or a teammate's file, must not lead to a credential or out of the project."""
        parts = path.split("/")
        if (
            "\0" in path
            or "" in parts
            or {"..", ".git", settings.STORE_FOLDER} & {*parts}
            or any(map(secrets.is_secret_file, parts))
        ):
            return None
        whole = os.path.join(self.root, path)
        return whole if self.commit or os.path.realpath(whole).startswith(self._real_root) else None

    @cached_property
    def _real_root(self) -> str:
        return os.path.join(os.path.realpath(self.root), "")

    def is_file(self, path: str) -> bool:
        whole = self._inside(path)
        return whole is not None and (path in self._set if self.commit else os.path.isfile(whole))

    def is_folder(self, path: str) -> bool:
        if (whole := self._inside(path)) is None:
            return False
        return any(one.startswith(f"{path}/") for one in self.files) if self.commit else os.path.isdir(whole)

    @cached_property
    def _set(self) -> set[str]:
        return {*self.files}

    def text(self, path: str) -> str | None:
        """None if it is not there. Binary data comes as its hash."""
        if path not in self._texts:
            data = self._bytes(path)
            text = None if data is None else decode(data)
            self._texts[path] = sha256(data).hexdigest() if data is not None and text is None else text
        return self._texts[path]

    def _bytes(self, path: str) -> bytes | None:
        if (whole := self._inside(path)) is None:
            return None
        if self.commit:
            return git.output(self.root, "cat-file", "blob", f"{self.commit}:./{path}")
        try:
            if not os.path.isfile(whole):
                return None
            if os.path.getsize(whole) > limits.READ_BYTES:
                raise Unknown(f"{path} is too large to compare")
            return Path(whole).read_bytes()
        except OSError as error:
            raise Unknown(f"{path} cannot be read: {error.strerror}") from None

    @cached_property
    def folder_names(self) -> set[str]:
        return {name for path in self.files for name in os.path.dirname(path).split("/")}

    def ending_in(self, path: str) -> list[str]:
        return [one for one in self.files if one.endswith(f"/{path}") and self.is_file(one)]

    def with_word(self, word: str) -> list[str]:
        """The source files that have it."""
        self.search([word])
        return self._found[word]

    def search(self, words: Iterable[str]) -> None:
        """Look for many words in one pass, for `with_word` to answer from."""
        if not (found := {word: dict[str, None]() for word in words if word not in self._found}):
            return
        for path, word in self._uses(found):
            if word in found and symbols.language_of(path) and _NOT_THE_PROJECTS.isdisjoint(path.split("/")):
                found[word][path] = None
        self._found |= {word: [*filter(self._inside, paths)] for word, paths in found.items()}

    def _uses(self, words: Iterable[str]) -> Iterator[tuple[str, str]]:
        if not self._listed:
            for path in filter(symbols.language_of, self.files):
                yield from (
                    (path, word)
                    for word in {*words}.intersection(re.findall(r"[\w$]+", self._text_or_none(path) or ""))
                )
            return
        where, given = self.commit or "--untracked", "\n".join(words).encode()
        plain = ("--no-color", "--no-line-number", "--no-column", "--no-full-name")  # whatever the user's settings say
        printed = git.output(self.root, "grep", "-ozwFI", *plain, "-f", "-", where, seconds=60, given=given) or b""
        for line in dict.fromkeys(printed.decode(errors="replace").split("\n")):
            path, _, word = line.removeprefix(f"{self.commit}:").partition("\0")
            yield path, word

    def _text_or_none(self, path: str) -> str | None:
        with suppress(Unknown):
            return self.text(path)
        return None
