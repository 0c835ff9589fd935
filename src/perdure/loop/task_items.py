"""A task's items, from `[[item]]` tables or from a checklist, and what must hold among them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

from perdure.checks import parser
from perdure.errors import BadInput, TooLarge
from perdure.goals import items as goal_items
from perdure.loop import checklist, variables
from perdure.loop.task_source import Source
from perdure.system import limits
from perdure.system.text import one_line, required, suggest

Place = Callable[..., AbstractContextManager[None]]  # says where bad input is; it may be given a key


@dataclass(frozen=True, kw_only=True)
class Item:
    name: str
    goal: str
    after: list[str]
    done: list[Mapping[str, Any]]
    place: Place
    is_ticked: bool = False
    has_own_pins: bool = True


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


def require_few(items: int) -> None:
    if items > limits.TASK_STEPS:
        raise TooLarge(f"the backlog has {items:,} items; the limit is {limits.TASK_STEPS:,}")


def of_checklist(task: Source, name: str, taken: list[str]) -> list[Item]:
    """Its text has no variables. An entry comes after those nested in it."""
    with task.place("", "backlog"):
        if not os.path.isfile(path := task.shown.parent / name):
            raise BadInput(f"the backlog {name} is not a file")
        entries = checklist.entries((source := Source(path)).text)
        require_few(len(entries) + len(taken))
        if not entries:
            raise BadInput(f"{name} has no checklist; write each item as a line that starts with - [ ]")
    tables, names = {}, dict[int, str]()
    for entry in entries:
        with source.place("", line=entry.line):
            tables[entry.line] = table = checklist.table_of(entry, task.path.parent)
            parser.parse_all(table["done"], "its check")
            required(table["goal"], "its text", limits.TEXT_CHARS)
            names |= {entry.line: goal_items.valid_name(table["name"])} if "name" in table else {}
    used = {*taken, *names.values()}
    for line, table in tables.items():
        used.add(names.setdefault(line, goal_items.name_for(table["goal"], used)))
    return [
        Item(
            name=names[entry.line],
            goal=variables.literal(tables[entry.line]["goal"]),
            after=[*tables[entry.line]["after"], *(names[part.line] for part in entry.parts)],
            done=[check if "command" in check else variables.literal(check) for check in tables[entry.line]["done"]],
            place=partial(source.place, "", line=entry.line),
            is_ticked=entry.is_ticked,
            has_own_pins=tables[entry.line]["has_own_pins"],
        )
        for entry in entries
    ]
