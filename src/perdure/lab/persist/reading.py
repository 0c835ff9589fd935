"""What the four evaluators share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from perdure.lab.sealing import Row

SCRIPTED_CAVEAT = "The agent is scripted: this shows what the runtime delivers, and not what a model would do."


def grouped(rows: Sequence[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def mostly_unusable(rows: Sequence[Row]) -> bool:
    own = [row for row in rows if not row["agent"].startswith("scripted/")]
    return sum(row["unusable"] for row in own) * 2 > sum(row["rounds"] for row in own)


def caveats(rows: Sequence[Row]) -> list[str]:
    if mostly_unusable(rows):
        return ["Most of the model's replies could not be parsed, so this run failed and its figures mean nothing."]
    return [SCRIPTED_CAVEAT] if all(row["agent"].startswith("scripted/") for row in rows) else []
