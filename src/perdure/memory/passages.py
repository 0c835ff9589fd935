"""The parts of a long text: those that are embedded, and the one that is shown for a query."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from perdure.memory import terms
from perdure.system.limits import PASSAGE_CHARS
from perdure.system.text import TEXT_CHARS

Span = tuple[int, int]
_SHOWN_CHARS = TEXT_CHARS - 4  # with its marks of omission, a briefing's line has room for it
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\s*\n\s*")


def _sentences(text: str, longest: int) -> Iterator[Span]:
    """One that is too long is cut at a space, if it has any."""
    start = 0
    for end, following in (*(found.span() for found in _SENTENCE_END.finditer(text)), (len(text), 0)):
        while end - start > longest:
            space = text.rfind(" ", start + longest // 2, start + longest)
            yield start, start + longest if space < 0 else space
            start = start + longest if space < 0 else space + 1
        if end > start:
            yield start, end
        start = following


def split(text: str) -> list[str]:
    """Whole sentences, in as few parts as fit."""
    if len(text) <= PASSAGE_CHARS:
        return [text]
    spans: list[Span] = []
    for start, end in _sentences(text, PASSAGE_CHARS // 2):
        if spans and end - spans[-1][0] <= PASSAGE_CHARS:
            start = spans.pop()[0]
        spans.append((start, end))
    return [text[start:end] for start, end in spans] if spans[1:] else [text[:PASSAGE_CHARS], text[PASSAGE_CHARS:]]


def best(text: str, weights: Mapping[str, float]) -> str:
    """The run of sentences with the most weight of distinct terms. Of equals, the first that starts with one."""
    if len(text) <= TEXT_CHARS:
        return text
    spans = [*_sentences(text, _SHOWN_CHARS // 2)]
    having = [weights.keys() & terms.of_text(text[start:end]) for start, end in spans]
    most, chosen = -1.0, (0, _SHOWN_CHARS)
    for first in [place for place, some in enumerate(having) if some] or range(len(spans))[:1]:
        last = first
        while last + 1 < len(spans) and spans[last + 1][1] - spans[first][0] <= _SHOWN_CHARS:
            last += 1
        if (weight := sum(weights[term] for term in set().union(*having[first : last + 1]))) > most + 1e-9:
            while first and spans[last][1] - spans[first - 1][0] <= _SHOWN_CHARS:  # what leads up to a last line
                first -= 1
            most, chosen = weight, (spans[first][0], spans[last][1])
    return text[slice(*chosen)]


def weight(passage: str, weights: Mapping[str, float]) -> float:
    return sum(weights[term] for term in sorted(weights.keys() & terms.of_text(passage)))


def around(text: str, place: int) -> str:
    start = max(0, min(place - _SHOWN_CHARS // 2, len(text) - _SHOWN_CHARS))
    return text if len(text) <= TEXT_CHARS else text[start : start + _SHOWN_CHARS]
