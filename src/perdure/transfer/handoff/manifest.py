"""Which of a bundle's records cross in a handoff, and in what form."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from perdure.authority.context import Context, valid_name
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints.manage import Paths
from perdure.checks.base import Check
from perdure.documents import versions
from perdure.errors import BadInput, NotFound, WrongState
from perdure.goals import rules as goal_rules
from perdure.memory import views, writes
from perdure.records import Memory
from perdure.saved_agents import manage as saved_agents
from perdure.store.tables import agents, memories
from perdure.store.tables.memories import MemoryRow
from perdure.system import ids, secrets
from perdure.system.text import count
from perdure.transfer.bundles import exporter
from perdure.transfer.bundles.container import Line
from perdure.transfer.handoff.files import LocalPaths

_LOCAL_ONLY = "local_only"
_NOT_PORTABLE = "a local path or a credential"


class Choice(NamedTuple):
    spaces: list[int]  # of the scopes whose memories cross
    include: list[str]
    exclude: list[str]


def choice(ctx: Context, memory_of: Sequence[str] | str, include: Paths, exclude: Paths) -> Choice:
    saved_agents.require_whole(ctx, "handoff")
    spaces = set()
    for scope in memory_of if isinstance(memory_of, list | tuple) else [memory_of]:
        spaces.add(space := agents.space_of(ctx.agent, valid_name(scope, "a scope")))
        if agents.owner_of(ctx.store, space) is None:
            raise NotFound(f"the agent {ctx.agent.name} has no scope named {scope}")
    return Choice(sorted(spaces), _paths(ctx, include), _paths(ctx, exclude))


def _paths(ctx: Context, given: Paths) -> list[str]:
    chosen = checkpoints.chosen_paths(ctx.workspace, given)
    if given and not chosen:
        raise BadInput("name files or folders in the workspace, not the workspace itself")
    if missing := [path for path in chosen if not os.path.lexists(ctx.workspace / path)]:
        raise NotFound(f"the workspace {ctx.workspace} has no {missing[0]}")
    return chosen


def keep_local(ctx: Context, memory: str | Memory) -> Memory:
    ctx.require_operator("keep-local")
    with ctx.store.transaction():
        if (row := writes.own(ctx, memory)).status == "forgotten":
            raise WrongState(f"the memory {ids.short(row.id)} is forgotten")
        row.meta = (row.meta or {}) | {_LOCAL_ONLY: True}
        memories.TABLE.save(ctx.store, row, "meta")
        ctx.journal("memory.kept_local", row.id)
    return views.public(ctx, row)


def local_only(ctx: Context, space: int) -> set[str]:
    """The ids of the marked memories, of those that share a key with one, and of the turns that these quote."""
    rows: list[MemoryRow] = memories.TABLE.mentioning(ctx.store, space, "meta", _LOCAL_ONLY)
    marked = [row for row in rows if (row.meta or {}).get(_LOCAL_ONLY)]
    keys = {key for row in marked for key in (row.key, *(row.drawn or ())) if key is not None}
    local = [*marked, *(row for key in keys for row in memories.with_key(ctx.store, space, key))]
    return {row.id for row in local} | {row.quote["turn"] for row in local if row.quote}


def is_chat(task: str) -> bool:
    """A chat's run is only its conversation, which is a transcript."""
    return task == goal_rules.CHAT


class Selection:
    """Build it inside a transaction. Each `_kind` method returns the line as it crosses, or None."""

    def __init__(self, ctx: Context, chosen: Sequence[int]) -> None:
        self._ctx, self._chosen, self._paths = ctx, chosen, LocalPaths(ctx)
        self._local_only: set[str] = set()
        self._crossing: set[str] = set()
        self.left_behind: Counter[str] = Counter()
        self.notices: list[str] = []
        self.lines = [*self._lines()]
        waiting = [one for one in self.lines if one["type"] == "action" and one["intent"] and not one["free"]]
        if open_keys := sum(one["status"] in ("unknown", "refuted") for one in waiting):
            self.notices.append(
                f"{count(open_keys, 'unknown or refuted action')} will wait for `resolve` in the other store, "
                "which does not get the checks that could settle them."
            )

    def _lines(self) -> Iterator[Line]:
        ctx = self._ctx
        # The unscoped space comes last, since the checkpoint that follows belongs to it.
        spaces = sorted(agents.spaces_of(ctx.store, ctx.agent), key=lambda space: (space == ctx.space, space))
        for line in exporter.records(ctx, spaces):
            change = getattr(self, f"_{line['type']}", None)
            if kept := change(line) if change else line:
                self._crossing.add(kept.get("id", ""))
                yield kept

    def _masked(self, value: Any) -> Any:
        return self._paths.masked(secrets.mask_value(self._paths.portable(value)))

    def _whole(self, line: Line, *maskable: str) -> Line | None:
        """None if a part that means something else once it is masked would have to be."""
        portable, masked = self._paths.portable(line), self._masked(line)
        return masked if all(masked[name] == portable[name] for name in line if name not in maskable) else None

    def _relative(self, stored: str) -> str | None:
        path, workspace = self._ctx.real_path(stored), self._ctx.workspace
        return path.relative_to(workspace).as_posix() if path.is_relative_to(workspace) else None

    def _space(self, line: Line) -> Line:
        self._local_only = local_only(self._ctx, line["space"])
        self.left_behind += Counter({"memories: pending": memories.count_pending(self._ctx.store, [line["space"]])})
        return line

    def _memory(self, line: Line) -> Line | None:
        if line["id"] in self._local_only:
            why = "local-only"
        elif line["space"] == self._ctx.space:
            why = "in no scope"
        elif line["space"] not in self._chosen:
            why = "not chosen"
        elif "quote" in line and line["quote"]["turn"] not in self._crossing:
            why = "drawn from a turn that stays"
        elif kept := self._portable_memory(line):
            return kept
        else:
            why = _NOT_PORTABLE
        self.left_behind[f"memories: {why}"] += 1
        return None

    def _portable_memory(self, line: Line) -> Line | None:
        if proof := line.get("proof"):
            if (workspace := self._relative(proof["workspace"])) is None:
                return None
            # A probe is a digest that covers the workspace's place, so the other store works it out again.
            follows = proof["probe"] == Check.stored(proof["check"]).probe(proof["workspace"])
            line["proof"] = proof | {"workspace": workspace, "probe": None if follows else proof["probe"]}
        line.pop("terms", None)  # the words that it is found by, which spell out the workspace's path
        return self._whole(line, "evidence", "changed_from")

    def _action(self, line: Line) -> Line:
        """Its id is derived from its key, so the key stays claimed whatever is masked."""
        if self._local_only.intersection(line["memories"] or ()):
            line |= {"key": None, "intent": "(local-only)", "result": None}
        return line | {name: self._masked(line[name]) for name in ("key", "intent", "result")}

    def _document(self, line: Line) -> Line | None:
        if line["status"] != "current" or line["kind"] not in (versions.IDENTITY, versions.HANDOVER, versions.STATE):
            return None
        masked: Line = self._masked(line)
        if masked != self._paths.portable(line):
            self.notices.append(f"The document `{masked['name']}` crosses with a local path masked.")
        return masked

    def _goal(self, line: Line) -> Line | None:
        terms = line["terms"]
        workspace = self._relative(terms["workspace"])
        line["terms"] = terms | {"workspace": workspace}
        if workspace is None or (kept := self._whole(line, "text", "reason", "evidence")) is None:
            self.left_behind[f"goals: {_NOT_PORTABLE}"] += 1
            return None
        if line["status"] in goal_rules.OPEN and not self._crossing.issuperset(terms.get("because", ())):
            self.notices.append(
                f"The goal {ids.short(line['id'])} rests on a memory that does not cross, "
                "so a store that lacks it will suspend the goal."
            )
        return kept

    def _run(self, line: Line) -> Line | None:
        if is_chat(line["task"]):
            return None
        task = self._relative(line["task"])
        if task and line["goal"] in self._crossing and (kept := self._whole(line | {"task": task}, "steps")):
            return kept
        # Its steps' keys are made from its id, so without it the task would start afresh and repeat them.
        raise WrongState(
            f"the unfinished run of {line['task']} cannot cross, since it is outside the workspace or has "
            f"{_NOT_PORTABLE} in its checks or variables. Finish it, or abandon the goal {ids.short(line['goal'])}"
        )
