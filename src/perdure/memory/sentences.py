"""Whether a sentence says that something has a value, or only mentions that value. It goes by English words.

A wrong answer stores nothing as verified: it only decides whether the caller is given the fact, or told of a dispute.
"""

from __future__ import annotations

import re

_CLAUSE_ENDS = (
    r"\bfrom\b[^;]*?\bto\b|\b(?:was|were) (?:\w+ed|set) to\b|[;!?()]|[.,](?!\d)|\b(?:but|and|so|because|now)\b"
)
_DENIALS = (
    r"\b(?:no|not|never|neither|nor|cannot|was|were|had|used to|formerly|previously|old|former|previous|from|"
    r"instead of|than|except|any ?more|wrong|incorrect|outdated|obsolete|stopped|if|whether|unless|"
    r"would|will|might|above|below)\b|n['’]t\b|≠"
)


def _marked(text: str, spelled: str) -> str:
    return re.sub(rf"(?<![\w.]){re.escape(spelled)}(?!\.?\w)", "\0", text) if spelled else text


def mentions(text: str, spelled: str) -> bool:
    return _marked(text, spelled) != text


def asserts(text: str, spelled: str) -> bool:
    """Some clause has the value, and no word that denies it, or that puts it in the past or the future."""
    clauses = re.split(_CLAUSE_ENDS, _marked(text, spelled).replace("!=", "≠").lower())
    return any("\0" in clause and not re.search(_DENIALS, clause) for clause in clauses)
