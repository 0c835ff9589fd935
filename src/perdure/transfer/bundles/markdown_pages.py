"""An agent's memory as Markdown files that a person can read, and that `perdure import` reads back."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perdure.authority.context import Context
from perdure.documents import versions
from perdure.errors import BadInput
from perdure.memory import display, reads
from perdure.records import Memory
from perdure.store.tables import agents, memories
from perdure.system import ids, values
from perdure.system.text import one_line, os_faults


def write(ctx: Context, spaces: list[int], folder: Path) -> dict[str, Any]:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"Markdown goes into a new or empty folder, and {folder} is not one")
    with ctx.store.transaction(write=False):
        files = {"identity.md": identity.value + "\n"} if (identity := versions.identity(ctx, None)) else {}
        for owner in filter(None, (agents.owner_of(ctx.store, space) for space in spaces)):
            files[_file_name(owner[1])] = "\n".join(_page(ctx.scoped(owner[1]))) + "\n"
    with os_faults(f"cannot write {folder}"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    return {"path": str(folder), "counts": {"file": len(files)}}


def _file_name(scope: str | None) -> str:
    """The hash keeps apart scopes that differ only in what a file name cannot have."""
    if scope is None:
        return "memories.md"
    return f"scope-{re.sub(r'[^A-Za-z0-9]+', '-', scope)[:40]}-{ids.derived('', scope)[:8]}.md"


def _text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>#|&~])", r"\\\1", one_line(" ".join(text.split())))


def _page(ctx: Context) -> Iterator[str]:
    yield f"# Memories of {_text(ctx.agent.name)}" + (f", scope {_text(ctx.scope)}" if ctx.scope else "")
    for kind in memories.KINDS:
        own = [
            one
            for one in reads.every(ctx, reads.filter_of(ctx, kind=kind))
            if (one.agent, one.scope) == (ctx.agent.name, ctx.scope)
        ]
        if own:
            yield from ("", f"## {kind.capitalize()}", "", *map(_item, own))


def _item(one: Memory) -> str:
    value = None if one.value is None else values.as_text(one.value)
    shown = display.describe(one)
    grounds = {"the agent's reading of it": shown.reading, "proof": shown.proof, "in doubt": shown.doubt}
    grounds["outdated"] = shown.outdated
    details = {"key": one.key, "value": value, "said by": one.speaker, **grounds}
    below = "".join(f"\n  - {name}: {_text(detail)}" for name, detail in details.items() if detail)
    below += _exact(one, shown.headline)
    return f"- **{one.status}**, {one.created_at:%Y-%m-%d}: {_text(shown.headline)} (`{ids.short(one.id)}`){below}"


def _exact(one: Memory, headline: str) -> str:
    """What the page does not show as it is stored, in a comment that `perdure import` reads."""
    exact = {
        "text": None if one.text == one_line(" ".join(headline.split())) else one.text,
        "quote": one.quote,
        "value": one.value,
        "occurred": one.occurred and one.occurred.isoformat(),
        "thread": one.thread,
        "meta": one.meta or None,
    }
    if not (given := {name: value for name, value in exact.items() if value is not None}):
        return ""
    # Escaped, so that no text can end the comment or be taken for markup.
    spelled = re.sub(r"[<>`*]|\](?=\()", lambda mark: f"\\u{ord(mark[0]):04x}", json.dumps(given, default=dict))
    return f"\n  <!-- {spelled} -->"
