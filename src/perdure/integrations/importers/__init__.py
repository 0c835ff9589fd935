"""Bringing in memories that other products kept. A reader turns files into rows, and knows nothing of the store."""

from __future__ import annotations

import os
from collections.abc import Callable

from perdure import Agent
from perdure.integrations.importers import admission
from perdure.integrations.importers.formats import FORMATS, Importer, open_source
from perdure.integrations.importers.report import ImportReport, LeftOut
from perdure.integrations.importers.source import Rejected, Row, Skipped, Source

__all__ = ["FORMATS", "ImportReport", "Importer", "LeftOut", "Rejected", "Row", "Skipped", "Source", "import_memories"]


def import_memories(
    agent: Agent,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    dry_run: bool = False,
    date_order: str | None = None,
    encoding: str | None = None,
    text_field: str | None = None,
    ignore_scopes: bool = False,
    progress: Callable[[int, float], object] | None = None,
) -> ImportReport:
    """Add the memories in a file or folder as `unverified`. A bad row is reported, and the rest go in.

    What the user typed in a transcript is `stated`, and a tracker's open issues become goals.
    `format` is one of `FORMATS` or a plugin's, and is detected if left out. `date_order` is `dmy`, `mdy` or `ymd`.
    `progress` is called with the number of rows so far and the share of the input that has been read.
    """
    agent._ctx.require_operator("import")
    with open_source(path, format, date_order=date_order, encoding=encoding, text_field=text_field) as reading:
        return admission.run(agent, reading, dry_run=dry_run, ignore_scopes=ignore_scopes, progress=progress)
