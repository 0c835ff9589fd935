"""Opening an agent. Each function loads what it needs, so that a short-lived process pays for no more."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from perdure.authority.context import Folder, open_context
from perdure.facade import Facade

if TYPE_CHECKING:
    from perdure.aio import AsyncAgent
    from perdure.records import Action, AgentInfo


class Agent(Facade):
    """A stable identity, with its actions, memories and goals. Wherever an id is taken, a unique prefix will do."""

    @property
    def aio(self) -> AsyncAgent:
        """The same calls, awaitable."""
        from perdure.aio import AsyncAgent

        return AsyncAgent(self)


def open(
    name: str,
    *,
    store: Folder | None = None,
    workspace: Folder | None = None,
    embedder: Any = "auto",
    role: str = "operator",
) -> Agent:
    """Open an agent, creating it and its store on first use. Safe across threads and processes.

    `store` defaults to `PERDURE_STORE`, else the nearest `.perdure` upward, else a new one here. `workspace`, which
    relative paths start from, defaults to the store's parent. With `role="agent"` the operator's calls are refused.
    `embedder` is a function from texts to vectors, None, or "auto": the `semantic` extra's model if that is installed.
    """
    return Agent(open_context(name, store, workspace, role, embedder))


def agents(store: Folder | None = None, *, archived: bool = False) -> list[AgentInfo]:
    """The agents in a store, by name. Creates nothing."""
    from perdure.saved_agents import manage

    return manage.listed(store, archived=archived)


def current_action() -> Action | None:
    """Inside a tool, the action that it is attempting. Its `key` suits a service that takes an idempotency key."""
    from perdure.actions import calls

    return calls.current()
