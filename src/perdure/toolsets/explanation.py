"""What perdure makes of a toolset, as a plan that the operator can edit and pass back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tomlkit

from perdure.actions import trust
from perdure.authority.context import Context
from perdure.checks.tool_names import words
from perdure.system.text import one_line
from perdure.toolsets import pairing
from perdure.toolsets.plan import Entry
from perdure.toolsets.toolset import Toolset, Trial

_HEAD = """\
# What perdure makes of {name}. Edit this, and pass it back with --plan.
#
# kind      "read" passes straight through, and may be called to look. "write" becomes an action.
# pairings  The reads that may show a write. "{{name}}" is the write's argument, "{{result.id}}" is from its result.
#           Leave it out to let perdure choose. `proven = true` is your word that the read always shows the write.
# key       Like "refund-{{order_id}}": one effect for each key, ever.
# approve   true: each call waits for `perdure approve`.
"""


def _records(ctx: Context | None, toolset: Toolset, name: str) -> dict[str, trust.PairingRecord]:
    return trust.row_of(ctx, toolset.name, name).pairings if ctx else {}


def as_data(ctx: Context | None, toolset: Toolset) -> dict[str, Any]:
    def of(name: str) -> dict[str, Any]:
        if name in toolset.reads:
            return {"kind": "read"}
        entry = toolset.plan.get(name, Entry())
        pairings = [
            {"read": one.pairing.read, "args": one.pairing.args, "proven": one.is_proven, "seen": one.seen}
            for one in toolset.trials(name, _records(ctx, toolset, name))
        ]
        return {"kind": "write", "pairings": pairings, "key": entry.key, "approve": entry.approve}

    return {"server": toolset.name, "tools": {name: of(name) for name in toolset.tools}}


def as_toml(ctx: Context | None, toolset: Toolset) -> str:
    parts = [_HEAD.format(name=one_line(toolset.name))]
    for name in sorted(toolset.tools, key=toolset.reads.__contains__):
        lines = ['kind = "read"'] if name in toolset.reads else _of_a_write(ctx, toolset, name)
        parts.append("\n".join([f"[tools.{tomlkit.key(name).as_string()}]", *lines, ""]))
    return "\n".join(parts)


def _of_a_write(ctx: Context | None, toolset: Toolset, name: str) -> Iterator[str]:
    entry, records = toolset.plan.get(name, Entry()), _records(ctx, toolset, name)
    trials = toolset.trials(name, records)
    yield 'kind = "write"'
    if entry.key is not None:
        yield f"key = {tomlkit.string(entry.key).as_string()}"
    yield f"approve = {str(entry.approve).lower()}"
    others = [one for key, one in records.items() if key not in {trial.id for trial in trials}]
    if proven := sum(map(trust.is_proven, others)):
        yield f"# Each statement or operation is proven apart; {proven} of its pairings for those are."
    if entry.pairings is None and any(
        pairing.STATEMENTS.intersection(words(one)) for one in toolset.tools[name].parameters
    ):
        yield "# It takes a statement. SQL is paired call by call, with a read of the table that it names."
    elif trials:
        yield from ("pairings = [", *map(_line, trials), "]")
    else:
        yield "# No read fits, so its calls are unchecked, and one that is cut off is unknown."


def _line(trial: Trial) -> str:
    table, args = tomlkit.inline_table(), tomlkit.inline_table()
    args.update(trial.pairing.args)
    table.update({"read": trial.pairing.read, "args": args, "proven": trial.is_proven})
    progress = f"seen {trial.seen} of {trust.PROOFS} times running" + f", missed {trial.missed}" * bool(trial.missed)
    lost = "; it lost its proof when an effect landed unseen" * bool(trial.record.get("lost"))
    return f"  {table.as_string()},  # {progress}{lost}"
