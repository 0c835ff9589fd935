"""An OpenClaw workspace: its curated memory, its daily notes and its profiles of users."""

from __future__ import annotations

import re

from perdure import BadInput
from perdure.integrations.importers import markdown
from perdure.integrations.importers.markdown import Page
from perdure.integrations.importers.rows import Rows, Skipped
from perdure.integrations.importers.source import Source

_MEMORY = re.compile(r"(?:memory|user)\.md|memory(?:/.+)?|users(?:/(?P<user>[^/]+)(?:/user\.md)?)?", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"observed: *YYYY-MM-DD")
_MARKER = re.compile(r"(observed|status):\s*([^|]*[^|\s])")


def read(source: Source) -> Rows:
    names = {source.name_of(path): path for path in markdown.files(source)}
    memory = {name: path for name, path in names.items() if path == source.path or _MEMORY.fullmatch(name)}
    if not memory:
        raise BadInput(f"{source.path} has no MEMORY.md, USER.md or memory folder; give OpenClaw's workspace folder")
    for name in names:
        if name not in memory and "/" not in name:
            yield Skipped(name, "it holds instructions or other notes, not memories")
    has_users = any(name.startswith("users/") for name in memory)
    yield from markdown.pages(source, list(memory.values()), lambda page: _page(page, has_users))


def _page(page: Page, has_users: bool) -> Rows:
    scope = found["user"] if (found := _MEMORY.fullmatch(page.name)) else None
    if has_users and page.name.lower() == "memory.md":
        scope = "main"  # it is private to the main session, and every scope reads what is unscoped
    is_profile = page.name.lower().endswith("user.md")
    # The template explains itself, with a fenced example, above the first entry.
    in_template = is_profile and _PLACEHOLDER.search(page.body) is not None
    for block in markdown.blocks(page):
        in_template = in_template and not block.comment and len(block.headings) < 2
        row, marker = markdown.row(page, block), dict(_MARKER.findall(block.comment))
        row.scope, row.when = scope, marker.get("observed", row.when)
        row.kind = "preference" if is_profile and marker else "fact"
        if marker.get("status", "").lower() == "superseded":
            yield Skipped(row.where, "it is marked superseded")
        elif row.when == "YYYY-MM-DD" or in_template or (block.is_code and _PLACEHOLDER.search(block.text)):
            yield Skipped(row.where, "it is part of the template")
        else:
            yield row
