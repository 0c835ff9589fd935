"""What a service's answer says about itself: that it is an error, or that it is one page of several.

These are the usual conventions. They apply to all that is not a file: a URL, a command's output, a custom check.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from perdure.checks import matchers
from perdure.checks.base import Check
from perdure.checks.reading import Reading, Unreadable
from perdure.structs import replace
from perdure.system import values
from perdure.system.text import storable

_ERRORS = {"error", "errors", "fault", "exception", "errorcode", "errormessage", "errormessages", "errordescription"}
_WORDS = {"message", "msg", "detail", "details", "title", "reason", "description", "hint"}
_BESIDE_AN_ERROR = {"code", "status", "statuscode", "ok", "success", "type", "instance", "path", "timestamp", "data"}
_BESIDE_AN_ERROR |= {"requestid", "traceid", "retryafter", "documentationurl", "extensions", "jsonrpc"}
_MORE = {"hasmore", "hasnextpage", "hasnext", "istruncated", "truncated", "incompleteresults", "moreresults"}
_TOKENS = {"nextpagetoken", "nextcursor", "nexttoken", "nextcontinuationtoken", "continuationtoken", "nextpage"}
_TOKENS |= {"lastevaluatedkey", "nextoffset", "nextmarker"}
_LINKS = {"next", "nextlink", "odatanextlink", "nexturl", "nextpageurl", "nextpageuri", "nextpage", "nextrecordsurl"}
_PAGING = {"page", "perpage", "pagesize", "limit", "offset", "skip", "startat", "maxresults", "currentpage"}
_TOTALS = {"totalcount", "totalresults", "totalitems", "totalelements"}
_COUNTS = _TOTALS | {"total", "count", "totalsize", "resultcount"}
_ENVELOPE = _PAGING | _MORE | _TOKENS | _LINKS | {"previous", "totalpages", "took", "query", "q", "requestid", "meta"}
_ALL_WELL = {"true", "200", "ok", "success", "list"}
_ROWS = {"results", "result", "data", "items", "records", "rows", "hits", "matches", "value", "entries", "edges"}
_ROWS |= {"nodes", "docs", "content"}
_REMARKS = {"errors", "warnings"}
_NOTICE = {"message", "detail", "code", "status", "statuscode", "retryafter", "documentationurl", "requestid"}
_QUEUED = r"(?i)\W*(?:\w+ ){0,3}(?:(?:en)?queued|accepted|pending|processing|in[ _]progress)\b"
_DEPTH = 4
_ERROR_CHARS = 2_000
_ERROR_LINE = r"(?i)\W{0,3}(?:(?:\w+ ?)?(?:error|exception)(?: \w+){0,4}:|(?:failed|unable) to |(?:could|can) ?not ).*"
# A client such as curl prints these without the status that came with them.
_REFUSAL = (
    r"(?i)authenticat|unauthori[sz]ed|forbidden|credentials|permission|denied|throttled|rate limit|too many requests|"
    r"(?:invalid|expired) token|unavailable|server error"
)
_PAGE_LINK = r"""(?i)href=["']([^"'?]*)\?(?:[^"']{0,500}[&;])?(?:page|paged|offset|cursor|after|_next)=(?![01]["'&])"""


def _plain(table: dict[str, Any]) -> dict[str, Any]:
    """`has_more`, `hasMore` and `HasMore` are one name."""
    return {_letters(name): value for name, value in table.items()}


@lru_cache(maxsize=1024)
def _letters(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def as_json(text: Any) -> Any:
    if isinstance(text, str) and text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return values.plain(json.loads(text), "it")
    return None


def _glanced(reply: Any) -> Any:
    """A short text as the JSON that it spells. Only its top is looked at, so its depths are not made plain."""
    if isinstance(reply, str) and len(reply) < _ERROR_CHARS and reply.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(reply) or reply
    return reply


def _reports_an_error(table: dict[str, Any]) -> bool:
    failed = any(table.get(name) is False for name in ("ok", "success")) or table.get("status") == "error"
    return failed or any(table.get(name) for name in _ERRORS)


def _is_only_a_notice(table: dict[str, Any]) -> bool:
    return table.keys() <= _ERRORS | _WORDS | _BESIDE_AN_ERROR and not table.get("data")


def error_in(reply: Any) -> str | None:
    """Many tools report an error as if it were their result: as one line that says so, or as a table of little else."""
    root = _glanced(reply)
    if isinstance(root, str):
        return root if len(root) < _ERROR_CHARS and re.fullmatch(_ERROR_LINE, root.strip()) else None
    if not isinstance(root, dict) or len(root) > 50:
        return None
    table = _plain(root)
    is_bare = _is_only_a_notice(table)
    return storable(values.as_text(root))[:_ERROR_CHARS] if is_bare and _reports_an_error(table) else None


def refusal_in(reply: Any) -> str | None:
    """A few words, alone or as a bare message, which say that the service would not answer."""
    root = _glanced(reply)
    if isinstance(root, dict) and len(root) < 10 and (table := _plain(root)).keys() <= _NOTICE:
        root = table.get("message", table.get("detail"))
    is_short = isinstance(root, str) and len(root) < 100 and "\n" not in root.strip()
    is_one = is_short and re.match(rf"(?i)(?:\w+ ){{0,3}}(?:{_REFUSAL.removeprefix('(?i)')})", root)
    return storable(root) if is_one else None


def says_it_is_queued(reply: Any) -> bool:
    """Whether a write's result says that its work is still to be done."""
    root = _glanced(reply)
    said = root.get("status", root.get("state")) if isinstance(root, dict) else root
    return isinstance(said, str) and re.match(_QUEUED, said[:100]) is not None


def _no_answer(root: Any) -> Unreadable:
    return Unreadable(f"an error in place of an answer: {values.as_text(root):.300}")


def refuse_an_error(root: Any, path: str | None, *, lacks_the_path: bool) -> None:
    """For an answer in which nothing was found. One whose error is what the path asks about is an answer."""
    if not isinstance(root, dict) or len(root) > 50 or re.match(r"(?i)\W*(error|fault|exception)", path or ""):
        return
    table = _plain(root)
    is_only_words = lacks_the_path and table.keys() & _WORDS and table.keys() <= _WORDS | _BESIDE_AN_ERROR - {"data"}
    if _reports_an_error(table) or is_only_words:
        raise _no_answer(root)


def screened(check: Check, reading: Reading) -> Reading:
    """A reading that a check takes whole, unless it is nothing but an error."""
    if reading.absent or reading.flawed or reading.state is not None:  # a status that the check itself asked for
        return reading
    root = reading.parsed or (reading.value if isinstance(reading.value, dict) else as_json(reading.value))
    if not isinstance(root, dict):
        is_printed = check.kind != "http" and {"contains", "matches"} & check.spec.keys() and is_a_page(reading.value)
        more = is_printed and (asks_for_a_password(reading.value) or sign_of_other_pages(reading.value))
        return replace(reading, partial=more) if more else reading
    table, wanted = _plain(root), [check.spec[name] for name in ("equals", "contains", "matches") if name in check.spec]
    asks_for_it = any(
        re.search(r"(?i)error|false", values.as_text(one)) or (isinstance(one, dict) and one.keys() <= root.keys())
        for one in wanted
    )
    is_bare = _is_only_a_notice(table)
    if is_bare and _reports_an_error(table) and not asks_for_it:
        raise _no_answer(root)
    words = " ".join(str(table[name]) for name in table.keys() & _WORDS)
    may_refuse = is_bare and wanted and check.kind != "http" and not asks_for_it and re.search(_REFUSAL, words)
    if may_refuse and not matchers.same(reading.value, check.spec.get("equals")):
        return replace(reading, partial=f"it may be a refusal: {words:.200}")
    return replace(reading, partial=more) if (more := reading.partial or sign_of_more(root)) else reading


def is_a_page(text: Any) -> bool:
    return isinstance(text, str) and re.match(r"(?i)\s*<(?:!doctype )?html\b", text) is not None


def asks_for_a_password(page: str) -> str | None:
    return "the page asks for a password" if re.search(r"""(?i)\btype=["']?password""", page) else None


def sign_of_other_pages(page: str, path: str | None = None) -> str | None:
    """Whether a web page links to itself with another page number. Its `path` may not be known."""
    links = (link[1] for link in re.finditer(_PAGE_LINK, page))
    return "it links to other pages" if any(not link or path is None or link.endswith(path) for link in links) else None


def _tables(root: Any, depth: int = _DEPTH) -> Iterator[dict[str, Any]]:
    if isinstance(root, dict) and depth and len(root) <= 200:
        yield _plain(root)
        for inner in root.values():
            yield from _tables(inner, depth - 1)


def longest_list(root: Any) -> int | None:
    return max((len(one) for table in _tables(root) for one in table.values() if isinstance(one, list)), default=None)


def _entries(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """All that is in it, at any depth, but for its errors and what is inside its lists."""
    for name, one in table.items():
        if _letters(name) not in _REMARKS:
            yield from _entries(one) if isinstance(one, dict) and one else [(_letters(name), one)]


def _is_of_an_envelope(name: str, value: Any) -> bool:
    if name in _COUNTS:
        return not value
    return str(value).lower() in _ALL_WELL if name in ("status", "ok", "success", "object") else name in _ENVELOPE


def lists_nothing(reply: Any) -> bool:
    """Whether it is a list with no row, bare or in a page's envelope. A record that has an empty list in it is not.

    Where it could be either it is unreadable, since one check would be verified by each mistake.
    """
    root = as_json(reply) if isinstance(reply, str) else reply
    if not isinstance(root, dict):
        return isinstance(root, list) and not root
    entries = [*_entries(root)]
    if any(isinstance(one, list) and one for _, one in entries):
        return False
    if any(table.get("id") is not None for table in _tables(root, 2)):
        return False
    lists = {name for name, one in entries if one == []}
    beside = [(name, one) for name, one in entries if one not in ([], None)]
    is_null = "data" in root and not beside  # as GraphQL says it
    if not (lists or is_null):
        return False
    is_bare = all(_is_of_an_envelope(*one) or (one[0] == "url" and ("object", "list") in beside) for one in beside)
    if not (is_bare or lists & _ROWS or any(name in _COUNTS and one == 0 for name, one in beside)):
        return False
    if any(map(_reports_an_error, _tables(root))):
        raise _no_answer(root)
    if not is_bare:
        raise Unreadable(
            f"it may be an empty search, or a record; name its list or a field with `at`: {values.as_text(root):.200}"
        )
    return True


def next_link(root: Any) -> str | None:
    """The address of the next page, where a page of a list gives one in its body."""
    for table in _tables(root, 2) if longest_list(root) is not None else ():
        for link in (table[name] for name in table.keys() & _LINKS):
            link = link.get("href", link.get("link")) if isinstance(link, dict) else link
            if isinstance(link, str) and re.match(r"https?://|[/?]", link):
                return link
    return None


def sign_of_more(root: Any) -> str | None:
    """Why this looks like one page of a longer list."""
    if (rows := longest_list(root)) is None:
        return None
    if next_link(root):
        return "it links to a next page"
    for table in _tables(root):
        if any(table.get(name) in (True, "true") for name in _MORE) or any(table.get(name) for name in _TOKENS):
            return "it says that there is a next page"
        names = _TOTALS | ({"total", "count"} if table.keys() & _PAGING else set())
        if totals := [table[name] for name in table.keys() & names if type(table[name]) is int and table[name] > rows]:
            return f"it lists {rows:,} of {max(totals):,}"
    return None


def have_shifted(pages: list[Any]) -> bool:
    """Whether the total changed while the pages were read, so that a row may be on two of them, or on none."""
    rows = sum(longest_list(page) or 0 for page in pages)
    names = _TOTALS | {"total", "count"}
    totals = [
        [table[name] for table in _tables(page, 2) for name in sorted(table.keys() & names) if type(table[name]) is int]
        for page in pages
    ]
    # A `count` may also be of the rows on its own page.
    return any(len(set(same)) > 1 and sum(same) != rows for same in zip(*totals, strict=False))


def joined(pages: list[Any]) -> Any:
    """Pages as one document: their lists end to end, and otherwise what the last says, which is that none follows."""
    if all(isinstance(page, list) for page in pages):
        return [item for page in pages for item in page]
    if not all(isinstance(page, dict) for page in pages):
        return pages[-1]
    names = dict.fromkeys(name for page in pages for name in page)
    nested = {name for name in names if all(isinstance(page.get(name, []), list) for page in pages)}
    return {
        name: joined([page.get(name, [] if name in nested else None) for page in pages])
        for name in names
        if name in nested or name in pages[-1]
    }
