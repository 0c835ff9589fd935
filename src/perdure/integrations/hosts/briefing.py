"""The briefing that a host's session gets when it starts, and after a compaction."""

from __future__ import annotations

from collections.abc import Sequence

from perdure.authority.context import Context
from perdure.briefing import format as lines
from perdure.briefing.wake import instructions, wake
from perdure.integrations.hosts.session import State
from perdure.system import clock
from perdure.system.text import quoted

_BUDGET = 1_900  # tokens; hosts cut what a hook adds at about 10,000 characters
# Worded as facts, since a host may take orders in a hook's text for an injection.
_WHEN_TO_WRITE = (
    "perdure's `remember` tool keeps what a later session could not read from the code: a decision and its reason, "
    "a cause that was hard to find, a trap. One sentence that names its files and symbols does best.",
    "Its `sleep` tool is for stopping with work unfinished: it hands a note and the next steps to the next session.",
)


def text(ctx: Context, elsewhere: Sequence[State] = ()) -> str:
    """`elsewhere` are the commands that other sessions have open."""
    briefing = wake(ctx, budget=_BUDGET, about=None, recheck_for=1.0).text.rstrip()
    # A host replays this unchanged when a session is resumed, so the ages in it need a date.
    notes = [f"These records are as of {clock.stamp(clock.now())}."]
    for call in elsewhere[:3]:
        notes.append(f"Another session began {quoted(call['command'], 200)} {clock.age(call['at'])}; no end is known.")
    return "\n".join([briefing, *map(lines.note, (*notes, *_WHEN_TO_WRITE))])


def for_subagent(ctx: Context) -> str | None:
    return instructions(ctx, _BUDGET)
