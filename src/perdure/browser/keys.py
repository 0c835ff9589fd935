"""The keys of submissions, and what the actions under them say about sending a form now.

    browser:PACKET:ADDRESS values DIGEST    a form with these values
    browser:PACKET:ORIGIN row DIGEST        a row with these cells
    browser:PACKET:ADDRESS                  a form that was blocked before it had values, or that release 0.1.0 sent

A step of a form has ` step N` after the address or the row. A key that is taken, by an action with other checks or by a
step that was sent, goes on as `KEY (2)`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from perdure.actions.request import id_for_key
from perdure.authority.context import Context
from perdure.browser import addresses
from perdure.browser.forms import Form
from perdure.browser.pages import Mask
from perdure.browser.sheets import Row
from perdure.store.tables import actions
from perdure.store.tables.actions import ActionRow
from perdure.system import limits, secrets, values

KEY = "browser:"
CONFIRMATION = "perdure.confirmation"
_LONGEST = limits.NAME_CHARS - 80  # of a key's start, so that there is room for the rest
_VALUES = re.compile(r"values ([0-9a-f]{16})(?:-([0-9a-f]{4})([0-9a-f]{12}))?")
_ENTERED = re.compile(r'^[=!] ("(?:[^"\\]|\\.)*"): ("(?:[^"\\]|\\.)*")', re.MULTILINE)


class Earlier(NamedTuple):
    """`why` is `same`, `unsettled` for other values with no verdict, or `unrecorded` if its values are not known."""

    row: ActionRow
    why: str = "same"


def of_address(packet: str, url: str, mask: Mask) -> str:
    """The secret screen masks a key only as it is stored, so the action's id does not depend on the screen."""
    key = f"{KEY}{packet}:{mask.address(addresses.canonical(url), screened=False)}"
    return key if len(key) <= _LONGEST else f"{KEY}{packet}:{addresses.origin_of(url)}/…{values.digest(key)[:20]}"


def of_row(packet: str, url: str, row: Row) -> str:
    return f"{KEY}{packet}:{addresses.origin_of(url)} row {row.digest}"


def row_digests(ctx: Context, packet: str) -> set[str]:
    """Of the rows that have an action."""
    return {start_of(one).partition(" row ")[2] for one in mentioning(ctx, f"{KEY}{packet}:")}


def released(packet: str, url: str, mask: Mask) -> str:
    """The one key that release 0.1.0 had for all that a packet sent to an address."""
    key = f"{KEY}{packet}:{mask.address(addresses.canonical(url))}"
    return key if len(key) <= limits.NAME_CHARS else f"{key[:400]}…{values.digest(key)[:20]}"


def values_mark(form: Form, url: str, secret: str) -> str:
    """Sensitive values are digested apart, with the store's private key, of which the mark has a sign."""
    whole = addresses.canonical(url)
    address = form.mask.address(whole, screened=False)
    mark = f"values {values.digest([address, form.values(sensitive=False)])[:16]}"
    if hidden := form.values(sensitive=True) + [whole] * (address != whole):
        mark += f"-{values.digest(secret)[:4]}{values.digest([secret, hidden])[:12]}"
    return mark


def state_mark(form: Form) -> str:
    return f"form state {form.state[:20]}"


def is_of_a_form(row: ActionRow) -> bool:
    """Anyone can give an action such a key, but not these terms. One that came from another store has none."""
    return row.terms.web_form or row.terms.lost or row.checks == [{"custom": CONFIRMATION, "args": [row.id]}]


def start_of(row: ActionRow) -> str:
    """The part of its key that names the address or the row."""
    return re.split(r" (?:values|step|\()", row.key or "")[0]


def result_of(row: ActionRow) -> dict[str, Any]:
    return row.result if isinstance(row.result, dict) else {}


def is_step(row: ActionRow) -> bool:
    """A step that the site answered with the confirmation was the whole form."""
    return " step " in (row.key or "") and not result_of(row).get("confirmed")


def stands(row: ActionRow) -> bool:
    """Whether its attempt may have left a record at the site."""
    if not row.attempts or row.free or not is_of_a_form(row):
        return False
    if is_step(row) and (row.status == "verified" or result_of(row).get("turned_away")):
        return False
    return row.standing != ("refuted", "unchanged") or row.terms.at_most_once or row.terms.lost


def chain(ctx: Context, key: str) -> Iterator[tuple[str, ActionRow | None]]:
    """`key` and those that go on from it, up to the first that has no action."""
    for number in itertools.count(1):
        one = key if number == 1 else f"{key} ({number})"
        yield one, (row := actions.TABLE.get(ctx.store, id_for_key(ctx, one)))
        if row is None:
            return


def mentioning(ctx: Context, text: str, column: str = "key") -> list[ActionRow]:
    found = actions.TABLE.mentioning(ctx.store, ctx.space, column, text)
    return sorted(filter(is_of_a_form, found), key=lambda row: row.n)


def under(ctx: Context, base: str, *others: str) -> list[ActionRow]:
    """The actions of a row or an address, oldest first. One that was erased is found only by its id."""
    found = {row.id: row for key in (base, *others) for _, row in chain(ctx, key) if row and is_of_a_form(row)}
    for row in mentioning(ctx, re.split(r"[?#\[]", secrets.mask(base))[0]):
        stored = start_of(row)
        # A mask in a path could stand for the name of any other page.
        masks_values = stored.count(secrets.MASK) == stored.count("=" + secrets.MASK)
        if stored in (base, secrets.mask(base)) or (masks_values and secrets.may_stand_for(stored, base)):
            found[row.id] = row
    return sorted(found.values(), key=lambda row: row.n)


def _compare(row: ActionRow, mark: str, form: Form) -> str | None:
    """None if it is certain that the action sent other values."""
    command = row.terms.command or ""
    theirs = _VALUES.search((row.key or "").partition(" ")[2]) or _VALUES.search(command.rpartition("\n")[2])
    if theirs and (ours := _VALUES.search(mark)):
        if theirs[1] != ours[1] or (theirs[2] == ours[2] and theirs[3] != ours[3]):
            return None
        return "same" if theirs[0] == ours[0] else "unrecorded"
    # Release 0.1.0 kept only the lines that the operator was shown.
    then, now = (_shown(text) for text in (command, secrets.mask("\n".join(form.difference()))))
    if any(then[label] != now[label] for label in then.keys() & now.keys()):
        return None
    return "same" if then == now and command and secrets.MASK not in command else "unrecorded"


def _shown(difference: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for label, value in _ENTERED.findall(difference):
        found.setdefault(label, []).append(value)
    return {label: texts for label, texts in found.items() if secrets.MASK not in str(texts)}


def earlier(
    ctx: Context, key: str, beside: Sequence[ActionRow], form: Form, mark: str, *, is_row: bool
) -> Earlier | None:
    """The attempt for which this form must not be sent. `beside` are those of its address, or of its row."""
    exact = [row for _, row in chain(ctx, key) if row] if " step " not in key else []
    if same := next(filter(stands, [*exact, *mentioning(ctx, state_mark(form), "terms")]), None):
        return Earlier(same)
    for row in filter(stands, beside):
        if why := "same" if is_row else _compare(row, mark, form):
            return Earlier(row, why)
        if row.status != "verified":  # these may be its values, mended
            return Earlier(row, "unsettled")
    # A row has another key once its file gains a column, though the form gets the same values.
    packet = ":".join(key.split(":")[:2]) + ":"
    for row in filter(stands, mentioning(ctx, mark.partition("-")[0], "terms") if " step " not in key else ()):
        if (row.key or "").startswith(packet) and (why := _compare(row, mark, form)):
            return Earlier(row, why)
    return None


def was_sent_to(ctx: Context, mask: Mask, url: str) -> bool:
    """Whether a form went to this very address by GET. The page that answered it shows that address."""
    return "?" in url and any(map(stands, mentioning(ctx, address_mark(mask, url), "result")))


def address_mark(mask: Mask, url: str) -> str:
    return values.digest(addresses.canonical(mask.address(url)))[:20]
