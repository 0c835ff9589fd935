"""Who is calling, and what they may do."""

from pathlib import Path


class Ground:
    """The folders that a policy's paths are judged against."""

    def __init__(self, workspace: Path, store: Path | None) -> None:
        self.workspace, self.store = workspace, store
