"""How far a packet's rows have got, and the operator's approval of all of them at once.

A *batch* is the rows of one version of a packet, with one layout of a form: which column goes into which field, and
what the page puts into the others. Its id is a digest of all that, so an approval is for nothing that was not shown.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from perdure.actions import decisions
from perdure.authority.context import Context
from perdure.browser import addresses, control, keys, packets, templates
from perdure.browser.sheets import Row
from perdure.documents import versions
from perdure.errors import NotFound, WrongState
from perdure.store.tables import actions, documents
from perdure.store.tables.actions import ActionRow
from perdure.store.tables.documents import CONTROL, DocumentRow
from perdure.system import clock, ids, values

OPEN, SUBMITTED, IN_FLIGHT = "to send", "submitted", "in flight"
_SET_ASIDE = {"bad_row": "bad", "already_there": "already there", "denied": "denied"}
_MOST_ATTEMPTS = 3
_NAME = "batch"
_OFFER = re.compile(r"^To allow all .*: perdure browser approve-rows (b[0-9a-f]+)\n.*\Z", re.MULTILINE)

Layout = dict[str, Any]


def state(attempts: Sequence[ActionRow]) -> str:
    """Of one row, from its actions."""
    if standing := next(filter(keys.stands, attempts), None):
        return SUBMITTED if standing.status == "verified" else IN_FLIGHT if standing.is_open else "unknown"
    if (last := max(attempts, key=lambda row: row.updated_at, default=None)) is None or last.reason == "resolved":
        return OPEN
    if last.status == "blocked":
        return _SET_ASIDE.get(last.reason or "", OPEN)
    if keys.result_of(last).get("turned_away") == "errors":
        return "rejected"
    return OPEN if last.attempts < _MOST_ATTEMPTS else "failed"


def attempts_of(ctx: Context, packet: str, origin: str, rows: Iterable[Row]) -> dict[int, list[ActionRow]]:
    stored = defaultdict(list)
    for one in keys.mentioning(ctx, f"{keys.KEY}{packet}:{origin} row "):
        stored[keys.start_of(one)].append(one)
    named = {row.number: keys.of_row(packet, origin, row) for row in rows if not row.fault}
    return {
        number: stored[key] or [one for _, one in keys.chain(ctx, key) if one and keys.is_of_a_form(one)]
        for number, key in named.items()
    }


def left_behind(ctx: Context, packet: DocumentRow, url: str) -> list[str]:
    """A row that was mended has a new key, so the operator must know of those that have no verdict under the old."""
    present = {keys.of_row(packet.name, url, row) for row in packets.rows_of(ctx, packet.value)}
    return [
        f"A row that has since been changed may have been submitted: {ids.short(one.id)}"
        for one in keys.mentioning(ctx, f"{keys.KEY}{packet.name}:")
        if " row " in (one.key or "")
        and keys.stands(one)
        and one.status != "verified"
        and keys.start_of(one) not in present
    ][:5]


def lookalike(ctx: Context, packet: DocumentRow, row: Row, url: str) -> Row | None:
    """Another row that was sent, and that this row's checks may be finding: a search for P-1 finds P-10 too."""
    named = {
        name: row.cells[name].casefold() for name in templates.named_in(packet.value["expect"]) if name in row.cells
    }
    alike = [
        one
        for one in packets.rows_of(ctx, packet.value)
        if one != row and not one.fault and all(cell in one.cells[name].casefold() for name, cell in named.items())
    ]
    attempts = attempts_of(ctx, packet.name, addresses.origin_of(url) or "", alike)
    return next((one for one in alike if any(map(keys.stands, attempts[one.number]))), None)


def summary(states: Mapping[int, str]) -> str:
    """Like `submitted: 1-6, 8; rejected: 7; to send: 9-20`."""
    spans: dict[str, list[list[int]]] = defaultdict(list)
    for number, word in sorted(states.items()):
        if spans[word] and spans[word][-1][1] == number - 1:
            spans[word][-1][1] = number
        else:
            spans[word].append([number, number])
    return "; ".join(
        f"{word}: {', '.join(str(first) if first == last else f'{first}-{last}' for first, last in found)}"
        for word, found in spans.items()
    )


# Batches


@dataclass(frozen=True, kw_only=True)
class Batch:
    id: str
    packet: str
    version: int | None
    rows: int
    approved_until: datetime


def _of_packet(ctx: Context, packet: DocumentRow | None = None) -> list[DocumentRow]:
    found = documents.with_status(ctx.store, [ctx.space], CONTROL, "current")
    return [one for one in found if one.name.startswith(_NAME) and (not packet or one.value["version"] == packet.id)]


def offer(ctx: Context, packet: DocumentRow, layout: Layout) -> str:
    """Keep a batch for the operator to approve. Returns the line that tells of it."""
    batch = ids.derived("b", packet.id, values.digest(layout))[:13]
    with ctx.store.transaction():
        if versions.current(ctx, ctx.space, CONTROL, name := f"{_NAME} {batch}") is None:
            row = versions.draft(ctx, CONTROL, name, {"packet": packet.name, "version": packet.id, "layout": layout})
            row.status, row.version = "current", 1
            documents.TABLE.save(ctx.store, row)
    count = sum(not row.fault for row in packets.rows_of(ctx, packet.value))
    what = f"all {count:,} rows of {packet.name}, version {packet.version}, filled in like this"
    return f"To allow {what}: perdure browser approve-rows {batch}"


def offered_with(action: ActionRow) -> str | None:
    found = _OFFER.search(action.terms.command or "")
    return found[1] if found else None


def approve(ctx: Context, batch: str, expires_in: clock.Duration) -> Batch:
    ctx.require_operator("browser approve-rows")
    until = clock.now() + clock.seconds(expires_in, "expires_in")
    with ctx.store.transaction():
        if (row := versions.current(ctx, ctx.space, CONTROL, f"{_NAME} {batch}")) is None:
            raise NotFound(f"no batch has the id {batch:.40}; `perdure browser receipts` shows those that wait")
        if (packet := packets.approved(ctx, row.value["packet"])) is None or packet.id != row.value["version"]:
            raise WrongState(f"the packet {row.value['packet']} has changed or was revoked since that batch was shown")
        row.value |= {"until": until, "copy": control.copy_mark(ctx)}
        documents.TABLE.save(ctx.store, row, "value")
        ctx.journal("browser.rows_approved", row.id, text=f"{batch} of {packet.name}, version {packet.version}")
    for one in [*actions.listed(ctx.store, [ctx.space], ["blocked"])]:  # so that a run that waits for it goes on
        if one.reason in ("approval", "expired") and one.terms.web_form and offered_with(one) == batch:
            decisions.decide(ctx, one.id, approve_for=expires_in, seen=clock.moment(one.updated_at))
    count = sum(not one.fault for one in packets.rows_of(ctx, packet.value))
    return Batch(id=batch, packet=packet.name, version=packet.version, rows=count, approved_until=clock.moment(until))


def _fits(approved: Layout, layout: Layout, row: Row) -> bool:
    def is_alike(then: list[str], now: list[str]) -> bool:
        if then[0] == "page":  # what the page works out from a fact may differ as that fact does
            is_left = any(row.cells.get(fact) == "" for fact in then[2:])
            return now[0] == "page" and (then[1] == now[1] or then[2:] == now[2:] != [] or is_left)
        return now == ["fact", then[1]] or (now[0] != "fact" and row.cells.get(then[1]) == "")

    earlier = [pair for pair in approved["earlier"] if row.cells.get(pair[1]) != ""]
    same = (approved["where"], approved["fields"].keys(), earlier) == (
        layout["where"],
        layout["fields"].keys(),
        layout["earlier"],
    )
    return same and all(is_alike(then, layout["fields"][name]) for name, then in approved["fields"].items())


def covering(ctx: Context, packet: DocumentRow, row: Row, layout: Layout) -> str | None:
    """The approved batch that this form belongs to."""
    for one in _of_packet(ctx, packet):
        is_live = one.value.get("until", 0) > clock.now() and one.value["copy"] == control.copy_mark(ctx)
        if is_live and _fits(one.value["layout"], layout, row):
            return one.name.split()[1]
    return None


def may_go_unasked(ctx: Context, batch: str, attempts: Sequence[ActionRow]) -> bool:
    """A row that left once goes again under its batch only if the checks have found another, and have missed none."""
    if any(one.hold.denied for one in attempts) or state(attempts) not in (OPEN, "bad"):
        return False
    if not any(one.attempts and not one.free and not keys.is_step(one) for one in attempts):
        return True
    taken = [*filter(keys.stands, keys.mentioning(ctx, batch, "terms"))]
    return bool(taken) and all(one.status == "verified" and one.reason != "resolved" for one in taken)
