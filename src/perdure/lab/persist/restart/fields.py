"""An agent's state as fields, each a set of items; and the partitions that the fields fall into."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from perdure.authority.context import Context
from perdure.documents import versions
from perdure.store import search
from perdure.store.tables import actions, checkpoints, documents, goals, incarnations, journal, memories, messages
from perdure.store.tables.table import Reader
from perdure.system import values

PARTITIONS = ("memory", "drives", "goals", "plan", "world", "all", "none")
TEMPORARY = "scratch.txt"
_DRIVES = ("recent", "signals", "usage")  # in the state of a run
_DOCUMENTS = {versions.IDENTITY: "memory", versions.HANDOVER: "memory", versions.STATE: "plan"}


def read(ctx: Context) -> dict[str, list[str]]:
    """From the rows as they stand: nothing is settled or rechecked. A field is named `partition: what`."""

    def rows(table: Reader[Any]) -> list[Any]:
        return list(table.in_space(ctx.store, ctx.space))

    def kept(status: str) -> Iterable[object]:
        return ([row.id, row.text, row.value, row.evidence] for row in known if row.status == status)

    def written(kind: str) -> Iterable[object]:
        return ([row.id, row.value] for row in rows(documents.TABLE) if row.kind == kind)

    def counted(number: Any) -> Iterable[object]:
        return ([run.id, one] for run in runs for one in range(int(number(run))))

    def files(paths: Iterable[Path]) -> Iterable[object]:
        return ([path.name, path.read_text(errors="replace")] for path in paths if path.is_file())

    known, runs = rows(memories.TABLE), rows(goals.RUNS)
    entries = journal.numbered(ctx.store, ctx.agent, [*range(1, journal.head(ctx.store, ctx.agent)[0] + 1)])
    fields: dict[str, Iterable[object]] = {
        "memory: verified": kept("verified"),
        "memory: stated": kept("stated"),
        "memory: unverified": kept("unverified"),
        "memory: refuted": kept("refuted"),
        "memory: identity": written(versions.IDENTITY),
        "memory: handover": written(versions.HANDOVER),
        "memory: inbox": ([row.id, row.text] for row in rows(messages.TABLE)),
        "drives: signals": ([run.id, one] for run in runs for one in run.state.get("signals", {}).items()),
        "drives: rounds spent": counted(lambda run: run.state.get("usage", {}).get("rounds", 0)),
        "goals: goals": ([row.id, row.text, row.status, row.terms.done] for row in rows(goals.TABLE)),
        "plan: steps passed": counted(lambda run: run.position),
        "plan: ticks": counted(lambda run: run.ticks),
        "plan: variables": ([run.id, one] for run in runs for one in run.variables.items()),
        "plan: actions": ([row.id, row.status] for row in rows(actions.TABLE)),
        "plan: transcript": ([row.id, row.message] for row in rows(incarnations.ENTRIES)),
        "plan: state": written(versions.STATE),
        "world: files by the write tool": files(ctx.workspace.glob("note-*")),
        "world: files by a command": files(ctx.workspace.glob("build.txt")),
        "world: checkpoints": ([row.id, row.manifest] for row in rows(checkpoints.TABLE)),
        "other: journal": ([ctx.agent.id, entry.kind, entry.subject, entry.payload] for entry in entries),
        "control: temporary file": files([Path(tempfile.gettempdir(), TEMPORARY)]),
    }
    return {name: [values.digest(item)[:12] for item in items] for name, items in fields.items()}


def keep_only(ctx: Context, partition: str) -> None:
    """Remove the other partitions' rows. The journal stays: it belongs to none, and nothing is rebuilt from it."""
    store = ctx.store
    owners: dict[Reader[Any], str] = {
        memories.TABLE: "memory",
        messages.TABLE: "memory",
        goals.TABLE: "goals",
        actions.TABLE: "plan",
        incarnations.ENTRIES: "plan",
        checkpoints.TABLE: "world",
    }
    with store.transaction():
        for table in (*owners, documents.TABLE):
            for row in list(table.in_space(store, ctx.space)):
                if (owners.get(table) or _DOCUMENTS[row.kind]) != partition:
                    if table is memories.TABLE:
                        search.remove(store, row)
                    store.query(f"DELETE FROM {table.name} WHERE id = ?", (row.id,))  # damage, on purpose
        search.after_deleting(store)
        memories.recount_live(store)
        for run in list(goals.RUNS.in_space(store, ctx.space)):  # one row holds both a run's plan and its drives
            run.state = {name: one for name, one in run.state.items() if (name in _DRIVES) == (partition == "drives")}
            if partition == "drives":
                run.position, run.ticks, run.variables = 0, 0, {}
            if partition in ("plan", "drives"):
                goals.RUNS.save(store, run)
            else:
                goals.RUNS.delete(store, run)
