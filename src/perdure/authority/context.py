"""The caller of an operation: which agent, in which scope and workspace, with whose authority; and opening one."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure.authority import Ground
from perdure.authority.origin import Origin
from perdure.errors import BadInput, Forbidden, NotFound
from perdure.store import location
from perdure.store.base import NOBODY, WAIT_SECONDS, Store
from perdure.store.tables import agents
from perdure.store.tables.agents import AgentRow
from perdure.system import ids, limits, settings, worktrees
from perdure.system.text import choice, required

if TYPE_CHECKING:
    from perdure.authority.policy import Policy

ROLES = ("operator", "agent")
Folder = str | os.PathLike[str]


class Meaning:
    """The embedder that an agent was opened with, and what recall builds from it. Every scoped view shares one."""

    def __init__(self, embedder: Any = None) -> None:
        self.embedder = embedder
        self.search: Any = None


class Context:
    def __init__(
        self,
        store: Store,
        agent: AgentRow,
        workspace: Path,
        role: str,
        scope: str | None = None,
        meaning: Meaning | None = None,
        policy: Policy | None = None,
        origin: Origin | None = None,
    ) -> None:
        self.origin = origin or Origin(workspace, store.folder)
        self.policy = policy  # set where a model is the caller: it confines the checks that the model writes
        self.meaning = meaning or Meaning()
        self.store = store.acting_for(agent.n)
        self.agent = agent
        self.workspace = workspace
        self.role = role
        self.scope = scope
        self.space = agents.space_of(agent, scope)
        # The spaces that this caller reads: its own first.
        self.spaces = (self.space,) if scope is None else (self.space, agents.space_of(agent, None))

    @cached_property
    def stored_workspace(self) -> str:
        """As memories and goals store it. They are the repository's, so it is the same in each of its worktrees."""
        if (tree := self.origin.worktree) is None:
            return self.exact_workspace
        path, home = tree.to_main(self.workspace), os.path.realpath(self.store.folder.parent)
        return path.relative_to(home).as_posix() if path.is_relative_to(home) else self.stored_path(path)

    @cached_property
    def exact_workspace(self) -> str:
        """As actions and checkpoints store it. They belong to the one folder where they happened."""
        return self.stored_path(self.workspace)

    def require_operator(self, call: str) -> None:
        if self.role != "operator":
            raise Forbidden(f"`{call}` is for the operator, and this call has an agent's authority")

    def require_unfenced(self) -> None:
        """For a call that would do something before its first entry in the journal, which is where the fence is."""
        if fence := agents.fence_of(self.store, self.agent):
            raise agents.fenced(self.agent.name, fence)

    def scoped(self, scope: str | None) -> Context:
        return Context(self.store, self.agent, self.workspace, self.role, scope, self.meaning, self.policy, self.origin)

    def under(self, policy: Policy) -> Context:
        """This agent as a model reaches it."""
        return Context(self.store, self.agent, self.workspace, "agent", self.scope, self.meaning, policy, self.origin)

    @property
    def ground(self) -> Ground:
        return Ground(self.workspace, self.store.folder)

    def readable(self) -> tuple[int, ...]:
        """The spaces whose memories this caller reads: its own, then those that the operator granted it."""
        return (*self.spaces, *agents.granted_to(self.store, self.spaces))

    def owning(self, space: int) -> Context:
        """The context that a record was written in, for upkeep on its behalf."""
        if space == self.space:
            return self
        if space in self.spaces:
            return self.scoped(None)
        owner = agents.owner_of(self.store, space)
        if owner is None:
            raise NotFound("the scope of that record was forgotten")
        return Context(self.store, owner[0], self.workspace, self.role, owner[1], origin=self.origin)

    def stored_path(self, path: Path) -> str:
        """A path as it is stored: relative when it is beside the store, so that a project can be moved."""
        home = self.store.folder.parent
        return (path.relative_to(home) if path.is_relative_to(home) else path).as_posix()

    def real_path(self, stored: str) -> Path:
        """A stored workspace, in the worktree that asks."""
        if stored == self.stored_workspace:
            return self.workspace
        path, tree = self.exact_path(stored), self.origin.worktree
        return tree.from_main(path) if tree else path

    def exact_path(self, stored: str) -> Path:
        """The very folder that was stored, whichever worktree asks."""
        if stored == self.exact_workspace:
            return self.workspace
        return Path(os.path.normpath(self.store.folder.parent / stored))

    def journal(self, kind: str, subject: str | None, /, **payload: Any) -> None:
        """Put a change on record. Call it inside the transaction that makes the change."""
        # Not at the top: opening an agent would then wait for json and the records.
        from perdure.store.tables import journal

        if self.scope is not None:
            agents.add_space(self.store, self.agent, self.scope)
        facts = {name: value for name, value in payload.items() if value is not None}
        journal.append(self.store, self.agent, self.space, kind, subject, facts)

    def child_environment(self) -> dict[str, str | None]:
        """What lets a `perdure` command inside a child reach this same agent."""
        return {
            "PERDURE_STORE": self.store.address_for_children(),
            "PERDURE_AGENT": self.agent.name,
            "PERDURE_SCOPE": self.scope,
        }


def valid_name(name: object, what: str) -> str:
    if not (text := required(name, what, limits.NAME_CHARS)).isprintable():
        raise BadInput(f"{what} holds a line break or another control character")
    return text


def create_agent(store: Store, name: str, agent_id: str | None = None) -> agents.AgentRow:
    with store.acting_for(NOBODY).transaction():
        if (agent := agents.find(store, name)) is None:
            agent = agents.create(store, name, agent_id or ids.random("i"))
            Context(store, agent, store.folder.parent, "operator").journal(agents.CREATED, agent.id, name=name)
        return agent


def open_context(
    name: str,
    store: location.Named | None,
    workspace: Folder | None,
    role: str,
    embedder: object,
    *,
    wait: float = WAIT_SECONDS,
    asker: str | None = None,
) -> Context:
    """Creates the store and the agent if they are new. `wait` bounds each wait for a locked store.

    With `asker`, the folder that a host works in, even a workspace that is named is taken in that folder's worktree.
    """
    valid_name(name, "the agent's name")
    choice(role, "role", ROLES)
    if not (embedder is None or callable(embedder) or embedder == "auto"):
        raise BadInput(f'`embedder` must be "auto", None or a function from texts to vectors, not {embedder!r:.80}')
    home = None if workspace is None else settings.folder_path(workspace, "the workspace")
    place = location.find(store)
    if home is not None and not home.is_dir() and not place.folder.is_relative_to(home):
        raise BadInput(f"the workspace {home} does not exist")
    opened = place.open(wait=wait, home=home)
    try:
        agent = agents.find(opened, name) or create_agent(opened, name)
        home = worktrees.seen_from(asker, home) if home and asker else home
        return Context(opened, agent, home or place.workspace(opened, asker), role, None, Meaning(embedder))
    except BaseException:
        opened.close()
        raise
