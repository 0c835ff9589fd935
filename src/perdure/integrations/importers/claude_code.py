"""Claude Code's memory folder: a memory to a file, and an index in which some people keep facts as well."""

from __future__ import annotations

import re

from perdure.integrations.importers import markdown
from perdure.integrations.importers.markdown import Page
from perdure.integrations.importers.rows import Row, Rows, Skipped
from perdure.integrations.importers.source import Source

INDEX_LINE = re.compile(r"\[[^\]\n]{1,200}\]\((?:\./)?([^)\n]{1,200}\.md)\)")
_KINDS = {"feedback": "lesson"}
_WHOLE_CHARS = 8_000  # a longer file is a page of notes, and would fill a briefing by itself


def read(source: Source) -> Rows:
    paths = markdown.files(source)
    names = {source.name_of(path) for path in paths}
    return markdown.pages(source, paths, lambda page: _page(page, names))


def _page(page: Page, names: set[str]) -> Rows:
    if page.front and len(page.body) <= _WHOLE_CHARS:
        text, kind = page.body.strip() or page.front.get("description", ""), _KINDS.get(str(page.front.get("type")))
        yield Row(
            where=page.name, text=text, when=page.when, kind=kind or "fact", meta=page.front | {"file": page.name}
        )
        return
    for block in markdown.blocks(page):
        row, link = markdown.row(page, block), INDEX_LINE.match(block.text)
        if page.name.endswith("MEMORY.md") and link and page.name.removesuffix("MEMORY.md") + link[1] in names:
            yield Skipped(row.where, "it is a line of the index")
        else:
            yield row
