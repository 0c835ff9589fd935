"""`git`: the commit that a ref names, and whether the work tree is clean."""

from __future__ import annotations

import os
from time import monotonic
from typing import Any, Unpack

from perdure.checks import base
from perdure.checks.base import Check, Options, PathLike
from perdure.checks.reading import NotUnderstood, Place, Reading, Unreadable, missing
from perdure.system import children, values
from perdure.system.text import count

# Inside a git hook these name the hook's repository, whatever folder is asked about.
_OVERRIDES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_ENV: dict[str, str | None] = {**dict.fromkeys(_OVERRIDES), "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}


class Git(Check):
    """The commit that `ref` (default HEAD) names in `repository`. `clean` expects no uncommitted change."""

    kind = "git"
    reads_this_disk = True
    own_options = {"ref": base.text, "clean": values.flag}
    judging_options = ("clean",)
    starts_processes = True  # a repository's settings can name programs

    def __init__(
        self, repository: PathLike, /, *, ref: str | None = None, clean: bool | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(repository, ref=ref, clean=clean, **options)

    def __str__(self) -> str:
        return f"git {self.target} {self.spec.get('ref', 'HEAD')}"

    def own_expectations(self) -> list[str]:
        if "clean" not in self.spec:
            return []
        return ["a clean work tree" if self.spec["clean"] else "uncommitted changes"]

    def probe_identity(self, workspace: str) -> dict[str, Any]:
        return super().probe_identity(workspace) | {"ref": self.spec.get("ref", "HEAD"), "status": "clean" in self.spec}

    def read(self, place: Place) -> Reading:
        deadline = monotonic() + self.timeout
        folder, ref = place.path(self.target), self.spec.get("ref", "HEAD")
        if not os.path.isdir(folder):
            return missing("no such folder")

        def git(*arguments: str) -> children.Captured:
            command = ["git", "-c", "core.fsmonitor=false", "-C", folder, *arguments]
            try:
                return place.capture(command, _ENV, deadline - monotonic())
            except children.NotStarted:
                raise Unreadable("git is not installed") from None

        named = git("rev-parse", "--show-prefix", "--verify", "--quiet", "--end-of-options", ref + "^{commit}")
        is_inside_another = named.code in (0, 1) and named.stdout.partition(b"\n")[0].endswith(b"/")
        # The workspace may be a part of its repository. Any other folder is asked about a repository of its own.
        if is_inside_another and not place.workspace.resolve().is_relative_to(os.path.realpath(folder)):
            if set(_output(git("ls-files")).split()) - {"./", ".gitkeep", ".gitignore"}:
                raise NotUnderstood("it is a folder of another repository; name that repository's top folder")
            return missing("no repository")
        if named.code == 1 and b"broken ref" not in named.stderr:
            return missing(f"no commit named {ref}")
        if b"not a git repository" in named.stderr:
            return missing("no repository")
        reading = Reading(value=_output(named).split()[-1])
        if "clean" in self.spec:
            changes = _output(git("status", "--porcelain", "--untracked-files=normal")).splitlines()
            reading.state = changes or None
            reading.flawed = bool(changes) == self.spec["clean"]
            if changes:
                reading.shown = f"{reading.value} with {count(len(changes), 'uncommitted change')}: {changes[0][3:]}"
        return reading


def _output(done: children.Captured) -> str:
    if done.code:
        raise Unreadable(done.stderr.decode(errors="replace").partition("\n")[0] or children.exit_text(done.code))
    return done.stdout.decode(errors="replace")
