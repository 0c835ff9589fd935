"""Attempts that were cut off, and so may still land: how to know one, and how much longer it has."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from perdure.actions.tools import Outcome
from perdure.checks.base import Check
from perdure.store.tables.actions import ActionRow
from perdure.system import stopwatch

# Libraries share no class for these, so an error is known by the names of its classes or by its words.
_CLASSES = (
    r"Time[d]?[Oo]ut|Deadline|Cancel|Interrupted|Abort|Disconnect|BrokenPipe|IncompleteRead|EOF|"
    r"Connection(?:Reset|Closed|Lost|Done)|ProtocolError|ChunkedEncoding|ReadError|WriteError|PayloadError"
)
_WORDS = (
    r"(?i)\btime[d]?[ -]?out|deadline exceeded|cancell?ed|hang[ -]?up|hung up|broken pipe|unexpected eof|empty reply|"
    r"connection (?:\w+ ){0,3}(?:reset|closed|lost|dropped|aborted|broken|error)|(?:lost|closed) (?:the )?connection|"
    r"disconnected|econnreset|etimedout|bad gateway|gateway time|(?:http|status|error|code)\W{0,3}50[24]\b"
)
# curl's for an answer that came in part, late or not at all; `timeout`'s; a shell's for a signal; ssh's.
_EXIT_CODES = (18, 28, 52, 55, 56, 124, 129, 130, 137, 141, 143, 255)
_TEXT_CHARS = 2_000


def _chain(error: BaseException | None, depth: int = 8) -> Iterator[BaseException]:
    if error is not None and depth:
        yield error
        for inner in (error.__cause__ or error.__context__, *getattr(error, "exceptions", ())[:4]):
            yield from _chain(inner, depth - 1) if isinstance(inner, BaseException) else ()


def was_cut_off(outcome: Outcome) -> bool:
    """Whether a tool that failed ended in a timeout, a cancellation or a lost connection."""
    errors, texts = [], [outcome.error or ""]
    with suppress(Exception):  # an error's own attributes may raise
        errors = [*_chain(outcome.exception)]
        texts += [str(error) for error in errors]
    names = " ".join(kind.__name__ for error in errors for kind in type(error).__mro__)
    if re.search(_CLASSES, names):
        return True
    if "ConnectionRefusedError" in names:
        return False  # nothing was sent
    if "ConnectionError" in names:
        return True
    if isinstance(result := outcome.value, dict) and "exit" in result:
        code = result["exit"]
        if code is None or code in _EXIT_CODES or (isinstance(code, int) and code < 0):
            return True
        texts.append(str(result.get("stderr"))[-_TEXT_CHARS:])
    return any(re.search(_WORDS, text[:_TEXT_CHARS]) for text in texts)


def outlives_its_owner(row: ActionRow) -> bool:
    """Whether a killed attempt may still land. In local files it cannot, once its processes are ended."""
    return not all(check.reads_this_disk for check in map(Check.stored, row.checks))


def seconds_left(row: ActionRow) -> float:
    """For how much longer the last attempt may land. A host that did not see it cut off starts to count here."""
    if row.terms.cut_off is None:
        return 0
    row.terms.cut_off = stopwatch.marked(row.terms.cut_off)
    return max(0, row.terms.in_flight - (stopwatch.elapsed(row.terms.cut_off) or 0))
