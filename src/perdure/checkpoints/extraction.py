"""The job that draws memories from a checkpoint. It calls no model, and trusts only the user's words."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from perdure.authority.context import Context
from perdure.errors import BadInput, StoreError
from perdure.memory import claims, ledger, writes
from perdure.records import Job, Memory, copied
from perdure.store.tables import checkpoints, goals, incarnations, journal, memories
from perdure.store.tables.checkpoints import CheckpointRow
from perdure.store.tables.incarnations import JOBS, JobRow
from perdure.system import clock, crash, ids

_KINDS = {"objective": "observation", "decision": "decision", "preference": "preference"}
_ATTEMPTS = 5
_FIRST_PAUSE_SECONDS = 30
_MOST_CANDIDATES = 500


def public(row: JobRow) -> Job:
    return copied(Job, row, outcome=row.outcome or {})


def queue(ctx: Context, checkpoint: str) -> JobRow:
    row = JobRow(id=ids.random("j"), space=ctx.space, checkpoint=checkpoint, status="queued", due_at=0)
    with ctx.store.transaction():
        JOBS.save(ctx.store, row)
        ctx.journal("job.queued", row.id)
    return row


def drain(ctx: Context) -> None:
    """Run the jobs that are due. A `leased` one whose lease can be taken has lost its owner."""
    for due in incarnations.due_jobs(ctx.store, ctx.space, clock.now()):
        if lease := ctx.store.lease(due.id):
            with lease:
                if (row := JOBS.get(ctx.store, due.id)) and (row.status, row.attempts) == (due.status, due.attempts):
                    _run(ctx, row)


def _move(ctx: Context, row: JobRow, status: str, **outcome: Any) -> None:
    row.status, row.outcome = status, outcome or row.outcome
    with ctx.store.transaction():
        JOBS.save(ctx.store, row)
        ctx.journal(f"job.{status}", row.id, **outcome)


def _run(ctx: Context, row: JobRow) -> None:
    checkpoint = checkpoints.TABLE.get(ctx.store, row.checkpoint)
    if checkpoint is None or row.attempts >= _ATTEMPTS:
        _move(
            ctx, row, "abandoned", error=f"it failed {row.attempts} times" if checkpoint else "its checkpoint is gone"
        )
        return
    row.attempts += 1
    _move(ctx, row, "leased")
    crash.point("job.leased")
    try:
        counts = _extract(ctx, checkpoint)
    except StoreError as error:
        row.due_at = clock.now() + _FIRST_PAUSE_SECONDS * 2 ** (row.attempts - 1)
        _move(ctx, row, "retry_wait", error=error.code)
    else:
        _move(ctx, row, "complete", **counts)


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}: {item}" for name, item in value.items() if isinstance(item, str | int | float)]
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def _candidates(ctx: Context, checkpoint: CheckpointRow) -> Iterator[tuple[str, str, str]]:
    """The kind and text of each, with the id of the record that it comes from."""
    for goal_id in checkpoint.state["goals"]:
        if goal := goals.TABLE.get(ctx.store, goal_id):
            yield _KINDS["objective"], goal.text, goal_id
    for document in checkpoint.state["documents"]:
        inner = document["value"].items() if isinstance(document["value"], dict) else ()
        for name, value in ((document["name"], document["value"]), *inner):
            if kind := _KINDS.get(name.lower().removesuffix("s")):
                yield from ((kind, text, document["id"]) for text in _texts(value))


def _sentence(text: str) -> str:
    return ledger.wording_of(text).casefold().rstrip(".!")


def _extract(ctx: Context, checkpoint: CheckpointRow) -> dict[str, int]:
    on_record = journal.subjects_up_to(ctx.store, ctx.agent, ctx.space, checkpoint.state["journal"]["seq"])
    stated = memories.TABLE.stream(ctx.store, *memories.Filter(spaces=[ctx.space], statuses=["stated"]).sql())
    # Whole sentences only: "deploy on Friday" is a part of "never deploy on Friday".
    said = {
        _sentence(part)
        for row in stated
        if row.id in on_record and not row.quote  # a reading is a model's sentence
        for part in (row.text, *re.split(r"(?<=[.!?])\s+", row.text))
    }
    batch: list[claims.Claim] = []
    counts = Counter({"admitted": 0, "pending": 0, "dropped": 0})
    for kind, text, origin in _candidates(ctx, checkpoint):
        withdrawn = memories.withdrawn(ctx.store, ledger.content_hash(ctx, text))
        try:
            if origin not in on_record or withdrawn or len(batch) >= _MOST_CANDIDATES:
                raise BadInput
            batch.append(claims.build(ctx, "user" if _sentence(text) in said else "external", text, {"kind": kind}))
        except BadInput:
            counts["dropped"] += 1
    for memory in writes.admit(ctx, batch):
        status = memory.status if isinstance(memory, Memory) else None
        counts["pending" if status == "pending" else "admitted" if status == "stated" else "dropped"] += 1
    return dict(counts)
