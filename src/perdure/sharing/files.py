"""The folder of shared memories, and what one of its files may say."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from perdure.authority.context import Context
from perdure.checks import parser, permissions, pins, shared
from perdure.checks.base import Check
from perdure.errors import BadInput
from perdure.memory import claims, facts
from perdure.memory.memory_file import Fields
from perdure.store.tables.memories import MemoryRow
from perdure.system import limits
from perdure.system.text import choice, one_line, suggest

FOLDER = ".shared-memories"
KINDS = ("fact", "observation", "decision", "lesson", "preference")
FROM_FILE = "shared_in"  # in the `meta` of a memory that came from a file
_FIELDS = ("text", "kind", "key", "value", "fresh_for", "check", "anchors")
_SET_BY_PERDURE = ("confined", "shows")
_FOR_AN_ATTEMPT = ("within", "timeout", "recheck")


def folder_of(ctx: Context) -> Path:
    return ctx.workspace / FOLDER


def came_from_a_file(row: MemoryRow) -> bool:
    """It did, or it is a later value that such a memory's check has read."""
    return FROM_FILE in (row.meta or {}) or bool(row.proof and row.proof["check"].get("confined", {}).get("shared"))


def draft(ctx: Context, name: str, fields: Fields) -> MemoryRow:
    """The file as an import that is not yet stored. No field can give it a higher standing, and nothing is run."""
    # Others are passed over, since a newer release may have written the file.
    if "text" not in fields:
        odd = next((one for one in fields if one not in _FIELDS), None)
        raise BadInput("it has no `text`" + (f" (for `{one_line(odd, 40)}`, {suggest(odd, _FIELDS)})" if odd else ""))
    check = _check(fields["check"]) if "check" in fields else None
    options: dict[str, Any] = {one: fields.get(one) for one in ("key", "value", "fresh_for")}
    options |= {"kind": choice(fields.get("kind", "fact"), "kind", KINDS), "meta": {FROM_FILE: f"{FOLDER}/{name}"}}
    options["key"] = fields.get("key", check and check.fact)
    claim = claims.build(ctx, "import", fields["text"], options)
    if claim.settled:
        raise BadInput("it only repeats a briefing")
    row = claim.row
    if items := _anchors(ctx, fields.get("anchors", [])):
        row.anchors = {"workspace": ctx.stored_workspace, "items": items}
    if check:
        row.proof = _proof(ctx, check)
        row.tried_at = row.created_at if facts.may_rerun(row.proof) else None  # the next rechecks give it its turn
    return row


def _check(written: Any) -> Check:
    table = parser.as_table(written)
    if name := next((one for one in _SET_BY_PERDURE if one in table), None):
        raise BadInput(f"`{name}` is set by perdure; leave it out")
    check = parser.parse(table)
    if "changes_by" in check.spec or check.needs_result:
        raise BadInput("only an action's check can use `changes_by` or a result")
    return check


def _proof(ctx: Context, check: Check) -> facts.Proof:
    """Its author counts as an agent, so `verified` covers what the check read and never the teammate's sentence."""
    if shared.why_it_waits(check, ctx.workspace):
        if any(shared.why_not_plain(glob, ctx.workspace) for glob in check.spec.get("pins", ())):
            raise BadInput("its check pins a file outside the workspace, or one that may hold credentials")
        hashes = pins.take([check], permissions.place_of(ctx, ctx.stored_workspace), None)
        return facts.proof(check, check, ctx.stored_workspace, "agent", hashes) | {"unapproved": True}
    check = Check.stored({name: value for name, value in check.spec.items() if name not in _FOR_AN_ATTEMPT})
    # A model at work can write such a file too, and must not read through it what its own policy denies.
    policy = ctx.policy.as_data() if ctx.policy else {"follows_store": True}
    check.spec["confined"] = {"policy": policy, "approved": False, "shared": True}
    return facts.proof(check, check, ctx.stored_workspace, "agent", None)


def _anchors(ctx: Context, items: object) -> list[dict[str, str]]:
    if not isinstance(items, list) or len(items) > limits.LIST_ITEMS:
        raise BadInput(f"`anchors` must be a list of at most {limits.LIST_ITEMS} tables")
    for item in items:
        if not isinstance(item, dict) or not item.get("path") or not all(type(one) is str for one in item.values()):
            raise BadInput("an anchor must be a table of texts, with a `path`")
        if why := shared.why_not_plain(item["path"], ctx.workspace):
            raise BadInput(f"the anchor {one_line(item['path'], 80)} {why}")
    return items


def fields_of(ctx: Context, row: MemoryRow) -> Fields:
    """What another clone needs of a memory. Its id, status, evidence and premises mean nothing there."""
    check, value = _portable(ctx, row.proof) if row.proof else None, row.value
    if check and row.key is not None and row.status == "verified":
        if row.text.startswith(f"{row.key} is ") and check.get("exists") is True and value is not None:
            # A recheck worded it, and kept a check that any value would pass.
            check = {name: one for name, one in check.items() if name != "exists"} | {"equals": value}
        if check.keys() & {"equals", "contains", "matches", "sha256", "exists"}:
            value = None  # the check says it; what was read may be a whole file
    if row.anchors and row.anchors["workspace"] != ctx.stored_workspace:
        raise BadInput("it is anchored in another workspace")
    return {
        "text": row.text,
        "kind": row.kind,
        "key": row.key,
        "value": value,
        "fresh_for": row.fresh_for,
        "check": check,
        "anchors": (row.anchors and row.anchors["items"]) or None,
    }


def _portable(ctx: Context, kept: facts.Proof) -> dict[str, Any]:
    check = Check.stored(kept["check"])
    spec = {name: value for name, value in check.spec.items() if name not in ("confined", "fact")}
    if check.shows is not None or "reads_as" in spec:
        raise BadInput("its check was derived from a tool's call, and runs only in this store")
    home = ctx.real_path(kept["workspace"])
    if check.paths == [check.target] and (path := Path(os.path.normpath(home / check.target))).is_relative_to(
        ctx.workspace
    ):
        if home != ctx.workspace or os.path.isabs(check.target):
            spec[check.kind] = path.relative_to(ctx.workspace).as_posix()
    elif check.needs_workspace and home != ctx.workspace:
        raise BadInput("its check runs in another workspace")
    return spec
