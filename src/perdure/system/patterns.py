"""Regular expressions that a user wrote."""

from __future__ import annotations

import math
import re
from typing import Any

from perdure.errors import BadInput, TooLarge

_MOST_REPEATS = 100_000


def compiled(pattern: str, what: str) -> Any:
    # `regex` rather than `re`, which cannot be stopped once a pattern starts to backtrack without end.
    import regex

    # It unrolls counted repeats as it compiles, and that cannot be stopped.
    counts = sorted(int(count) for count in re.findall(r"\{(\d{1,9})", pattern))
    if math.prod(counts[-(1 + len(re.findall(r"\)\{", pattern))) :]) > _MOST_REPEATS:
        raise TooLarge(f"{what} repeats something more than {_MOST_REPEATS:,} times, the limit")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise BadInput(f"{what} is not a valid regular expression: {error}") from None
