"""The files under a folder, as they are now or as a commit had them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from io import BytesIO
from itertools import islice
from pathlib import Path

from perdure import system
from perdure.code import symbols
from perdure.system import git, globs, limits, secrets, settings
from perdure.system.text import legible, one_line

_MOST_COMMITS = 20
_FEW_WORDS = 12  # git is quicker for so many, and one pass over the files for more
_WORD = re.compile(r"[\w$]+")
_NOT_THE_PROJECTS = {*globs.CACHES, settings.STORE_FOLDER, "node_modules", "__pypackages__", "site-packages"}


class Unknown(Exception):
    """There is no telling now. Its text says why."""


class Tree:
    def __init__(self, root: Path, commit: str | None = None, now: Tree | None = None) -> None:
        self.root, self.commit, self._now = root, commit, now or self
        self._texts: dict[str, str | None] = {}
        self._found: dict[str, list[str]] = {}
        self._blobs: dict[str, tuple[str, set[str]]] = {}  # by git's hash: the text of a source file, and its words
        self._earlier: dict[str, Tree] = {}
        self._logs: dict[str, list[tuple[str, str]]] = {}

    def at(self, commit: str) -> Tree:
        return self._earlier.setdefault(commit, Tree(self.root, commit, self))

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
                yield from (system.relative(os.path.join(folder, name), self.root) for name in sorted(names))

        return [*islice(walk(), limits.WALKED_FILES)]

    def _inside(self, path: str) -> str | None:
        """A sentence, or a teammate's file, must not lead to a credential or out of the project."""
        parts = system.slashed(path).split("/")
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

    def is_ignored(self, path: str) -> bool:
        """By git, as what is built or fetched is. A root that is itself ignored has no say."""
        if not self._listed or path in self._set:
            return False
        return git.run(self.root, "--no-literal-pathspecs", "check-ignore", "--", f"./{path}") is not None

    def is_as_committed(self, path: str, commit: str) -> bool:
        """A commit's bytes can differ from those of an unchanged file: a link's do, and those in Git LFS."""
        return git.run(self.root, "diff", "--quiet", "--no-ext-diff", "--no-textconv", commit, "--", path) is not None

    @cached_property
    def _set(self) -> set[str]:
        return {*self.files}

    def text(self, path: str) -> str | None:
        """None if it is not there. Binary data comes as its hash."""
        if path not in self._texts:
            data = self._bytes(path)
            text = None if data is None else legible(data)
            self._texts[path] = sha256(data).hexdigest() if data is not None and text is None else text
        return self._texts[path]

    def _bytes(self, path: str) -> bytes | None:
        if (whole := self._inside(path)) is None:
            return None
        is_as_now = (
            "_differing" in vars(self) and self._is_source(path) and path in self._set and path not in self._differing
        )
        if self.commit and not is_as_now:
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
        if self.commit:  # git's own search would unpack every file for each word
            same = [path for path in self._now.with_word(word) if path not in self._differing and path in self._set]
            return same + [path for path, words in self._differing.items() if word in words]
        if word not in self._found:
            self.search([word])
        return self._found[word]

    def search(self, words: Iterable[str]) -> None:
        """Look for several words, for `with_word` to answer from."""
        wanted = {*words} - self._found.keys() if self.commit is None else set()
        if self._listed and len(wanted) <= _FEW_WORDS:
            for word in wanted:
                printed = git.run(self.root, "grep", "-lzwFI", "--no-full-name", "--untracked", "-e", word) or ""
                self._found[word] = [*filter(self._is_source, printed.split("\0"))]
        elif wanted:
            self._found |= {word: [] for word in wanted}
            for path in filter(self._is_source, self.files):
                for word in wanted.intersection(_WORD.findall(self._text_or_none(path) or "")):
                    self._found[word].append(path)

    def _is_source(self, path: str) -> bool:
        return bool(symbols.language_of(path) and _NOT_THE_PROJECTS.isdisjoint(path.split("/")) and self._inside(path))

    @cached_property
    def _differing(self) -> dict[str, set[str]]:
        """The words that this commit had in each source file that is otherwise now."""
        printed = git.run(
            self.root, "diff", "--raw", "-z", "--no-abbrev", "--no-renames", "--relative", str(self.commit)
        )
        parts, known = (printed or "").split("\0"), self._now._blobs
        blobs = {
            path: entry.split()[2]
            for entry, path in zip(parts[::2], parts[1::2], strict=False)
            if self._is_source(path)
        }
        asked = [*{blob for blob in blobs.values() if blob.strip("0")} - known.keys()]
        data = BytesIO(git.output(self.root, "cat-file", "--batch", seconds=60, given="\n".join(asked).encode()) or b"")
        for blob in asked:
            size = header[2] if len(header := data.readline().split()) == 3 else None
            text = (legible(data.read(int(size) + 1)[:-1]) or "") if size else ""
            known[blob] = text, {*_WORD.findall(text)}
        self._texts |= {path: known[blob][0] for path, blob in blobs.items() if blob in known}
        return {path: known[blob][1] if blob in known else set() for path, blob in blobs.items()}

    def _text_or_none(self, path: str) -> str | None:
        with suppress(Unknown):
            return self.text(path)
        return None
