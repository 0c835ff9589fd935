"""Packets: facts and files that the operator approved for named origins. Each is a versioned document.

A sensitive value is not in its document, which names a salted content in its place. So no view of a record shows it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from perdure.authority.context import Context
from perdure.browser import addresses, attachments
from perdure.checks import reading
from perdure.documents import versions
from perdure.errors import BadInput, NotFound, TooLarge, WrongState
from perdure.records import Receipt
from perdure.saved_agents import manage as saved_agents
from perdure.store.tables import blobs, documents
from perdure.store.tables.documents import PACKET, QUESTION, DocumentRow
from perdure.system import clock, ids, limits, secrets
from perdure.system.text import os_faults, required, unix_lines

_SALT_BYTES = 16
_PARTS = ("facts", "sensitive", "files")
_STATUSES = {"pending": "draft", "current": "approved", "earlier": "revoked", "denied": "denied"}


@dataclass(frozen=True, kw_only=True)
class Packet:
    """`facts` has a mask in place of each `sensitive` value."""

    id: str
    name: str
    version: int | None
    status: str
    origins: list[str]
    facts: dict[str, str]
    sensitive: list[str]
    files: dict[str, dict[str, Any]]
    confirmation: str | None
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Changes:
    origins: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    sensitive: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str | Path] = field(default_factory=dict)
    confirmation: str | None = None
    without: Sequence[str] = ()


def public(_ctx: Context, row: DocumentRow) -> Packet:
    value = row.value
    return Packet(
        id=row.id,
        name=row.name,
        version=row.version,
        status=_STATUSES[row.status],
        origins=value["origins"],
        facts=value["facts"] | dict.fromkeys(value["sensitive"], secrets.MASK),
        sensitive=[*value["sensitive"]],
        files=value["files"],
        confirmation=value["confirmation"],
        created_at=clock.moment(row.created_at),
    )


def valid_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise BadInput(f"the name of {what} is up to 64 letters, digits and _ . -, not {name!r:.80}")
    return name


def approved(ctx: Context, name: str) -> DocumentRow | None:
    return versions.current(ctx, ctx.space, PACKET, name)


def every_approved(ctx: Context) -> list[DocumentRow]:
    return documents.with_status(ctx.store, [ctx.space], PACKET, "current")


def _pending(ctx: Context, kind: str, name: str) -> list[DocumentRow]:
    return [row for row in documents.with_status(ctx.store, [ctx.space], kind, "pending") if row.name == name]


def answering_draft(ctx: Context, packet: DocumentRow, fact: str) -> DocumentRow | None:
    """The packet's draft, if it has something new under this name."""
    for row in _pending(ctx, PACKET, packet.name):
        if any(row.value[part].get(fact) not in (None, packet.value[part].get(fact)) for part in _PARTS):
            return row
    return None


def listed(ctx: Context) -> list[Packet]:
    """Of each packet, its last version and its draft."""
    latest = {(row.name, row.status == "pending"): row for row in documents.of_kind(ctx.store, ctx.space, PACKET)}
    for row in every_approved(ctx):  # a draft that was denied is newer
        latest[row.name, False] = row
    return [public(ctx, latest[key]) for key in sorted(latest)]


def sensitive_values(ctx: Context, row: DocumentRow) -> dict[str, str]:
    kept = row.value["sensitive"]
    return {name: blobs.whole(ctx.store, digest)[_SALT_BYTES:].decode() for name, digest in kept.items()}


def draft(ctx: Context, name: str, changes: Changes) -> Packet:
    """The packet's draft, or else its approved version, with these changes. It replaces the draft."""
    ctx.require_operator("packet")
    valid_name(name, "a packet")
    named = [valid_name(one, "a fact or a file") for one in (*changes.facts, *changes.sensitive, *changes.files)]
    if len(named) != len(set(named)):
        raise BadInput(f"`{max(named, key=named.count)}` is given twice")
    facts = {fact: _value(fact, text) for fact, text in changes.facts.items()}
    sensitive = {fact: _value(fact, text) for fact, text in changes.sensitive.items()}
    files = {file: (Path(path).name, _read(path)) for file, path in changes.files.items()}
    with attachments.adding(ctx):
        drafts = _pending(ctx, PACKET, name)
        base = next(iter(drafts), None) or approved(ctx, name)
        value = _without(base.value if base else {}, changes.without, named)
        value["origins"] = sorted({*value["origins"], *map(addresses.valid_origin, changes.origins)})
        value["facts"] |= facts
        for fact, text in sensitive.items():
            value["sensitive"][fact] = attachments.add(ctx, os.urandom(_SALT_BYTES) + text.encode())
        for file, (filename, data) in files.items():
            value["files"][file] = {"filename": filename, "sha256": attachments.add(ctx, data), "bytes": len(data)}
        if changes.confirmation is not None:
            value["confirmation"] = " ".join(required(changes.confirmation, "the confirmation", 200).split())
        _require_usable(value)
        value["contents"] = [*value["sensitive"].values(), *(file["sha256"] for file in value["files"].values())]
        answered = [row for row in _pending(ctx, QUESTION, name) if row.value.get("fact") in named]
        for row in (*drafts, *answered):
            documents.TABLE.delete(ctx.store, row)
        documents.TABLE.save(ctx.store, row := versions.draft(ctx, PACKET, name, value))
        ctx.journal("packet.drafted", row.id, text=name, answers=[one.id for one in answered] or None)
    return public(ctx, row)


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
    tables = {part: base.get(part, {}) for part in _PARTS}
    origins = base.get("origins", [])
    gone = [addresses.origin_of(one) or one for one in removed]
    if unknown := [one for one in gone if not any(one in part for part in (origins, *tables.values()))]:
        raise BadInput(f"the packet has no fact, file or origin `{unknown[0]:.80}`")
    return {
        "origins": [one for one in origins if one not in gone],
        **{part: {k: v for k, v in table.items() if k not in (*gone, *replaced)} for part, table in tables.items()},
        "confirmation": base.get("confirmation"),
    }


def _require_usable(value: dict[str, Any]) -> None:
    if not value["origins"]:
        raise BadInput("a packet is for named origins; give one with --origin")
    if (size := sum(len(value[part]) for part in ("origins", *_PARTS))) > limits.PACKET_ITEMS:
        raise TooLarge(f"the packet has {size:,} facts, files and origins; the limit is {limits.PACKET_ITEMS}")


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
        sensitive |= row.value["fact"] in packet.value["sensitive"]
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
