"""The briefing that a host's session gets when it starts, and after a compaction."""

from __future__ import annotations

from collections.abc import Sequence

from perdure.authority.context import Context
from perdure.briefing import format as lines
from perdure.briefing.wake import wake
from perdure.integrations.hosts.session import State
from perdure.system import clock
from perdure.system.quoting import quoted

_BUDGET = 1_900  # tokens; hosts cut what a hook adds at about 10,000 characters


def text(ctx: Context, elsewhere: Sequence[State] = ()) -> str:
    """`elsewhere` are the commands that other sessions have open."""
    briefing = wake(ctx, budget=_BUDGET, about=None, recheck_for=1.0).text.rstrip()
    # A host replays this unchanged when a session is resumed, so the ages in it need a date.
    notes = [f"These records are as of {clock.stamp(clock.now())}."]
    for call in elsewhere[:3]:
        notes.append(f"Another session began {quoted(call['command'], 200)} {clock.age(call['at'])}; no end is known.")
    return "\n".join([briefing, *map(lines.note, notes)])
