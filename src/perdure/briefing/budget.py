"""Fitting sections of lines into a number of tokens."""

from __future__ import annotations

import re

from perdure.memory.echo import HEADINGS, LEFT_OUT
from perdure.records import Briefing
from perdure.structs import Struct
from perdure.system import values

_WIDE = "[\u1100-\u11ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U000323af]"
_SHORTEST_LINE_TOKENS = 12
_MOST_TOKENS = 10_000_000


def valid(budget: int) -> int:
    return values.whole(budget, "budget", 1, _MOST_TOKENS)


def most_lines(budget: int) -> int:
    return budget // _SHORTEST_LINE_TOKENS + 1


def quarters(text: str) -> int:
    """Estimated quarter tokens: one for a character, and four for one of Chinese, Japanese or Korean."""
    return len(text) if text.isascii() else len(text) + 3 * re.subn(_WIDE, "", text)[1]


class Section(Struct, kw_only=False):
    name: str
    lines: list[str]
    share: float  # of the budget that it may take before the others have had their turn
    total: int = 0  # how many there are, where `lines` has only some of them
    by_need: list[int] | None = None  # the order in which to keep its lines, if not their own
    unbroken: bool = False  # stop at the first line that does not fit, rather than try later ones
    stable: bool = False  # it gets its share first and no more, so nothing else can move where it is cut
    kept: set[int] = set()

    def take(self, allowance: float, room: int, *, at_least_one: bool) -> int:
        """Keep what fits in both the allowance and the room. Returns what that cost."""
        spent = 0
        for place in range(len(self.lines)) if self.by_need is None else self.by_need:
            if place in self.kept:
                continue
            cost = quarters(self.lines[place]) + 3 + (0 if self.kept else quarters(HEADINGS[self.name]) + 5)
            if spent + cost <= room and (spent + cost <= allowance or (at_least_one and not self.kept)):
                self.kept.add(place)
                spent += cost
            elif self.unbroken:
                break
        return spent


def fit(heading: str, sections: list[Section], budget: int, *, priority: list[str]) -> Briefing:
    """Sections print in their own order, and are filled in that of `priority`: first to their share, then on."""
    totals = {section.name: max(section.total, len(section.lines)) for section in sections}
    room = budget * 4 - quarters(heading) - quarters(_left_out(totals)) - 2
    ranked = sorted(sections, key=lambda section: priority.index(section.name))
    unused = 0.0
    for section in (section for section in ranked if section.stable):
        allowance = budget * 4 * section.share + unused
        spent = section.take(allowance, room, at_least_one=False)
        room, unused = room - spent, allowance - spent
    for first_pass in (True, False):
        for section in (section for section in ranked if not section.stable):
            room -= section.take(budget * 4 * section.share if first_pass else room, room, at_least_one=first_pass)
    kept = {section.name: [section.lines[place] for place in sorted(section.kept)] for section in sections}
    omitted = {name: totals[name] - len(lines) for name, lines in kept.items() if totals[name] > len(lines)}
    blocks = [heading]
    for name, lines in kept.items():
        if lines:
            blocks.append("\n".join([f"## {HEADINGS[name]}", *(one if one[0] == ">" else f"- {one}" for one in lines)]))
    text = "\n\n".join([*blocks, _left_out(omitted)] if omitted else blocks)
    if quarters(text) > budget * 4:  # a budget too small for even the heading and the count
        text = f"({sum(omitted.values()):,} lines left out)"[: budget * 4]
    return Briefing(text=text, sections=kept, tokens=-(-quarters(text) // 4), omitted=omitted)


def _left_out(counts: dict[str, int]) -> str:
    return LEFT_OUT + ", ".join(f"{count:,} of {name}" for name, count in counts.items() if count) + "."
