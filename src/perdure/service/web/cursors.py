"""Lists a page at a time. A cursor is a position, not a count, so records that arrive meanwhile repeat none."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Query

from perdure.errors import BadInput
from perdure.store import pagination
from perdure.store.tables.actions import ActionRow

T = TypeVar("T")
SIZE, LARGEST = 50, 200
RANKED = 1000  # the results of a search that can be paged through
_CURSOR = r"^[0-9]{1,18}(-[0-9]{1,18})?$"


@dataclass(frozen=True)
class Page(Generic[T]):
    """`next` is the `cursor` of the page after this one, or null on the last."""

    items: list[T]
    next: str | None


@dataclass(frozen=True)
class Window:
    limit: int = SIZE
    cursor: str | None = None

    def __post_init__(self) -> None:
        if self.cursor is not None and not re.fullmatch(_CURSOR, self.cursor):
            raise BadInput("`cursor` must be the `next` of an earlier page")

    @property
    def fetch(self) -> int:
        """One more than is shown tells whether another page follows."""
        return self.limit + 1

    @property
    def after(self) -> int:
        return int(self.cursor.partition("-")[0]) if self.cursor else 0

    @property
    def before(self) -> int:
        return self.after if self.cursor else pagination.END

    @property
    def before_change(self) -> tuple[float, int]:
        microseconds = (self.cursor or "").partition("-")[2]
        return int(microseconds or pagination.END) / 1e6, self.before

    def of(
        self,
        rows: Sequence[Any],
        view: Callable[[Any], T | None],
        position: Callable[[Any], object] = lambda row: row.n,
    ) -> Page[T]:
        """`rows` were fetched from this window. One whose view is None is left out."""
        shown = rows[: self.limit]
        items = [item for item in map(view, shown) if item is not None]
        return Page(items, str(position(shown[-1])) if len(rows) > self.limit else None)

    def within(self, items: Sequence[T]) -> Page[T]:
        """For a list that is at hand whole."""
        end = self.after + self.limit
        return Page([*items[self.after : end]], str(end) if end < len(items) else None)


def by_change(row: ActionRow) -> str:
    return f"{row.n}-{round(row.updated_at * 1e6)}"


async def _window(
    limit: Annotated[int, Query(ge=1, le=LARGEST)] = SIZE,
    cursor: Annotated[
        str | None, Query(description="The `next` of the page before.", json_schema_extra={"pattern": _CURSOR})
    ] = None,
) -> Window:
    return Window(limit, cursor)


Paged = Annotated[Window, Depends(_window)]
