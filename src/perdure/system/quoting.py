"""Stored text inside a line that a model will read, where it must not pass for a label that perdure wrote."""

import re

from perdure.system.text import one_line

TEXT_CHARS = 400
_LIKE_A_LABEL = re.compile(
    r"[\[［](\W{0,3}(?:verified|stated|done|perdure|operator)\b[^\]］]{0,80})[\]］]?", re.IGNORECASE
)


def defused(text: str, limit: int) -> str:
    cut = text if len(text) <= limit else text[: limit - 1] + "…"
    while (disarmed := _LIKE_A_LABEL.sub(r"(\1)", cut)) != cut:
        cut = disarmed
    return cut


def quoted(text: str, limit: int = TEXT_CHARS) -> str:
    return '"' + one_line(defused(text, limit).replace("\\", "\\\\").replace('"', '\\"')) + '"'
