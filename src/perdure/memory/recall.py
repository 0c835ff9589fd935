"""Finding memories by keyword."""

from __future__ import annotations

import math
from collections import Counter

from perdure.authority.context import Context
from perdure.errors import BadInput
from perdure.memory import terms
from perdure.store import memories, search
from perdure.store.memories import Filter, MemoryRow
from perdure.system import limits
from perdure.system.text import storable

_CANDIDATES = 200


def find(ctx: Context, query: str, allowed: Filter, limit: int) -> list[MemoryRow]:
    if not isinstance(query, str):
        raise BadInput(f"the query must be text, not {type(query).__name__}")
    query = storable(query[: limits.TEXT_CHARS]).strip()
    with ctx.store.transaction(write=False):
        if not (wanted := terms.of_query(query)):
            return memories.numbered(ctx.store, search.containing(ctx.store, query, allowed, limit) if query else [])
        size, postings = search.postings(ctx.store, allowed.spaces, wanted)
        scores: Counter[int] = Counter()
        for having in postings.values():
            scores.update(dict.fromkeys(having, math.log(1 + (size - len(having) + 0.5) / (len(having) + 0.5))))
        ranked = sorted(scores, key=lambda n: (scores[n], n), reverse=True)
        found: list[int] = []
        for start in range(0, len(ranked), _CANDIDATES):
            page = ranked[start : start + _CANDIDATES]
            passed = dict(search.passing(ctx.store, page, allowed))
            if len(found := found + [n for n in page if n in passed]) >= limit:
                break
        return memories.numbered(ctx.store, found[:limit])
