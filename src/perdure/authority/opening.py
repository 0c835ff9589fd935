"""From an agent's name and a store's place to the context that calls are made in."""

from __future__ import annotations

import os

from perdure.authority.context import ROLES, Context, Meaning
from perdure.errors import BadInput
from perdure.store import agents, location
from perdure.store.base import NOBODY, WAIT_SECONDS, Store
from perdure.system import ids, limits, settings
from perdure.system.text import choice, required

Folder = str | os.PathLike[str]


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
) -> Context:
    """Creates the store and the agent if they are new. `wait` bounds each wait for a locked store."""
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
        return Context(opened, agent, home or place.workspace(opened), role, None, Meaning(embedder))
    except BaseException:
        opened.close()
        raise
