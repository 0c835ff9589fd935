"""Attempts that were cut off, and so may still land: how to know one, and how much longer it has."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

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
    r"disconnected|econnreset|etimedout|bad gateway|gateway time|(?:http|status|error|code)\W{0,3}(?:50[24]|52[04])\b"
)
_FAULT = r"(?i)internal (?:server )?error|(?:http|status|error|code)\W{0,3}500\b"
_A_CANCELLED_THING = r"(?i)((?:request|operation|call|context|task|statement) (?:was |has been )?cancell?ed)|cancell?ed"
# curl's for an answer that came in part, late or not at all; `timeout`'s; a shell's for a signal; ssh's.
_EXIT_CODES = (18, 28, 52, 55, 56, 124, 129, 130, 137, 141, 143, 255)
_ACCEPTED = 202
_GATEWAY_PAGE = r"(?i)\b50[24]\W{1,3}(?:bad gateway|gateway time)"
_CURL_GAVE_UP = (
    r"curl: \((?:18|28|52|55|56)\)|returned error: 50[24]"  # in a pipe or a script, which still exits with 0
)
_GATEWAY_GAVE_UP = (502, 504, 520, 524)  # the last two are Cloudflare's
_TEXT_CHARS = 2_000


def _chain(error: BaseException | None, depth: int = 8) -> Iterator[BaseException]:
    if error is not None and depth:
        yield error
        for inner in (error.__cause__ or error.__context__, *getattr(error, "exceptions", ())[:4]):
            yield from _chain(inner, depth - 1) if isinstance(inner, BaseException) else ()


def was_cut_off(outcome: Outcome, *, is_any_tool: bool = False) -> bool:
    """Whether a tool that failed ended in a timeout, a cancellation or a lost connection.

    With `is_any_tool`, there may be no check to go by. A refusal must then not be taken for a fault, nor the reverse.
    """
    errors, texts = [], [outcome.error or ""]
    with suppress(Exception):  # an error's own attributes may raise
        errors = [*_chain(outcome.exception)]
        texts += [str(error) for error in errors]
    if is_any_tool:
        if any(re.search(_FAULT, text[:_TEXT_CHARS]) for text in texts):
            return True
        texts = [re.sub(_A_CANCELLED_THING, r"\1", text[:_TEXT_CHARS]) for text in texts]
    names = " ".join(kind.__name__ for error in errors for kind in type(error).__mro__)
    if re.search(_CLASSES, names):
        return True
    if "ConnectionRefusedError" in names:
        return False  # nothing was sent
    if "ConnectionError" in names:
        return True
    result = outcome.value
    if isinstance(result, dict) and "exit" in result and _command_was_cut_off(result["exit"], result.get("stderr")):
        return True
    return any(map(_is_unfinished, errors)) or any(re.search(_WORDS, text[:_TEXT_CHARS]) for text in texts)


def left_work_under_way(outcome: Outcome) -> bool:
    """Whether a tool that returned gave back a sign that its effect may be yet to come."""
    if isinstance(result := outcome.value, dict):  # a client such as curl prints a gateway's page, and succeeds
        return "exit" in result and bool(
            re.search(_GATEWAY_PAGE, str(result.get("stdout"))) or re.search(_CURL_GAVE_UP, str(result.get("stderr")))
        )
    return _is_unfinished(result)


def _command_was_cut_off(code: object, stderr: object) -> bool:
    if code is None or code in _EXIT_CODES or (isinstance(code, int) and code < 0):
        return True
    said = stderr.decode(errors="replace") if isinstance(stderr, bytes) else str(stderr)
    return code != 0 and re.search(_WORDS, said[-_TEXT_CHARS:]) is not None


def _is_unfinished(thing: Any) -> bool:
    """Of a process, a future, a thread or an HTTP response, or an error that carries one, by their usual attributes."""
    if thing is None or isinstance(thing, str | int | float | list):
        return False
    with suppress(Exception):  # its attributes may raise
        if hasattr(thing, "returncode"):
            code = thing.poll() if hasattr(thing, "poll") else thing.returncode
            return _command_was_cut_off(code, getattr(thing, "stderr", None))
        if hasattr(thing, "add_done_callback"):
            return not thing.done()
        if hasattr(thing, "is_alive"):
            return thing.is_alive() is True
        if hasattr(thing, "successful"):  # what a process pool's `apply_async` gives
            return not thing.ready()
        statuses = (
            getattr(one, name, None)
            for one in (thing, getattr(thing, "response", None))
            for name in ("status_code", "status")
        )
        return any(status in (_ACCEPTED, *_GATEWAY_GAVE_UP) for status in statuses)
    return False


def outlives_its_owner(row: ActionRow) -> bool:
    """Whether a killed attempt may still land. In local files it cannot, once its processes are ended."""
    if row.terms.web_form:  # the site's server writes, even if the check reads that server's file
        return True
    return not all(check.reads_this_disk for check in map(Check.stored, row.checks))


def seconds_left(row: ActionRow) -> float:
    """For how much longer the last attempt may land. A host that did not see it cut off starts to count here."""
    if row.terms.cut_off is None:
        return 0
    row.terms.cut_off = stopwatch.marked(row.terms.cut_off)
    return max(0, row.terms.in_flight - (stopwatch.elapsed(row.terms.cut_off) or 0))
