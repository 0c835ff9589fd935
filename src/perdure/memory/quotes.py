"""The check for what a person said: finding a quote among their own words."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from perdure.authority.context import Context
from perdure.memory import claims, ledger
from perdure.store.tables import journal, memories, turns
from perdure.store.tables.memories import MemoryRow

_SHORTEST_CHARS = 8
_AROUND_CHARS = 200  # of a long sentence, on each side of the quote
_PROMPTS = 200
_PASTED_WORDS = 6  # in a row; with fewer, the user may be choosing from what was offered
_PASTED_FROM_TURNS = 20
_UNSPACED = "[\u0e00-\u0e7f\u2e80-\u9fff\uac00-\ud7af]"  # scripts whose words do not end at a space
_EDGE = rf"(?:(?<!\w)|(?!\w)|(?<={_UNSPACED})|(?={_UNSPACED}))"
_ALIKE = {**dict.fromkeys("'‘’", "['‘’]"), **dict.fromkeys('"“”', '["“”]')}
_ANSWERS = "yes|yeah|yep|no|nope|not|ok|okay|sure|fine|right|true|false|thanks|please|the|and"
# Not every tag, since some hosts wrap the user's own words in one.
_ENCLOSING = "system.reminder|documents?|attachments?|file|email|context|blockquote|code|pre|(?:tool|search).results?"
_SOMEONE_ELSES = (
    rf"(?ms)(```|^~~~).*?(?:\1|\Z)|`[^`\n]+`|<({_ENCLOSING})(?:\s[^<>]*)?>.*?(?:</\2>|\Z)"
    r'|^[ \t]*>[^\n]*|(?<!\d)"[^"]*"|“[^“”]*”|„[^„“”]*[“”]|«[^«»]*»|「[^「」]*」'
    r"|(?<!\w)['‘](?=\w)(?:[^'‘’\n]|(?<=\w)['’](?=\w))*['’](?!\w)"
)
_SENTENCE_END = r"(?<!\b[A-Z])(?<!\b[DM][rs])(?<!\bMrs)(?<!e\.g)(?<!i\.e)(?<!\.)[.!?]\s+|[。！？]|\n\s*\n"


class Passage(NamedTuple):
    text: str  # whole sentences: "deploy on Friday" is a part of "never deploy on Friday"
    start: int  # of the quote itself, in the text that was searched
    end: int


def _pattern(quote: str) -> re.Pattern[str]:
    """Case, spacing, the style of quotation marks and a final stop are not what was said."""
    words = quote.strip().strip('"“”').rstrip(".!。").split()
    spelled = r"\s+".join("".join(_ALIKE.get(char) or re.escape(char) for char in word) for word in words)
    return re.compile(spelled or "(?!)", re.IGNORECASE)


def _as_whole_words(quote: str, text: str) -> Iterator[re.Match[str]]:
    """The edges have a pattern of their own, since it is too slow to compile for each quote."""
    pattern, edge, at = _pattern(quote), re.compile(_EDGE), 0
    while found := pattern.search(text, at):
        is_whole = edge.match(text, found.start()) and edge.match(text, found.end())
        if is_whole:
            yield found
        at = found.end() if is_whole else found.start() + 1


def _sentences(text: str, start: int, end: int) -> str:
    breaks = [0, *(found.end() for found in re.finditer(_SENTENCE_END, text)), len(text)]
    first, last = max(at for at in breaks if at <= start), min(at for at in breaks if at >= end)
    left, right = max(first, start - _AROUND_CHARS), min(last, end + _AROUND_CHARS)
    return "…" * (left > first) + text[left:right].strip() + "…" * (right < last)


def _says_enough(quoted: str, sentences: str, text: str, reading: str) -> bool:
    """A word or two can be found in any chat, and so would vouch for anything."""
    words = re.findall(rf"{_UNSPACED}{{1,2}}|\w+(?:['’]\w+)*", quoted)
    is_whole = len(re.findall(r"\w", quoted)) == len(re.findall(r"\w", sentences))
    if is_whole and re.fullmatch(r"[^,;:.!，。]*[?？]", sentences):  # nothing but a question
        return False
    if len(words) > 1:
        return is_whole or len(quoted) + 2 * len(re.findall(_UNSPACED, quoted)) >= _SHORTEST_CHARS
    # "Berlin." is a whole answer, if that is what the reading is about.
    is_an_answer = bool(words) and text.strip(" \n.!。") == quoted and not re.fullmatch(_ANSWERS, quoted.lower())
    return is_an_answer and any(_as_whole_words(quoted, reading))


def _is_someone_elses(text: str, start: int, end: int) -> bool:
    """Whether most of it stands in quotation marks, a block quote or a code block."""
    inside = sum(max(0, min(end, one.end()) - max(start, one.start())) for one in re.finditer(_SOMEONE_ELSES, text))
    return inside > (end - start) * 3 / 4


def locate(text: str, quote: str, reading: str) -> Passage | None:
    """Where the writer of `text` says `quote` for themselves, if it says enough to bear a reading."""
    for found in reversed([*_as_whole_words(quote, text)][-20:]):
        sentences = _sentences(text, *found.span())
        if _says_enough(found[0], sentences, text, reading) and not _is_someone_elses(text, *found.span()):
            return Passage(sentences, *found.span())
    return None


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _is_pasted(ctx: Context, turn: MemoryRow, found: Passage) -> bool:
    """Whether it lies in a run of words that a tool or the assistant had written shortly before."""
    quoted = _words(turn.text[found.start : found.end])
    lacking = max(0, _PASTED_WORDS - len(quoted))
    before = _words(turn.text[: found.start])[-lacking:] if lacking else []
    words, length = [*before, *quoted, *_words(turn.text[found.end :])[:lacking]], len(quoted) + lacking
    runs = [f" {' '.join(words[at : at + length])} " for at in range(len(words) - length + 1)]
    earlier = turns.others_said(ctx.store, turn, _PASTED_FROM_TURNS) if runs else []
    return any(run in text for text in (f" {' '.join(_words(one))} " for one in earlier) for run in runs)


def in_turn(ctx: Context, turn: MemoryRow, quote: str, reading: str) -> Passage | None:
    found = locate(turn.text, quote, reading)
    return None if found and turn.n and _is_pasted(ctx, turn, found) else found


def unstored_turn(ctx: Context, text: str, thread: str, at: float | None, speaker: str = "user") -> MemoryRow:
    """A turn for words that the caller knows to be the user's, and that no stored turn has."""
    options = {"kind": "observation", "thread": thread, "speaker": speaker, "meta": {turns.ONLY_QUOTED: True}}
    row = claims.build(ctx, "user", text, options).row
    row.occurred, row.consolidated = at, 1
    return row


def stored(ctx: Context, turn: MemoryRow) -> MemoryRow:
    if turn.n:
        return turn
    same = (one for one in memories.like(ctx.store, turn, any_key=False) if turns.is_the_users(one))
    return next(same, None) or ledger.add(ctx, turn)


def _in_prompts(ctx: Context, quote: str, reading: str) -> Iterator[tuple[MemoryRow, Passage]]:
    """A host's hooks journal what the user types, and store no turn."""
    for event in journal.latest_of(ctx.store, ctx.agent, ctx.space, "prompt.received", _PROMPTS):
        said = event.payload or {}
        if found := locate(said.get("text", ""), quote, reading):
            turn = unstored_turn(ctx, found.text, f"session {said.get('session')}"[:100], event.at.timestamp())
            if turn.live:
                yield turn, found


def find(ctx: Context, quote: str, reading: str, thread: str | None) -> tuple[MemoryRow, Passage] | None:
    """The latest time that the user said it in the caller's own scope. The turn may be one that is not yet stored."""
    # SQLite folds the case of ASCII alone, so only words that need no more can narrow the search.
    plain = {word.lower() for word in re.findall(r"\w+", quote) if word.isascii() or word.lower() == word.upper()}
    words = sorted(plain, key=len)[-12:]
    candidates = turns.latest_with(ctx.store, ctx.space, words, thread, _pattern(quote).search)
    in_turns = ((turn, found) for turn in candidates if (found := in_turn(ctx, turn, quote, reading)))
    latest = [next(in_turns, None), None if thread else next(_in_prompts(ctx, quote, reading), None)]
    return max(filter(None, latest), key=lambda pair: turns.said_at(pair[0]), default=None)
