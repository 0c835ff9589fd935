"""The terms of memories that format 1 stored, in which a name like `reloadShippingRates` was one word."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from perdure.authority.context import Context
from perdure.errors import Fenced, StoreError
from perdure.memory import claims, dates, terms
from perdure.store import search
from perdure.store.base import NOBODY


def catch_up(ctx: Context, spaces: Sequence[int]) -> None:
    """Once for each space, at its first search, a page to a transaction. One that is cut off goes on at the next."""
    store = ctx.store.acting_for(NOBODY)
    for space, below in search.with_old_terms(store, spaces) if store.writable else ():
        with suppress(Fenced, StoreError):  # the old terms still find most
            while below:
                with store.transaction():
                    rows = search.newest_below(store, space, below)
                    for row in rows:
                        if (
                            row.terms
                            and (now := terms.of_memory(claims.titled(row), dates.day_in(row.terms))) != row.terms
                        ):
                            search.replace_terms(store, row, now)
                    search.note_old_terms(store, space, below := rows[-1].n if rows else 0)
