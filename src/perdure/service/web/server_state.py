"""What every request shares: the store, the daemon if there is one, the way to a caller's context, and the metrics."""

from __future__ import annotations

import os
from contextlib import ExitStack, closing

from perdure.authority.context import Context, Meaning, valid_name
from perdure.errors import Forbidden, NotFound
from perdure.service import queries
from perdure.service.supervision import Supervision, TaskStatus
from perdure.service.web.metrics import Metrics
from perdure.service.web.tokens import Caller, Invitation
from perdure.store.location import Location
from perdure.system import values

_REQUESTS_A_SECOND = 50


class ServerState:
    def __init__(self, place: Location, host: str, supervisor: Supervision | None) -> None:
        self.rate = values.whole(os.environ.get("PERDURE_API_RATE") or _REQUESTS_A_SECOND, "PERDURE_API_RATE", 1, 10**6)
        named = os.environ.get("PERDURE_ALLOWED_HOSTS", "").replace(",", " ").split()
        self.hosts = {name.lower() for name in ("localhost", host, *named)}
        self.supervisor = supervisor
        self.invitation = Invitation()
        # Two connections, so that pages still load while a write waits for another process.
        with ExitStack() as opened:
            self.writer = opened.enter_context(closing(place.open()))
            self.reader = opened.enter_context(closing(place.open(read_only=True)))
            self.close = opened.pop_all().close
        self.workspace = place.workspace(self.writer)
        self._meaning = Meaning("auto")
        self.metrics = Metrics(self.reader, supervisor)

    def context(self, caller: Caller, named: str, scope: str | None, *, writes: bool = False) -> Context:
        """The role, and for an agent's token the agent, workspace and scopes too, come from the caller alone."""
        store, workspace = self.writer if writes else self.reader, self.workspace
        scope = None if scope is None else valid_name(scope, "the scope")
        if caller.agent is None:
            if (agent := queries.find_agent(self.reader, valid_name(named, "the agent's name"))) is None:
                raise NotFound(f"this store has no agent named {named:.80}")
        else:
            agent = caller.agent
            if named not in (agent.name, agent.id):  # the same answer whether or not that agent exists
                raise Forbidden(f"this token reaches only the agent {agent.name}")
            if not caller.chooses_scope:
                if scope not in (None, caller.scope):
                    raise Forbidden("this token does not reach that scope")
                scope = caller.scope
            workspace = Context(store, agent, workspace, "agent").exact_path(caller.row.workspace or ".")
        return Context(store, agent, workspace, caller.role, scope, self._meaning)

    def owner(self, space: int) -> Context | None:
        """For the operator, the context that a record was written in. None once its scope is forgotten."""
        owner = queries.owner_of(self.reader, space)
        return Context(self.reader, owner[0], self.workspace, "operator", owner[1]) if owner else None

    def tasks(self) -> list[TaskStatus]:
        return self.supervisor.tasks() if self.supervisor else []

    def daemon(self) -> Supervision:
        if self.supervisor is None:
            raise NotFound("this server has no workers, since it is `perdure ui`; `perdure serve` runs tasks")
        return self.supervisor
