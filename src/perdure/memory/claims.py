"""What a caller asks to have remembered, validated and given the source that its way of arriving earns."""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import date, datetime
from time import monotonic
from typing import Any, TypedDict

from perdure.authority.context import Context
from perdure.checks import parser, permissions, pins, reading
from perdure.checks.base import Check
from perdure.checks.file import File
from perdure.checks.runner import Finding
from perdure.errors import BadInput, TooLarge
from perdure.memory import anchors, doubt, echo, facts, ledger, terms
from perdure.records import MemoryStatus
from perdure.store.tables import memories
from perdure.store.tables.memories import MemoryRow
from perdure.structs import Struct, replace
from perdure.system import clock, ids, limits, secrets, values
from perdure.system.text import choice, required, suggest

# From most trusted to least. A caller can only move down this list.
STATUS_OF: dict[str, MemoryStatus] = {
    "user": "stated",
    "agent": "unverified",
    "import": "unverified",
    "external": "pending",
}
OPTIONS = (
    *("kind", "key", "value", "check", "quote", "because", "source", "confidence"),
    *("occurred", "thread", "speaker", "meta", "fresh_for", "expires", "rebind", "anchor"),
)
_TITLES = ("name", "title", "aliases", "description", "tags")


class Details(TypedDict, total=False):
    """The arguments of `remember` that `tell` and `made` pass on."""

    value: Any
    because: doubt.Premises
    source: str | None
    confidence: float | None
    occurred: clock.Moment | None
    thread: str | None
    speaker: str | None
    meta: Mapping[str, Any] | None
    fresh_for: clock.Duration | None
    expires: clock.Moment | clock.Duration | None
    rebind: bool
    anchor: bool


class Claim(Struct, kw_only=False):
    row: MemoryRow
    rebind: bool = False
    approved: bool = False  # by the operator, after it waited for that
    checking: str | None = None  # the id of the stored memory that it brings a check for
    quote: str | None = None  # words that the user is said to have said
    turn: MemoryRow | None = None  # where they must be, if not in any turn
    settled: MemoryRow | None = None  # the answer, where it is known without admission
    findings: dict[str, Finding] = {}
    vector: list[bytes] = []


def _name(options: dict[str, Any], name: str) -> str | None:
    if (value := options.get(name)) is None:
        return None
    value = required(str(value) if type(value) is int else value, f"`{name}`", limits.NAME_CHARS)
    secrets.refuse(value, f"`{name}`")
    return str(value)


def _data(options: dict[str, Any], name: str, label: str | None = None) -> Any:
    value = values.bounded(options.get(name), f"`{name}`")
    secrets.refuse(value, f"`{name}`", name=label)
    return value


def _meta(options: dict[str, Any]) -> dict[str, Any] | None:
    if not isinstance(meta := _data(options, "meta"), dict | None):
        raise BadInput(f"`meta` must be a table of JSON data, not {type(meta).__name__}")
    return meta


def build(ctx: Context, arrived_as: str, text: Any, options: dict[str, Any]) -> Claim:
    try:
        return _build(ctx, arrived_as, text, options)
    except RecursionError:  # from quoting the bad value in an error
        raise TooLarge(f"a field is nested more than {limits.NESTING} deep") from None


def _build(ctx: Context, arrived_as: str, text: Any, options: dict[str, Any]) -> Claim:
    if unknown := [name for name in options if name not in OPTIONS]:
        raise BadInput(f"a memory has no field `{unknown[0]!s:.80}`; {suggest(unknown[0], ('text', *OPTIONS))}")
    written = required(text, "the text", limits.TEXT_CHARS)
    secrets.refuse(written, "the text")
    asked = choice(options.get("source") or arrived_as, "source", (*STATUS_OF, "check"))
    source = max(arrived_as, arrived_as if asked == "check" else asked, key=list(STATUS_OF).index)
    check = None if options.get("check") is None else parser.parse(options["check"])
    key = _name(options, "key") or (check.fact if check else None)
    thread, own_words = _name(options, "thread"), echo.strip(ctx, written)
    row = MemoryRow(
        id=ids.random("m"),
        space=ctx.space,
        kind=choice(options.get("kind") or "fact", "kind", memories.KINDS),
        status=STATUS_OF[source],
        source=source,
        key=key,
        text=own_words or written,
        value=_data(options, "value", key),
        because=doubt.premises(ctx, options.get("because") or ()) or None,
        confidence=_confidence(options.get("confidence")),
        occurred=None if options.get("occurred") is None else clock.instant(options["occurred"], "occurred"),
        thread=thread,
        strand=None if thread is None else memories.strand_of(ctx.space, thread),
        speaker=_name(options, "speaker"),
        meta=_meta(options),
        fresh_for=None if options.get("fresh_for") is None else clock.seconds(options["fresh_for"], "fresh_for"),
        expires_at=_expiry(options.get("expires")),
        created_at=clock.now(),
    )
    row.content = ledger.content_hash(ctx, row.text)
    row.terms = terms.of_memory(titled(row), _day(options.get("occurred")))
    if key is not None:
        row.value_digest = reading.value_digest(ledger.wording_of(row.text) if row.value is None else row.value)
    claim = Claim(row, rebind=values.flag(options.get("rebind") or False, "rebind"))
    if claim.rebind:
        ctx.require_operator("rebind")
    if options.get("quote") is not None:
        claim.quote = required(options["quote"], "`quote`", limits.QUOTE_CHARS)
        if arrived_as != "agent" or check is not None or claim.rebind:
            raise BadInput("a `quote` is the check of a `remember`, so it goes with no `check`, `rebind` or `tell`")
    if own_words is None:
        claim.settled = echo.original(ctx, written, row)
    elif check is not None:
        row.proof = _proof(ctx, row, check, claim.rebind)
    if own_words is not None and values.flag(options.get("anchor") or False, "anchor"):
        row.anchors = anchors.take(ctx, row.text, check)
    return claim


def checking(ctx: Context, stored: MemoryRow, written: parser.CheckLike) -> Claim:
    """A stored memory said again with a check, so that admission takes the two for one."""
    check = parser.parse(written)
    if check.fact not in (None, stored.key):
        raise BadInput(
            f"a stored memory cannot take the key `{check.fact}`; drop `fact`, or `remember` it with that key"
        )
    row = replace(stored, n=0, id=ids.random("m"), source="agent", evidence=None, checked_at=None, tried_at=None)
    row.proof = _proof(ctx, row, check, rebind=False)
    return Claim(row, checking=stored.id)


def _proof(ctx: Context, row: MemoryRow, check: Check, rebind: bool) -> facts.Proof:
    permissions.admit(ctx, [check])
    live = memories.live_for_key(ctx.store, ctx.space, row.key) if row.key and not rebind else None
    inherited = live.proof.get("pins") if live and live.proof else None
    hashes = pins.take([check], permissions.place_of(ctx, ctx.stored_workspace), inherited)
    home = facts.home_for(ctx, row.key, ctx.exact_workspace, ctx.stored_workspace)
    kept = facts.proof(check, check, home, ctx.role, hashes)
    # A check that arrived with text from elsewhere is code from elsewhere.
    return kept | {"unapproved": True} if row.source in ("import", "external") else kept


def _confidence(value: object) -> float | None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1):
        raise BadInput(f"`confidence` must be a number from 0 to 1, not {value!r:.40}")
    return None if value is None else float(value)


def _expiry(given: clock.Moment | clock.Duration | None) -> float | None:
    if given is None:
        return None
    # The last day of the year 9999 ends later than a float can spell as a datetime.
    return min(clock.from_now(given, "expires", 1, clock.through), clock.instant(date.max, "expires"))


def titled(row: MemoryRow) -> MemoryRow:
    """An imported note with what its front matter calls it, so that it is found by that too."""
    meta = row.meta if row.meta and "imported_from" in row.meta else {}
    titles = [values.as_text(meta[name]) for name in _TITLES if meta.get(name)]
    return replace(row, text="\n".join([row.text, *titles])) if titles else row


def _day(occurred: clock.Moment | None) -> date | None:
    """The day as the writer's own calendar had it."""
    return datetime.fromisoformat(occurred.strip()) if isinstance(occurred, str) else occurred


def of_work(ctx: Context, path: str | os.PathLike[str], text: str | None, options: dict[str, Any]) -> Claim:
    """A claim to have made a file, which its hash proves."""
    target = File(path).target
    place = permissions.place_of(ctx, ctx.stored_workspace)
    if os.path.realpath(place.workspace / target).startswith(os.path.realpath(ctx.store.folder) + os.sep):
        raise BadInput(f"{target} is part of the store")
    try:
        sha256 = reading.file_sha256(place.path(target), monotonic() + limits.CHECK_COMMAND_SECONDS)
    except (OSError, reading.Unreadable) as error:
        raise BadInput(f"cannot read {target}: {getattr(error, 'strerror', None) or error}") from None
    meta = {**(_meta(options) or {}), "path": target, "sha256": sha256}
    fixed = {"kind": "work", "check": File(target, sha256=sha256), "meta": meta}
    return build(ctx, "agent", text or f"Made {target}", options | fixed)
