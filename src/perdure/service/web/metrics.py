"""The server's Prometheus metrics. No label holds stored text, so their number stays small."""

from __future__ import annotations

from collections import Counter as Tally
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from perdure.review import pending
from perdure.service import queries
from perdure.service.supervision import State, Supervision
from perdure.store.base import Store

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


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
