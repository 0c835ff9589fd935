"""`agent.handoff`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from perdure.authority.context import Context, Folder
from perdure.checkpoints.manage import Paths
from perdure.records import Arrival, Handoff, Manifest, Memory, Reclaim
from perdure.transfer.handoff import history, manifest, receive, send


class Handoffs:
    """Moving an agent between two stores, so that only one at a time acts as it. Every call is the operator's."""

    def __init__(self, ctx: Context, become: Callable[[Context], None]) -> None:
        self._ctx, self._become = ctx, become

    def invite(self, path: Folder) -> str:
        """Write the invitation that lets another store send one agent to this one. Returns the handoff's id."""
        self._ctx.require_operator("handoff")
        return history.write(self._ctx.store, path)

    def send(
        self,
        path: Folder,
        *,
        to: Folder | None = None,
        memory_of: Sequence[str] | str = (),
        include: Paths = (),
        exclude: Paths = (),
        confirm: str | None = None,
    ) -> Manifest:
        """Show what would cross to `to`, a store or an invitation. `confirm` fences the agent and writes the envelope.

        `memory_of` names the scopes whose admitted memories cross; one with no scope never does. `include` vouches for
        files that the screen would leave out. Once the agent has left, this writes the same envelope again.
        """
        return send.send(self._ctx, path, to, manifest.choice(self._ctx, memory_of, include, exclude), confirm)

    def send_back(
        self,
        path: Folder,
        *,
        memory_of: Sequence[str] | str = (),
        include: Paths = (),
        exclude: Paths = (),
        confirm: str | None = None,
    ) -> Manifest:
        """As `send`, to the store that the agent came from."""
        return send.send_back(self._ctx, path, manifest.choice(self._ctx, memory_of, include, exclude), confirm)

    def receive(self, path: Folder) -> Arrival:
        """Take in an envelope, sent or returned. An agent that has done nothing yet becomes the envelope's."""
        self._ctx, arrival = receive.into(self._ctx, path)
        self._become(self._ctx)
        return arrival

    def status(self) -> list[Handoff]:
        """The agent's handoffs, the latest last."""
        return history.listed(self._ctx)

    def reclaim(self, *, confirm: str | None = None) -> Reclaim:
        """Lift the fence with no return. What the agent did elsewhere is unknown here, and can be done twice."""
        return history.reclaim(self._ctx, confirm)

    def keep_local(self, id: str | Memory) -> Memory:
        """Keep a memory, and every other value of its key, out of all handoffs."""
        return manifest.keep_local(self._ctx, id)
