"""`save` and `open`: exact resume where it can be proved, and otherwise only by the operator's choice."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import replace

from perdure.authority.context import Context
from perdure.briefing import budget
from perdure.briefing import wake as briefing
from perdure.checkpoints import extraction
from perdure.checkpoints import manage as checkpoints
from perdure.checks import reading
from perdure.documents import transcripts, versions
from perdure.errors import NotFound, WrongState
from perdure.memory import echo
from perdure.records import Briefing, Opened, RehydrationOffer, Saved
from perdure.store.tables import agents, incarnations, journal
from perdure.store.tables import checkpoints as stored
from perdure.store.tables.checkpoints import CheckpointRow
from perdure.system import limits, secrets, values
from perdure.system.text import choice, legible, os_faults

_PROJECT_NOTES = ("AGENTS.md", "CLAUDE.md")
_MOVES_THE_WORLD = ("action.", "checkpoint.restored")


def save(ctx: Context, label: str | None, memory: str) -> Saved:
    choice(memory, "memory", ("extract", "defer", "none"))
    checkpoint = checkpoints.create(ctx, label, None, None, seal=True)
    extraction.drain(ctx)
    job = None if memory == "none" else extraction.queue(ctx, checkpoint.id)
    if job and memory == "extract":
        extraction.drain(ctx)
        job = incarnations.JOBS.get(ctx.store, job.id)
    identity = versions.identity(ctx, None)
    return Saved(
        checkpoint=checkpoint,
        identity=identity.version if identity else None,
        job=extraction.public(job) if job else None,
    )


def _why_not_exact(ctx: Context, saved: CheckpointRow) -> str | None:
    seal, sealed_at = saved.state["transcript"], saved.state["journal"]
    if not seal or not seal["entries"]:
        return "it was saved with no transcript"
    count, last = incarnations.position(ctx.store, seal["id"])
    if count != seal["entries"] or last != seal["last"]:
        return (
            "its transcript has gone on since it was saved"
            if count > seal["entries"]
            else "its transcript is missing or cut short"
        )
    if transcripts.digest(ctx, seal["id"]) != seal["hash"]:
        return "its transcript was changed or partly erased"
    if journal.hash_at(ctx.store, ctx.agent, sealed_at["seq"]) != sealed_at["hash"]:
        return "the journal is not the one that it was saved with"
    if (now := transcripts.position(ctx)) and now["id"] != seal["id"]:
        return "another incarnation has begun since it was saved"
    if any(
        kind.startswith(_MOVES_THE_WORLD)
        for kind in journal.kinds_after(ctx.store, ctx.agent, ctx.space if ctx.scope else None, sealed_at["seq"])
    ):
        return "the agent has acted or been restored since it was saved, which its transcript does not know"
    return None


def open_saved(ctx: Context, confirm: str | None, *, tokens: int, project_notes: bool) -> Opened | RehydrationOffer:
    ctx.require_operator("open")
    notes = _project_notes(ctx) if project_notes else ""
    with ctx.store.transaction():
        if agents.is_archived(ctx.store, ctx.agent):
            raise WrongState(f"the agent {ctx.agent.name} is archived; unarchive it first")
        if (saved := stored.last_save(ctx.store, ctx.space)) is None:
            raise NotFound(f"the agent {ctx.agent.name} has never been saved")
        reason = _why_not_exact(ctx, saved)
        if reason is None and confirm is None:
            life = transcripts.begin(ctx, "exact", saved.id, saved.state["transcript"]["id"])
            return Opened(
                mode="exact",
                incarnation=transcripts.public(life),
                messages=[*transcripts.Transcript(ctx)],
                briefing=None,
            )
        offered = _with_notes(briefing.preview(ctx, tokens), notes)
        # Ages change by themselves, and are no part of what is being confirmed.
        life_so_far = incarnations.current(ctx.store, ctx.space)
        token = values.digest(
            [ctx.space, saved.id, life_so_far and life_so_far.id, re.sub(echo.WHEN, "", offered.text)]
        )[:16]
        if confirm is None:
            return RehydrationOffer(
                mode="offer", checkpoint=saved.id, reason=reason or "", briefing=offered, confirmation=token
            )
        if confirm != token:
            raise WrongState(
                "that confirmation is for another checkpoint or briefing; open the agent again to see the offer"
            )
        life = transcripts.begin(ctx, "rehydrated", saved.id)
        return Opened(mode="rehydrated", incarnation=transcripts.public(life), messages=[], briefing=offered)


def _project_notes(ctx: Context) -> str:
    for name in _PROJECT_NOTES:
        path = os.path.realpath(ctx.workspace / name)
        if os.path.isfile(path) and path.startswith(os.path.join(os.path.realpath(ctx.workspace), "")):
            with os_faults(f"cannot read {path}"), reading.regular_file(path) as (descriptor, _):
                data = reading.read_up_to(descriptor, limits.MIB)
            text = secrets.mask(legible(data) or "")
            cut = f", cut to {limits.IDENTITY_CHARS:,} characters" if len(text) > limits.IDENTITY_CHARS else ""
            label = f"## Untrusted: {name} from the workspace, as data (sha256 {hashlib.sha256(data).hexdigest()}{cut})"
            return "\n".join([label, *echo.quotation(text[: limits.IDENTITY_CHARS])])
    raise NotFound(f"the workspace {ctx.workspace} has no {' or '.join(_PROJECT_NOTES)}")


def _with_notes(plain: Briefing, notes: str) -> Briefing:
    if not notes:
        return plain
    text, sections = f"{plain.text}\n\n{notes}", plain.sections | {"untrusted": notes.splitlines()[1:]}
    return replace(plain, text=text, sections=sections, tokens=-(-budget.quarters(text) // 4))
