"""A task's items, from `[[item]]` tables or from a checklist, and what must hold among them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from perdure.errors import BadInput
from perdure.system.text import one_line, suggest

Place = Callable[..., AbstractContextManager[None]]  # says where bad input is; it may be given a key


@dataclass(frozen=True, kw_only=True)
class Item:
    name: str
    goal: str
    after: list[str]
    done: list[Mapping[str, Any]]
    place: Place
    is_ticked: bool = False


def require_an_order(items: Sequence[Item]) -> None:
    named: dict[str, Item] = {}
    for item in items:
        with item.place("name"):
            if named.setdefault(item.name, item) is not item:
                raise BadInput(f"an earlier item is named `{item.name}` too")
    for item in items:
        with item.place("after"):
            if (unknown := next((name for name in item.after if name not in named), None)) is not None:
                raise BadInput(f"no item is named `{unknown:.80}`; {one_line(suggest(unknown, named), 300)}")
    try:
        TopologicalSorter({item.name: item.after for item in items}).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        with named[circle[0]].place("after"):
            raise BadInput(f"its order is a cycle: {one_line(' after '.join(circle), 300)}") from None
