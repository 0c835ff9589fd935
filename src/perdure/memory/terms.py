"""The terms that text is found by, in any script: folded, stemmed, and in pairs where there are no spaces.

A name such as `reloadShippingRates` is found whole and by its words. A memory's day is among its terms too.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from datetime import date
from functools import cache, lru_cache
from typing import Any

from perdure.memory import dates
from perdure.store.tables.memories import MemoryRow
from perdure.system import values

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: written without spaces, or with endings joined to the word.
_UNSPACED = (
    "\u0e01-\u0e4e\u0e81-\u0ecd\u1000-\u103f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff"
    "\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003134f"
)
_INDIC = "\u0900-\u0963\u0966-\u0df4"  # `\w` leaves out their vowel signs
# Accents, and the optional vowel marks of Hebrew and Arabic.
_MARKS = "[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670\u200c\u200d]"
_LETTERS = str.maketrans({"ø": "o", "đ": "d", "ł": "l", "ı": "i", "æ": "ae", "œ": "oe", "ð": "d", "þ": "th"})
_ASCII_WORDS = re.compile(r"[cf](?:\+\+|#)(?![a-z])|[a-z0-9]+")
_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z]{2})|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_LONGEST = 64
_LANGUAGES = (
    (0x250, "english"),
    (0x400, "greek"),
    (0x530, "russian"),
    (0x600, None),
    (0x700, "arabic"),
    (0x900, None),
    (0x980, "hindi"),
)
STOP_WORDS = frozenset(
    """a about after again all also am an and any are as at be because been before being between both but by can could
    d did didn do does doesn doing don during each few for from had has have having he her here hers him his how i if
    in into is isn it its just ll m me more most my no nor not of off on once only or other our out over own re s same
    she should so some such t than that the their them then there these they this those through to too under until up
    us ve very was wasn we were what when where which while who whom whose why will with would you your""".split()  # noqa: SIM905
)


@cache
def _any_words() -> re.Pattern[str]:
    return re.compile(f"([{_UNSPACED}]+)|([cf](?:[+][+]|#)(?![a-z])|(?:[^\\W_{_UNSPACED}]|[{_INDIC}])+)")


@cache
def _stemmers() -> Callable[[str], Any]:
    """Makes one for a language. None is shared, since those in pure Python are not safe across threads."""
    try:
        from Stemmer import Stemmer as stemmer
    except ModuleNotFoundError:  # the same algorithms, for a Python that PyStemmer has no wheel for
        from snowballstemmer import stemmer
    return stemmer  # type: ignore[no-any-return]


@lru_cache(maxsize=1 << 15)
def _stem(word: str) -> str:
    """A word's script chooses its stemmer, since nothing tells its language."""
    language = next((name for end, name in _LANGUAGES if ord(word[0]) < end), None)
    return str(_stemmers()(language).stemWord(word) or word) if language and not any(map(str.isdigit, word)) else word


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = re.sub(_MARKS, "", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_LETTERS)


def _pieces(text: str) -> list[tuple[str, str]]:
    """Each piece is a run of unspaced script or a word, with the other of the two empty."""
    if not text.islower() and _JOINT.search(text):
        text = re.sub(
            r"[A-Za-z0-9]{3,80}",
            lambda word: f"{word[0]} {parts}" if (parts := _JOINT.sub(" ", word[0])) != word[0] else parts,
            text,
        )
    folded = fold(text)
    return [("", word) for word in _ASCII_WORDS.findall(folded)] if folded.isascii() else _any_words().findall(folded)


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run) - 1)]


def of_text(text: str) -> list[str]:
    terms: list[str] = []
    for run, word in _pieces(text):
        if word:
            terms.append(_stem(word[:_LONGEST]))
        else:
            terms += [*run, *_pairs(run)]
    return terms


def of_speaker(name: str) -> list[str]:
    """Marked, so that they tell who spoke from who was spoken of."""
    return ["^" + term for term in of_text(name)]


def of_memory(row: MemoryRow, day: date | None = None) -> str:
    """Its text; what its key, value and speaker add to that; and the day on which it occurred."""
    terms = of_text(row.text)
    beside = [part for part in (row.key, row.value, row.speaker) if part is not None]
    if beside:
        known = set(terms)
        terms += [term for term in of_text(" ".join(map(values.as_text, beside))) if term not in known]
    terms += of_speaker(row.speaker) if row.speaker else []
    return " ".join(terms + dates.terms_of(day) if day else terms)


def of_query(query: str, *, or_stop_words: bool = True) -> list[str]:
    """The distinct terms to search for. Stop words count only when there is nothing else."""
    pieces = _pieces(query)
    names = {name.lower() for name in re.findall(r"(?<=[a-z,] )[A-Z][a-z]+", query)}  # Will, Don
    terms: list[str] = []
    for run, word in [
        piece for piece in pieces if piece[1] in names or piece[1] not in STOP_WORDS
    ] or pieces * or_stop_words:
        terms += [_stem(word[:_LONGEST])] if word else _pairs(run) or [run]
    return list(dict.fromkeys(terms))
