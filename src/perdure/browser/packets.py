"""Packets: facts and files that the operator approved for named origins. Each is a versioned document.

A sensitive value is not in its document, so no view of a record shows it. `sensitive.py` says where it is.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from perdure.authority.context import Context
from perdure.browser import addresses, attachments, keys, private, sensitive, sheets, templates
from perdure.browser.sheets import Row
from perdure.checks import parser, permissions, reading
from perdure.checks.references import Env
from perdure.documents import versions
from perdure.errors import BadInput, NotFound, TooLarge, WrongState
from perdure.records import Receipt
from perdure.saved_agents import manage as saved_agents
from perdure.store.tables import blobs, documents
from perdure.store.tables.documents import PACKET, QUESTION, DocumentRow
from perdure.system import clock, ids, limits, secrets, values
from perdure.system.text import os_faults, required, unix_lines

_PARTS = ("facts", "sensitive", "env", "files")
_LISTS = ("origins", "looks", "steps")
_LATER: dict[str, Any] = {"env": {}, "looks": [], "steps": [], "expect": [], "rows": None}  # not in an older packet
_STATUSES = {"pending": "draft", "current": "approved", "earlier": "revoked", "denied": "denied"}


@dataclass(frozen=True, kw_only=True)
class Packet:
    """`facts` and `rows` have a mask in place of each `sensitive` value. `env` has the variable of each that is one.

    Of the others, release 0.1.0 stored those `in_database`, and this machine lacks those that are `absent`.
    """

    id: str
    name: str
    version: int | None
    status: str
    origins: list[str]
    facts: dict[str, str]
    sensitive: list[str]
    files: dict[str, dict[str, Any]]
    confirmation: str | None
    env: dict[str, str]
    looks: list[str]
    steps: list[str]
    expect: list[dict[str, Any]]
    columns: list[str]
    rows: list[Row]
    in_database: list[str]
    absent: list[str]
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Changes:
    origins: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    sensitive: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str | Path] = field(default_factory=dict)
    confirmation: str | None = None
    without: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    looks: Sequence[str] = ()
    steps: Sequence[str] = ()
    expect: Sequence[str | Mapping[str, Any]] = ()  # these replace the packet's checks
    rows: str | Path | None = None
    sensitive_columns: Sequence[str] = ()  # of `rows`, beside those that are marked already


def _whole(row: DocumentRow) -> DocumentRow:
    row.value = _LATER | row.value
    return row


def rows_of(ctx: Context, value: dict[str, Any]) -> list[Row]:
    kept = value["rows"]
    return [Row(**one) for one in json.loads(blobs.whole(ctx.store, kept["sha256"]))] if kept else []


def columns_of(value: dict[str, Any]) -> list[str]:
    return value["rows"]["columns"] if value["rows"] else []


def public(ctx: Context, row: DocumentRow) -> Packet:
    value = _whole(row).value
    return Packet(
        id=row.id,
        name=row.name,
        version=row.version,
        status=_STATUSES[row.status],
        origins=value["origins"],
        facts=value["facts"] | dict.fromkeys([*value["sensitive"], *value["env"]], secrets.MASK),
        sensitive=sensitive.names_in(value),
        files=value["files"],
        confirmation=value["confirmation"],
        **{part: value[part] for part in ("env", "looks", "steps", "expect")},
        columns=columns_of(value),
        rows=rows_of(ctx, value),
        in_database=[*sensitive.in_database(value)],
        absent=sensitive.absent(ctx, row),
        created_at=clock.moment(row.created_at),
    )


def valid_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise BadInput(f"the name of {what} is up to 64 letters, digits and _ . -, not {name!r:.80}")
    return name


def approved(ctx: Context, name: str) -> DocumentRow | None:
    row = versions.current(ctx, ctx.space, PACKET, name)
    return row and _whole(row)


def every_approved(ctx: Context) -> list[DocumentRow]:
    return [*map(_whole, documents.with_status(ctx.store, [ctx.space], PACKET, "current"))]


def _pending(ctx: Context, kind: str, name: str) -> list[DocumentRow]:
    return [row for row in documents.with_status(ctx.store, [ctx.space], kind, "pending") if row.name == name]


def answering_draft(ctx: Context, packet: DocumentRow, fact: str) -> DocumentRow | None:
    """The packet's draft, if it has something new under this name."""
    for row in map(_whole, _pending(ctx, PACKET, packet.name)):
        if any(row.value[part].get(fact) not in (None, packet.value[part].get(fact)) for part in _PARTS):
            return row
    return None


def listed(ctx: Context) -> list[Packet]:
    """Of each packet, its last version and its draft."""
    latest = {(row.name, row.status == "pending"): row for row in documents.of_kind(ctx.store, ctx.space, PACKET)}
    for row in every_approved(ctx):  # a draft that was denied is newer
        latest[row.name, False] = row
    return [public(ctx, latest[key]) for key in sorted(latest)]


def draft(ctx: Context, name: str, changes: Changes) -> Packet:
    """The packet's draft, or else its approved version, with these changes. It replaces the draft."""
    ctx.require_operator("packet")
    valid_name(name, "a packet")
    given = (*changes.facts, *changes.sensitive, *changes.env, *changes.files)
    named = [valid_name(one, "a fact or a file") for one in given]
    if len(named) != len(set(named)):
        raise BadInput(f"`{max(named, key=named.count)}` is given twice")
    facts = {fact: _value(fact, text) for fact, text in changes.facts.items()}
    hidden = {fact: _value(fact, text) for fact, text in changes.sensitive.items()}
    files = {file: (Path(path).name, _read(path)) for file, path in changes.files.items()}
    sheet = None if changes.rows is None else _read(changes.rows)
    if changes.sensitive_columns and sheet is None:
        raise BadInput("--sensitive takes NAME=VALUE, or with --rows the name of a column, and one has no =")
    added = {
        "origins": [*map(addresses.valid_origin, changes.origins)],
        "looks": [*map(addresses.valid_look, changes.looks)],
        "steps": [" ".join(required(label, "a step's button", 200).split()) for label in changes.steps],
    }
    with attachments.adding(ctx):
        drafts = _pending(ctx, PACKET, name)
        base = next(iter(drafts), None) or approved(ctx, name)
        value = _without(_LATER | (base.value if base else {}), changes.without, named)
        value |= {part: sorted({*value[part], *added[part]}) for part in _LISTS}
        value["facts"] |= facts
        value["env"] |= {fact: Env(variable)["env"] for fact, variable in changes.env.items()}
        value["sensitive"] |= {fact: sensitive.new_reference() for fact in hidden}
        kept = private.read(ctx, base) if base else {}
        hidden = {fact: text for fact, text in kept.get("facts", {}).items() if fact in value["sensitive"]} | hidden
        cells = kept.get("cells", {}) if value["rows"] else {}
        for file, (filename, data) in files.items():
            value["files"][file] = {"filename": filename, "sha256": attachments.add(ctx, data), "bytes": len(data)}
        if sheet is not None:
            value["rows"], cells = _keep_rows(ctx, name, sheet, changes, sensitive.columns_of(value))
        if changes.confirmation is not None:
            value["confirmation"] = " ".join(required(changes.confirmation, "the confirmation", 200).split())
        if changes.expect:  # their paths start from here, whichever task uses the packet
            value["expect"] = [dict(parser.as_table(one)) for one in changes.expect]
            value["workspace"] = ctx.exact_workspace
        _require_usable(ctx, value)
        held = [*value["files"].values(), *filter(None, [value["rows"]])]
        value["contents"] = [*sensitive.in_database(value).values(), *(one["sha256"] for one in held)]
        answers = (*named, *columns_of(value))
        answered = [row for row in _pending(ctx, QUESTION, name) if row.value.get("fact") in answers]
        for row in (*drafts, *answered):
            documents.TABLE.delete(ctx.store, row)
        documents.TABLE.save(ctx.store, row := versions.draft(ctx, PACKET, name, value))
        ctx.journal("packet.drafted", row.id, text=name, answers=[one.id for one in answered] or None)
    if hidden or cells:
        private.write(ctx, row, {"facts": hidden, "cells": cells})
    else:
        private.sweep(ctx)
    return public(ctx, row)


def _keep_rows(
    ctx: Context, name: str, data: bytes, changes: Changes, marked: Sequence[str]
) -> tuple[dict[str, Any], dict[int, dict[str, str]]]:
    """Store the rows without their sensitive cells. Returns what the document has of them, and those cells."""
    marked = sorted({*marked, *map(sheets.column_name, changes.sensitive_columns)})
    columns, rows = sheets.read(data, str(changes.rows), marked)
    current, secret = approved(ctx, name), private.key(ctx)
    known = keys.row_digests(ctx, name) | {row.digest for row in (rows_of(ctx, current.value) if current else ())}

    def stored(row: Row) -> Row:
        filled = {column: cell for column, cell in row.cells.items() if cell}
        plain, keyed = values.digest(filled)[:16], values.digest([secret, filled])[:16]
        # A row stays the same row when a column is marked, or its mark is cleared.
        digest = next((one for one in (plain, keyed) if one in known), keyed if marked else plain)
        return replace(row, cells=row.cells | dict.fromkeys(filled.keys() & marked, secrets.MASK), digest=digest)

    shown = json.dumps([asdict(row if row.fault else stored(row)) for row in rows]).encode()
    cells = {row.number: {column: row.cells[column] for column in marked} for row in rows if marked and not row.fault}
    return {"columns": columns, "sensitive": marked, "sha256": attachments.add(ctx, shown)}, cells


def _value(fact: str, text: str) -> str:
    secrets.refuse(
        required(text, f"the fact `{fact}`", limits.FACT_CHARS),
        f"the fact `{fact}`",
        name=fact,
        mend="a person logs in",
    )
    return unix_lines(text)


def _read(path: str | Path) -> bytes:
    if secrets.is_secret_file(Path(path).name):
        raise BadInput(f"{path} usually holds credentials, and perdure stores none")
    with (
        os_faults(f"cannot read {path}", reading.Unreadable),
        reading.regular_file(os.fspath(path)) as (descriptor, status),
    ):
        if status.st_size > limits.BROWSER_FILE_BYTES:
            raise TooLarge(reading.too_large(str(path), limits.BROWSER_FILE_BYTES))
        return reading.read_up_to(descriptor, status.st_size)


def _without(base: dict[str, Any], removed: Sequence[str], replaced: Sequence[str]) -> dict[str, Any]:
    value: dict[str, Any] = {part: dict(base.get(part, {})) for part in _PARTS}
    value |= {part: list(base.get(part, ())) for part in _LISTS}
    value |= {part: base.get(part) for part in ("confirmation", "expect", "rows", "workspace")}
    for name in replaced:
        for part in _PARTS:
            value[part].pop(name, None)
    for name in removed:
        is_look = name.upper().startswith(("GET ", "POST "))
        name = addresses.valid_look(name) if is_look else addresses.origin_of(name) or name
        if part := next((part for part in (*_PARTS, *_LISTS) if name in base.get(part, ())), ""):
            kept = [one for one in value[part] if one != name]
            value[part] = kept if part in _LISTS else {one: value[part][one] for one in kept}
        elif name in ("expect", "rows") and value[name]:
            value[name] = _LATER[name]
        else:
            raise BadInput(f"the packet has no fact, file, origin, look or step `{name:.80}`")
    return value


def _require_usable(ctx: Context, value: dict[str, Any]) -> None:
    if not value["origins"]:
        raise BadInput("a packet is for named origins; give one with --origin")
    if (size := sum(len(value[part]) for part in (*_LISTS, *_PARTS)) + len(columns_of(value))) > limits.PACKET_ITEMS:
        raise TooLarge(f"the packet has {size:,} facts, files and origins; the limit is {limits.PACKET_ITEMS}")
    for look in value["looks"]:
        if addresses.origin_of(look.split()[1]) not in value["origins"]:
            raise BadInput(f"the look `{look:.80}` is at none of the packet's origins")
    for column in columns_of(value):
        if any(column in value[part] for part in _PARTS):
            raise BadInput(f"`{column}` is a column of the packet's rows, and cannot be a fact or a file too")
    marked = sensitive.columns_of(value)
    for template in value["expect"]:
        templates.validate(template, value["facts"], [one for one in columns_of(value) if one not in marked])
        if value["sensitive"] or marked:
            templates.require_one_value(template, [*value["sensitive"], *marked])
    # Any value will do to see that they are checks. A cell that does not fit one makes only its own row a bad one.
    sample = value["facts"] | dict.fromkeys(columns_of(value), "1")
    permissions.admit(ctx, templates.filled(value["expect"], sample), for_action=True)


def answer(ctx: Context, question: str, text: str, *, sensitive: bool = False, reads_files: bool = True) -> Packet:
    """The answer makes a draft. For a question about a file, it is the file's path."""
    ctx.require_operator("packet answer")
    row = documents.TABLE.find(ctx.store, question, [ctx.space])
    if (row.kind, row.status) != (QUESTION, "pending") or "fact" not in row.value:
        raise WrongState(f"{ids.short(row.id)} is not an open question about a fact")
    given = {row.value["fact"]: text}
    if row.value["is_file"]:
        if not reads_files:
            raise BadInput(f"a file is given on the command line: perdure packet answer {ids.short(row.id)} PATH")
        return draft(ctx, row.name, Changes(files=given))
    if packet := approved(ctx, row.name):  # a value that fitted no option is asked for again
        sensitive |= row.value["fact"] in (*packet.value["sensitive"], *packet.value["env"])
    return draft(ctx, row.name, Changes(sensitive=given) if sensitive else Changes(facts=given))


def revoke(ctx: Context, name: str) -> Packet:
    """Its draft goes too, since approving that would bring it back."""
    ctx.require_operator("packet revoke")
    with ctx.store.transaction():
        if (row := approved(ctx, name)) is None:
            raise NotFound(f"no approved packet is named {name:.80}")
        row.status = "earlier"
        documents.TABLE.save(ctx.store, row, "status")
        for one in (*_pending(ctx, PACKET, name), *(q for q in _pending(ctx, QUESTION, name) if "fact" in q.value)):
            documents.TABLE.delete(ctx.store, one)
        ctx.journal("packet.revoked", row.id, text=name)
    private.sweep(ctx)
    return public(ctx, row)


def forget(ctx: Context, name: str) -> Receipt:
    """Erase every version, with the questions, screenshots and downloads of the pages that it was used on."""
    ctx.require_operator("packet forget")
    rows = [row for kind in documents.OF_THE_BROWSER for row in documents.of_kind(ctx.store, ctx.space, kind)]
    doomed = [row.id for row in rows if name == (row.name if row.kind == PACKET else row.value.get("packet"))]
    if not doomed:
        raise NotFound(f"no packet is named {name:.80}")
    receipt = saved_agents.forget_documents(ctx, doomed)
    shown = "values that are not sensitive, in transcripts and in the approvals of submitted forms"
    receipt.cannot_reach[:0] = ["what sites have received", shown]
    return receipt
