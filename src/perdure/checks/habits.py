"""What a pairing has learned of its write, and how a derived check carries that."""

from __future__ import annotations

from typing import Any, NotRequired, TypedDict


class Asked(TypedDict):
    arg: str  # the argument that it is, or is in
    name: str  # the field that would show it
    value: Any  # a scalar; a digest stands for long or sensitive text
    many: NotRequired[bool]  # it is an item of a list


class Habit(TypedDict, total=False):
    """What a read showed of one call. Joined over calls, it is what a pairing has learned."""

    moved: dict[str, str | None]  # the fields that always changed; each with its new hash, if that never varied
    explained: list[str]  # the fields in which a value that was asked for has appeared
    places: dict[str, str]  # for a name, the field that always came to equal it
    gained: list[str]  # the names whose values have appeared
    shown: list[str]  # the names whose values were always there afterwards
    names: list[str]  # all that were given
    taken: list[str]  # the names whose values have gone from a record that stayed
    steps: list[str]  # the numbers that have moved by a value that was asked for, each with its direction
    by_value: bool  # the change was always the write's `own`
    appears: bool  # the view was always absent before
    rows: int  # the most that a listing has had


class Shows(TypedDict, total=False):
    """The `shows` of a derived check. A fact's has no `asked`, and only says which part of the reply it is about."""

    pairing: str
    schemas: str
    proven: bool
    verb: str
    asked: list[Asked]
    partly: bool  # the write may ask for more than that
    rows: list[Asked]  # if the reply is a listing, what marks the write's own
    secret: bool  # the tool is about secrets, so nothing of the reply is kept
    text: bool  # the reply is not to be parsed
    page: int  # the read's own limit on rows, or 0 if it has one that is not known
    habit: Habit
    reread: bool  # noise is still being learned
    noise: list[str]
    clocks: list[str]
    first: list[str]


def joined(habit: Habit, lesson: Habit) -> Habit:
    if not habit:
        return lesson
    moved = {field: new for field, new in habit["moved"].items() if field in lesson["moved"]}
    given = {*lesson["names"]}
    # A value that has appeared in two places has none.
    places = {
        name: field if name not in lesson["gained"] or lesson["places"].get(name) == field else ""
        for name, field in habit["places"].items()
    }
    return Habit(
        moved={field: new if new == lesson["moved"][field] else None for field, new in moved.items()},
        explained=sorted({*habit["explained"], *lesson["explained"]})[:256],
        places=lesson["places"] | places,
        gained=sorted({*habit["gained"], *lesson["gained"]})[:256],
        shown=sorted(({*habit["shown"]} - given) | ({*lesson["shown"]} - ({*habit["names"]} - {*habit["shown"]})))[
            :256
        ],
        names=sorted({*habit["names"], *given})[:256],
        taken=sorted({*habit.get("taken", ()), *lesson["taken"]})[:256],
        steps=sorted({*habit.get("steps", ()), *lesson["steps"]})[:256],
        by_value=habit["by_value"] and lesson["by_value"],
        appears=habit["appears"] and lesson["appears"],
        rows=max(habit["rows"], lesson["rows"]),
    )
