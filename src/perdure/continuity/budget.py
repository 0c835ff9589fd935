"""Fitting sections of lines into a number of tokens."""

from __future__ import annotations

from dataclasses import dataclass

from perdure.records import Briefing

_WIDE = ((0x1100, 0x11FF), (0x2E80, 0x9FFF), (0xAC00, 0xD7AF), (0xF900, 0xFAFF), (0xFF00, 0xFFEF), (0x20000, 0x323AF))


def quarters(text: str) -> int:
    """Estimated quarter tokens: one for a character, and four for one of Chinese, Japanese or Korean."""
    if text.isascii():
        return len(text)
    return len(text) + 3 * sum(any(low <= ord(char) <= high for low, high in _WIDE) for char in text if char > "\u10ff")


@dataclass
class Section:
    name: str
    title: str
    lines: list[str]
    total: int = 0  # how many there are, where `lines` has only the first of them
    share: float = 0.1  # of the budget that it may take before the others have had their turn


def fit(heading: str, sections: list[Section], budget: int, *, priority: list[str]) -> Briefing:
    """Sections print in their own order, and are filled in that of `priority`: first to their share, then on."""
    by_name = {section.name: section for section in sections}
    totals = {section.name: max(section.total, len(section.lines)) for section in sections}
    kept: dict[str, list[str]] = {section.name: [] for section in sections}
    room = budget * 4 - quarters(heading) - quarters(_left_out(totals)) - 2
    for first_pass in (True, False):
        for name in priority:
            section, taken = by_name[name], kept[name]
            allowance = budget * 4 * section.share if first_pass else room
            for line in section.lines[len(taken) :]:
                cost = quarters(line) + 3 + (0 if taken else quarters(section.title) + 5)
                if cost > room or (taken and cost > allowance):
                    break
                taken.append(line)
                room, allowance = room - cost, allowance - cost
    omitted = {name: totals[name] - len(lines) for name, lines in kept.items() if totals[name] > len(lines)}
    blocks = [heading]
    blocks += [
        f"## {by_name[name].title}\n" + "\n".join(f"- {line}" for line in lines)
        for name, lines in kept.items()
        if lines
    ]
    text = "\n\n".join([*blocks, _left_out(omitted)] if omitted else blocks)
    if quarters(text) > budget * 4:  # a budget too small for even the heading and the count
        text = f"({sum(omitted.values()):,} lines left out)"[: budget * 4]
    return Briefing(text=text, sections=kept, tokens=-(-quarters(text) // 4), omitted=omitted)


def _left_out(counts: dict[str, int]) -> str:
    return "Left out for space: " + ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) + "."
