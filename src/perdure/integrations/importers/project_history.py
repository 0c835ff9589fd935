"""What coding agents and trackers have already kept about one project."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from perdure import BadInput
from perdure.integrations.importers import beads, claude_transcripts, codex_transcripts, markdown, transcript_files
from perdure.integrations.importers.entries import Entries, table
from perdure.integrations.importers.formats import Reading
from perdure.integrations.importers.source import Rejected, Source
from perdure.system.text import count

_OPENING_RECORDS = 50  # among which a session names its folder


class Kept(NamedTuple):
    what: str
    format: str
    path: Path
    read: Callable[[Source], Entries]

    def reading(self) -> Reading:
        return Reading(source := Source(self.path), self.format, self.read(source))


def find(project: Path) -> list[Kept]:
    """CLAUDE.md and AGENTS.md are not among them, since the hosts read those anyway."""
    project = project.resolve()
    found = [*_of_claude_code(project), *_of_codex(project)]
    if issues := beads.file_in(project / ".beads"):
        found.append(Kept("the open beads issues", "beads", issues, beads.read))
    return found


def _home(variable: str, name: str) -> Path:
    return Path(os.path.expanduser(os.environ.get(variable) or f"~/{name}"))


def _of_claude_code(project: Path) -> Iterator[Kept]:
    root, name = _home("CLAUDE_CONFIG_DIR", ".claude") / "projects", re.sub("[^A-Za-z0-9]", "-", str(project))
    if notes := [*(root / name / "memory").glob("*.md")]:
        what = f"{count(len(notes), 'file')} of Claude Code's notes"
        yield Kept(what, "claude-code", root / name / "memory", markdown.read_claude_code)
    # The name fits subfolders and worktrees, but also a neighbour like `shop-old`.
    if paths := [path for path in sorted(root.glob(f"{name[:200]}*/*.jsonl")) if _ran_in(project, path)]:
        what = count(len(paths), "Claude Code session")
        yield Kept(what, "claude-code-transcripts", root, partial(claude_transcripts.read, paths=paths))


def _of_codex(project: Path) -> Iterator[Kept]:
    root = _home("CODEX_HOME", ".codex")
    every = (path for name in codex_transcripts.FOLDERS for path in (root / name).rglob(codex_transcripts.FILES))
    if paths := [path for path in sorted(every) if _ran_in(project, path)]:
        what = count(len(paths), "Codex session")
        yield Kept(what, "codex-transcripts", root, partial(codex_transcripts.read, paths=paths))


def _ran_in(project: Path, path: Path) -> bool:
    # Naming the encoding, which both hosts fix, saves a pass over every project's sessions.
    with suppress(BadInput), closing(transcript_files.records(Source(path.parent, encoding="utf-8"), path)) as records:
        for record in islice(records, _OPENING_RECORDS):
            fields = {} if isinstance(record, Rejected) else record[1]
            if isinstance(cwd := fields.get("cwd") or table(fields.get("payload")).get("cwd"), str):
                return cwd.isprintable() and os.path.isabs(cwd) and _is_part_of(project, Path(os.path.realpath(cwd)))
    return False


def _is_part_of(project: Path, folder: Path) -> bool:
    """A repository or a store further down is another project. A worktree is not: its `.git` is a file."""
    if not folder.is_relative_to(project):
        return False
    if project == Path(os.path.realpath(os.path.expanduser("~"))):  # every project is under it, even a deleted one
        return folder == project
    below = (one for one in (folder, *folder.parents) if project in one.parents)
    return not any(os.path.isdir(one / name) for one in below for name in (".git", ".perdure"))
