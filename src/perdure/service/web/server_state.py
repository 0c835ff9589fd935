"""What every request shares: the store, the daemon if there is one, the way to a caller's context, and the metrics.

No label of a metric holds stored text, so their number stays small.
"""

from __future__ import annotations

import os
from collections import Counter as Tally
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from perdure.authority.context import Context, Meaning, valid_name
from perdure.errors import Forbidden, NotFound
from perdure.review import pending
from perdure.service import queries
from perdure.service.supervision import State, Supervision, TaskStatus
from perdure.service.web.tokens import Caller, Invitation
from perdure.store.base import Store
from perdure.store.location import Location
from perdure.system import values

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_REQUESTS_A_SECOND = 50


class Metrics(Collector):
    def __init__(self, store: Store, supervisor: Supervision | None) -> None:
        self._store, self._supervisor = store, supervisor
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("perdure_http_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram("perdure_http_request_seconds", "Time to answer.", registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def note(self, route: str | None, status: int, seconds: float) -> None:
        self._requests.labels(route or "none", status).inc()
        self._seconds.observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("perdure_agents", "Agents that are not archived.", queries.count_agents(self._store))
        waiting = GaugeMetricFamily("perdure_needs", "Records that wait for a person.", labels=["kind"])
        for name, number in pending.counts(self._store, None).items():
            waiting.add_metric([name], number)
        yield waiting
        if self._supervisor:
            yield from _of_daemon(self._supervisor)


def _of_daemon(supervisor: Supervision) -> Iterator[Metric]:
    states, totals = Tally(task.state for task in supervisor.tasks()), supervisor.counters()
    tasks = GaugeMetricFamily("perdure_tasks", "Tasks, by state.", labels=["state"])
    for state in get_args(State):
        tasks.add_metric([state], states[state])
    yield tasks
    runs = CounterMetricFamily("perdure_runs", "Workers that ended, by outcome.", labels=["outcome"])
    for outcome, number in totals.outcomes.items():
        runs.add_metric([outcome], number)
    yield runs
    for name, about, number in (
        ("restarts", "Workers started again after a failure.", totals.restarts),
        ("missed_runs", "Due times that collapsed into another run.", totals.missed),
        ("refused_callers", "Callers that could not be bound to an agent.", totals.refused),
        ("notifications", "Notifications sent.", totals.notified),
        ("notification_failures", "Notifications that failed.", totals.notify_failures),
    ):
        yield CounterMetricFamily(f"perdure_{name}", about, number)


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
