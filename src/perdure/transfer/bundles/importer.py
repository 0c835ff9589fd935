"""Taking a bundle in: one transaction that adds what is missing, overwrites nothing, and runs none of its checks.

`Merge` takes the records one at a time. Its `_meet_` methods decide about one that this store has its own version of.
"""

from __future__ import annotations

import base64
import json
import os
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from perdure import erasure as forgetting
from perdure.actions import transitions
from perdure.actions import views as action_views
from perdure.authority.context import Context, create_agent, valid_name
from perdure.checkpoints import manage as checkpoints
from perdure.checks import parser
from perdure.checks.base import withheld
from perdure.documents import transcripts
from perdure.errors import BadInput, LineageConflict, SecretRefused, StoreDamaged
from perdure.goals import rules as goal_rules
from perdure.memory import admission, doubt, expiry, ledger, views
from perdure.records import Imported
from perdure.saved_agents import manage as saved_agents
from perdure.store import erasure
from perdure.store.base import Store
from perdure.store.tables import (
    actions,
    agents,
    blobs,
    documents,
    entries,
    goals,
    incarnations,
    journal,
    memories,
    turns,
)
from perdure.store.tables import checkpoints as stored
from perdure.store.tables.memories import MemoryRow
from perdure.store.tables.table import Row, Table
from perdure.system import crash, ids, limits, secrets, values
from perdure.system.text import choice, required
from perdure.transfer.bundles import container
from perdure.transfer.bundles.container import Line

R = TypeVar("R", bound=Row)
_OF_ANY_SPACE = ("blob", "erased", "space", "tombstone", "action")  # a forgotten scope keeps its keys claimed
_OF_A_KEPT_SPACE = ("memory", "document", "goal", "run", "entry", "incarnation", "checkpoint")
_NOT_RECHECKED = "it was verified in another store, and not yet here; approving it runs its check"


def _or_none(line: Line, *names: str) -> Line:
    """A bundle leaves out what is null."""
    return dict.fromkeys(names) | line


def _require_id(row: Row, letter: str) -> None:
    if not (row.id[:1] == letter and row.id.isascii() and row.id.isalnum()) or row.n:
        raise BadInput("a record has a malformed id")


class Merge:
    def __init__(self, ctx: Context, header: Line, leases: ExitStack) -> None:
        self.ctx, self._store, self._header, self._leases = ctx, ctx.store, header, leases
        self._space = 0
        self._owner: Context | None = None  # of the space being read; None if either store has forgotten it
        self._added: Counter[str] = Counter()
        self._conflicts: list[str] = []
        self._masks: list[str] = []  # what to say of the record being read, if it is taken in
        self._unapproved: list[str] = []
        self._erased: list[str] = []
        self._their_lives: dict[int, set[str]] = {}
        self._has_new_lives: set[int] = set()
        self._new_documents: set[tuple[int, str, str]] = set()
        self._gone = journal.subjects_of(self._store, ctx.agent, "record.erased")
        self._known_gone = set(self._gone)
        self._new_blobs: set[str] = set()
        self._whole: set[str] = set()
        self._had: set[str] | None = None  # every entry that was ever in this store
        self._last_entries: dict[str, str | None] = {}  # of each conversation, in the bundle so far

    def read(self, path: Path, key: bytes | None = None) -> None:
        for number, line in container.records(path, key):
            try:
                self._take(values.plain(json.loads(line), "the record"))
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError, StoreDamaged) as error:
                why = (
                    str(error) if isinstance(error, BadInput | StoreDamaged) else f"a malformed record ({error!r:.120})"
                )
                raise BadInput(f"{path}:{number}: {why}. Nothing was imported") from None
            crash.point("import.record")
        self._drop_unwanted_blobs()

    def _take(self, line: Line) -> None:
        kind = line.pop("type")
        if kind not in ("blob", "erased", "space") and line["space"] != self._space:
            raise BadInput("a record is not in the space that precedes it")
        if choice(kind, "type", (*_OF_ANY_SPACE, *_OF_A_KEPT_SPACE)) in _OF_ANY_SPACE or self._owner is not None:
            self._masks.clear()
            is_taken = bool(getattr(self, f"_take_{kind}")(line))
            self._added[kind] += is_taken
            self._conflicts += [*dict.fromkeys(self._masks)] * is_taken

    def _drop_unwanted_blobs(self) -> None:
        """Those of checkpoints that were not taken in, such as a forgotten scope's."""
        if unwanted := self._new_blobs - blobs.with_parts(self._store, checkpoints.needed_contents(self._store)):
            self._added["blob"] -= blobs.delete(self._store, unwanted)

    def report(self, dry_run: bool) -> Imported:
        for space, theirs in self._their_lives.items():
            ours = incarnations.current(self._store, space)
            if ours and ours.id not in theirs and space in self._has_new_lives:
                self._conflicts.append(
                    "lineage: the agent has had incarnations in both stores; this store's stays current"
                )
        return Imported(
            agent=self.ctx.agent.name,
            added={kind: count for kind, count in self._added.items() if count and kind != "space"},
            erased=self._erased,
            conflicts=self._conflicts,
            unapproved=self._unapproved,
            dry_run=dry_run,
        )

    def _add(self, table: Table[R], letter: str, row: R) -> bool:
        _require_id(row, letter)
        if is_new := table.get(self._store, row.id) is None:
            table.save(self._store, row)
        return is_new

    def _workspace(self, theirs: str) -> str:
        return (
            self.ctx.stored_workspace if theirs == self._header["workspace"] else required(theirs, "a workspace", 4096)
        )

    def _masked(self, value: Any, name: str) -> Any:
        """The other store's screen may have let through what this one finds."""
        if (masked := secrets.mask_value(value)) != value:
            self._masks.append(f"{name}: a credential in it is masked here")
        return masked

    def _check(self, spec: dict[str, Any], name: str) -> dict[str, Any]:
        try:
            parsed = parser.parse(spec).spec
        except SecretRefused:
            self._masks.append(f"{name}: its check holds a credential, so it is masked here and cannot be run")
            return withheld(spec)
        return spec if secrets.mask_value(spec) == spec else parsed  # which has a digest for an expected credential

    def _take_blob(self, line: Line) -> bool:
        data = None if line["data"] is None else base64.b64decode(line["data"], validate=True)
        if is_new := blobs.add_packed(self._store, line["digest"], line["parts"], data):
            self._new_blobs.add(line["digest"])
        return is_new

    def _take_erased(self, line: Line) -> None:
        """A document that was forgotten in the other store."""
        self._gone.add(line["id"])
        if (row := documents.TABLE.get(self._store, line["id"])) and agents.holder_of(
            self._store, row.space
        ) == self.ctx.agent.n:
            forgetting.erase(self.ctx.owning(row.space), row.id, self._leases)
            self._erased.append(row.id)
        elif line["id"] not in self._known_gone:
            self.ctx.journal("record.erased", valid_name(line["id"], "an id"))

    def _take_space(self, line: Line) -> None:
        store, agent, self._space = self._store, self.ctx.agent, line["space"]
        scope = line["scope"] and valid_name(line["scope"], "a scope")
        holder, named = agents.holder_of(store, self._space), agents.owner_of(store, self._space)
        if holder not in (None, agent.n) or (not line["forgotten"] and agents.space_of(agent, scope) != self._space):
            raise BadInput("a space does not belong to the bundle's agent")
        if line["forgotten"] and named:
            self._conflicts.append(
                f"scope {named[1]}: it was forgotten in the other store; forget it here for the rest of it"
            )
        if line["forgotten"]:
            agents.add_nameless_space(store, agent, self._space)
        elif holder is None:
            agents.add_space(store, agent, scope)
        self._owner = None if line["forgotten"] or (holder and not named) else self.ctx.scoped(scope)

    def _take_tombstone(self, line: Line) -> bool:
        status = choice(line["status"], "status", ("forgotten", "refuted"))
        local = memories.TABLE.get(self._store, line["id"])
        alike = [
            one for one in memories.with_content(self._store, line["content"]) if one.created_at <= line["ended_at"]
        ]
        for one in {one.id: one for one in (local, *alike) if one and one.space == self._space}.values():
            if (row := memories.TABLE.get(self._store, one.id)) and row.status not in ("forgotten", status):
                owner = self.ctx.owning(row.space)
                if status == "forgotten":
                    forgetting.erase(owner, row.id, self._leases)
                else:
                    ledger.retire(owner, row, "refuted", "it was retracted in another store")
                self._erased.append(row.id)
        return self._add(memories.TABLE, "m", MemoryRow(**line, live=False, text=""))

    def _take_memory(self, line: Line) -> bool:
        row, ctx = MemoryRow(**line), self._owner
        assert ctx is not None
        if memories.TABLE.get(self._store, row.id) or row.is_overdue():
            return False
        expiry.settle(ctx)
        given = [required(row.text, "a memory's text", limits.TEXT_CHARS), row.value, row.meta, row.quote, row.evidence]
        text, row.value, row.meta, row.quote, row.evidence = self._masked(given, f"memory {ids.short(row.id)}")
        row.text, row.changed_from = text[: limits.TEXT_CHARS], secrets.mask_value(row.changed_from)
        row.terms = None if self._masks else row.terms  # or the words that it is found by would keep the credential
        choice(row.kind, "kind", memories.KINDS)
        row.content, row.origin = ledger.content_hash(ctx, row.text), None  # it is from the branch that takes it in
        row.drawn = dict(row.drawn) if row.drawn else None
        if row.quote and not self._has_its_turn(row):
            return False
        withdrawn = memories.withdrawn(self._store, row.content)
        same = (one for one in memories.like(self._store, row, any_key=False) if one.live and one.value == row.value)
        same = (one for one in same if one.quote == row.quote)
        if any(admission.may_be_the_same(one, row) for one in withdrawn) or next(same, None):
            return False
        if choice(row.status, "status", ("verified", "stated", "unverified")) == "verified" and not (
            row.proof and row.evidence
        ):
            raise BadInput("a verified memory has no evidence")
        row.doubt = _NOT_RECHECKED if row.status == "verified" else doubt.about(self._store, row.because)
        if row.proof:
            row.proof["check"] = self._check(row.proof["check"], f"memory {ids.short(row.id)}")
            row.proof |= {"workspace": self._workspace(row.proof["workspace"]), "unapproved": True}
        if row.anchors:
            row.anchors = {"workspace": self._workspace(row.anchors["workspace"]), "items": row.anchors["items"]}
        ours = None if row.key is None else memories.live_for_key(self._store, row.space, row.key)
        views.public(ctx, ledger.add(ctx, row, replacing=self._meet_memory(ours, row) if ours else None))
        self._unapproved += [row.id] if row.proof and row.live else []
        return True

    def _has_its_turn(self, row: MemoryRow) -> bool:
        """A reading comes in only on its turn, which this store may have forgotten."""
        quote = row.quote or {}
        turn = memories.TABLE.get(self._store, quote["turn"])
        quote["order"] = [float(part) for part in quote["order"]]
        is_there = turn and turn.space == row.space and turns.is_the_users(turn) and len(quote["order"]) == 4
        return bool(turn and is_there and quote["text"].strip("…") in turn.text)

    def _meet_memory(self, ours: MemoryRow, row: MemoryRow) -> MemoryRow | None:
        """Returns what `row` supersedes."""
        row.status, row.live, row.doubt, row.ended_at = "superseded", False, None, row.created_at
        if not doubt.same_value(ours, row):
            self._conflicts.append(
                f"key {row.key}: this store keeps {ids.short(ours.id)}, and sets {ids.short(row.id)} aside"
            )
        return None

    def _take_action(self, line: Line) -> bool:
        row = actions.ActionRow(
            **line, hold=actions.NO_HOLD, checks=[], terms=actions.Terms(workspace=".", author="operator", lost=True)
        )
        choice(row.status, "status", ("verified", "refuted", "unknown", "unchecked"))
        if row.status == "unknown" and action_views.saga_of(row) is not None:
            row.status, row.reason = "blocked", "interrupted"
        earned = (memories.TABLE.get(self._store, memory_id) for memory_id in row.memories or ())
        if self._owner is None or any(one and one.status == "forgotten" for one in earned):
            row.key, row.intent, row.result = None, "", None
        row.intent, row.result, row.memories = secrets.mask(row.intent), secrets.mask_value(row.result), None
        row.key, row.evidence = secrets.mask_value([row.key, row.evidence])
        action_views.public(self.ctx, row)
        ours = actions.TABLE.get(self._store, row.id)
        if ours:
            return self._meet_action(ours, row)
        _require_id(row, "a")
        transitions.adopt(self._store, row)
        return True

    def _meet_action(self, ours: actions.ActionRow, row: actions.ActionRow) -> bool:
        if row.status in ("verified", "unchecked") and not row.free and (ours.status != row.status or ours.free):
            self._conflicts.append(
                f"action {ids.short(row.id)}: {row.status} in the bundle but not here, so its key could run again"
            )
        return False

    def _take_document(self, line: Line) -> bool:
        row = documents.DocumentRow(**_or_none(line, "value"))
        if row.kind in documents.OF_THE_BROWSER:
            raise BadInput(f"a bundle cannot bring a document of the kind {row.kind}")
        row.value = self._masked(row.value, f"{row.kind} {secrets.mask(row.name)}")
        if row.kind == "identity":
            required(row.value, "the identity", limits.IDENTITY_CHARS)
        elif row.kind == "handover":
            [required(text, "the handover", limits.MESSAGE_CHARS) for text in (row.value["note"], *row.value["next"])]
        name = (row.space, row.kind, row.name)
        ours = documents.versions(self._store, *name, 1)
        if ours and name not in self._new_documents:
            is_news = row.status == "current" and not documents.TABLE.get(self._store, row.id)
            return is_news and row.id not in self._gone and self._meet_document(ours[0], row)
        self._new_documents.add(name)
        return row.id not in self._gone and self._add(documents.TABLE, "d", row)

    def _meet_document(self, ours: documents.DocumentRow, row: documents.DocumentRow) -> bool:
        if ours.value != row.value:
            self._conflicts.append(f"{row.kind} {row.name}: this store keeps its own version")
        return False

    def _take_goal(self, line: Line) -> bool:
        row = goals.GoalRow(terms=goals.GoalTerms.from_json(line.pop("terms")), **line)
        choice(row.status, "status", goal_rules.STATUSES)
        name = f"goal {ids.short(row.id)}"
        row.text, row.reason, row.evidence = self._masked([row.text, row.reason, row.evidence], name)
        row.terms.done = [self._check(spec, name) for spec in row.terms.done]
        row.terms.premise = [self._check(spec, name) for spec in row.terms.premise]
        parser.parse_all([*row.terms.done, *row.terms.premise], "done")
        row.terms.workspace, row.terms.unapproved = self._workspace(row.terms.workspace), True
        goal_rules.public(self.ctx, row)
        if ours := goals.TABLE.get(self._store, row.id):
            return self._meet_goal(ours, row)
        self._unapproved += [row.id] if row.is_in_force else []
        return self._add(goals.TABLE, "g", row)

    def _meet_goal(self, ours: goals.GoalRow, row: goals.GoalRow) -> bool:
        if ours.status in goal_rules.OPEN and row.status not in goal_rules.OPEN:
            self._conflicts.append(f"goal {ids.short(row.id)}: {row.status} in the bundle, and still open here")
        return False

    def _take_run(self, line: Line) -> bool:
        row = goals.RunRow(**line, shortfall=goals.Shortfall())
        return goals.unfinished_run(self._store, row.space, row.task) is None and self._add(goals.RUNS, "r", row)

    def _take_entry(self, line: Line) -> bool:
        """A conversation only ever goes on from where it stands here. What was taken out of it here stays out."""
        row = incarnations.EntryRow(**line, content=None)
        row.message = transcripts.screened(row.message)
        _require_id(row, "e")
        if self._had is None:
            self._had = journal.subjects_of(self._store, self.ctx.agent, "transcript.appended")
        ours = incarnations.last_kept(self._store, valid_name(row.transcript, "a conversation's id"))
        if ours and ours.space != row.space:
            raise BadInput("a conversation belongs to another space")
        if row.id in self._had:
            if ours and ours.id == row.id:
                self._last_entries[row.transcript] = row.id
            return False
        if (ours and ours.id) != self._last_entries.get(row.transcript):
            conflict = f"conversation {ids.short(row.transcript)}: it has gone on in both stores; this store's stays"
            self._conflicts += [conflict] * (conflict not in self._conflicts)
            return False
        self._last_entries[row.transcript] = row.id
        entries.add(self._store, row)
        self.ctx.owning(row.space).journal("transcript.appended", row.id)
        return True

    def _take_incarnation(self, line: Line) -> bool:
        row = incarnations.IncarnationRow(**_or_none(line, "parent", "checkpoint"), imported=True)
        self._their_lives.setdefault(row.space, set()).add(row.id)
        if is_new := self._add(incarnations.TABLE, "l", row):
            self._has_new_lives.add(row.space)
        return is_new

    def _take_checkpoint(self, line: Line) -> bool:
        # Whatever folder it names, it can only ever be restored into this workspace.
        cells: Line = _or_none(line, "label") | {"workspace": self.ctx.exact_workspace}
        row = stored.CheckpointRow(**cells)
        self._require_contents(row.manifest)
        row.state["documents"] = [one for one in row.state["documents"] if one["id"] not in self._gone]
        for one in row.state["documents"]:
            one["value"] = self._masked(one["value"], f"checkpoint {ids.short(row.id)}")
        row.state |= {"last_output": None, "imported": True}
        return self._add(stored.TABLE, "c", row)

    def _require_contents(self, manifest: str) -> None:
        for digest in checkpoints.contents_of(self._store, {manifest}) - self._whole:
            blobs.verify(self._store, digest)
            self._whole.add(digest)


class DryRun(Exception):
    """Rolls a transaction back."""


def into(ctx: Context, path: str | os.PathLike[str], *, dry_run: bool) -> tuple[Context, Imported]:
    """Also returns the context to go on with: an agent that has done nothing yet becomes the bundle's."""
    saved_agents.require_whole(ctx, "import")
    agent, report = import_bundle(ctx.store, ctx.agent.name, ctx.workspace, path, dry_run=dry_run)
    return ctx if dry_run else Context(ctx.store, agent, ctx.workspace, ctx.role, None, ctx.meaning), report


def import_bundle(
    store: Store, name: str, workspace: Path, path: str | os.PathLike[str], *, dry_run: bool
) -> tuple[agents.AgentRow, Imported]:
    path = container.valid_path(path)
    header = container.verified_header(path)
    if "handoff" in header:
        raise BadInput(f"{path} is a handoff's envelope; take it in with `perdure handoff receive`")
    try:
        with (
            checkpoints.turn(store),
            ExitStack() as leases,
            store.transaction(crash_point="import.writing", whole=True),
        ):
            agent = agent_for(store, name, header["agent"])
            merge = Merge(Context(store, agent, workspace, "operator"), header, leases)
            merge.read(path)
            report = merge.report(dry_run)
            if dry_run:
                raise DryRun
            if report.added or report.erased:
                merge.ctx.journal("bundle.imported", None, **report.added)
    except DryRun:
        return agent, report
    if report.erased:
        store.purge()
    return agent, report


def agent_for(store: Store, name: str, agent_id: str) -> agents.AgentRow:
    """Keys and tombstones are derived from the agent's id, so a bundle can only join an agent with its own."""
    if known := next((agent for agent in agents.every(store) if agent.id == agent_id), None):
        if known.name != name:
            raise LineageConflict(f"the bundle's agent is already in this store, as {known.name}; import it there")
        return known
    if agents.was_deleted(store, agent_id):
        raise LineageConflict("the bundle's agent was deleted from this store, and a deletion wins over an import")
    if namesake := agents.find(store, name):
        if journal.head(store, namesake)[0] > 1:
            raise LineageConflict(
                f"{name} is not the agent in the bundle, and has a history of its own. "
                "Import it under a new name (--agent)"
            )
        erasure.delete_agent(store, namesake)
    return create_agent(store, valid_name(name, "the agent's name"), valid_name(agent_id, "the agent's id"))
