"""The Temporal server as perdure uses it: signals, schedules, and one line for whatever goes wrong."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from temporalio import client as api
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import RPCError, RPCStatusCode

from perdure.errors import BadInput, StoreError
from perdure.loop.schedule import Schedule
from perdure.service.fleet import workflows
from perdure.service.fleet.jobs import Job
from perdure.system import clock

_PATIENCE = timedelta(seconds=20)


class Temporal:
    def __init__(self, client: api.Client, address: str) -> None:
        self.client, self.address = client, address

    @classmethod
    async def connect(cls, address: str | None, namespace: str | None, identity: str | None = None) -> Temporal:
        """TLS and API keys come from Temporal's own variables and profiles."""
        try:
            config = ClientConfig.load_client_connect_config()
        except (RuntimeError, ValueError, OSError) as error:
            raise BadInput(f"Temporal's own configuration cannot be read: {error}") from None
        for name in ("TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA"):
            os.environ.pop(name, None)  # or every task's commands would inherit it
        if not (address := address or config.get("target_host")):
            raise BadInput("name the Temporal server with --temporal HOST:PORT, or set TEMPORAL_ADDRESS")
        if not (parts := re.fullmatch(r"(?:[\w.-]+|\[[\w:.]+\]):(\d{1,5})", address)) or int(parts[1]) > 65535:
            raise BadInput("the Temporal server's address reads HOST:PORT")  # not quoted: it could hold a password
        config["target_host"], config["namespace"] = address, namespace or config.get("namespace") or "default"
        quiet = LoggingConfig(filter=TelemetryFilter(core_level="ERROR", other_level="ERROR"))
        connecting = api.Client.connect(
            **config, identity=identity, runtime=Runtime(telemetry=TelemetryConfig(logging=quiet))
        )
        try:
            self = cls(await asyncio.wait_for(connecting, _PATIENCE.seconds), address)
        except (RuntimeError, ValueError, TimeoutError) as error:
            why = re.findall(r'message: "([^"]+)"', str(error)) or [str(error)[:200] or "it does not answer"]
            raise StoreError(f"cannot reach Temporal at {address}: {why[-1]}") from None
        with self._faults():
            request = DescribeNamespaceRequest(namespace=self.client.namespace)
            await self.client.workflow_service.describe_namespace(request, timeout=_PATIENCE)
        return self

    @contextmanager
    def _faults(self, *harmless: RPCStatusCode) -> Iterator[None]:
        try:
            yield
        except RPCError as error:
            if error.status not in harmless:
                is_ours = error.status in (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.NOT_FOUND)
                raise (BadInput if is_ours else StoreError)(f"Temporal at {self.address}: {error.message}") from None

    async def wake(self, job_id: str, job: Job) -> None:
        """Signal the task's workflow, which is started if it has none."""
        with self._faults():
            await self.client.start_workflow(
                workflows.RUN,
                workflows.Order(job_id, job.heartbeat),
                id=job_id,
                task_queue=job.queue,
                start_signal=workflows.WAKE,
                rpc_timeout=_PATIENCE,
            )

    async def wake_if_open(self, job_id: str) -> None:
        with self._faults(RPCStatusCode.NOT_FOUND):
            await self.client.get_workflow_handle(job_id).signal(workflows.WAKE, rpc_timeout=_PATIENCE)

    async def follow(self, job_id: str, job: Job) -> None:
        """Give Temporal the task's schedule, in place of any that it has."""
        schedule = api.Schedule(
            action=api.ScheduleActionStartWorkflow(workflows.DUE, job_id, id=f"{job_id}-due", task_queue=job.queue),
            spec=spec_of(job.schedule),
            # While no worker is up, the first due time waits and the later ones are dropped.
            policy=api.SchedulePolicy(overlap=api.ScheduleOverlapPolicy.SKIP),
        )
        with self._faults():
            with suppress(api.ScheduleAlreadyRunningError):
                await self.client.create_schedule(job_id, schedule, rpc_timeout=_PATIENCE)
                return
            handle = self.client.get_schedule_handle(job_id)
            await handle.update(lambda _: api.ScheduleUpdate(schedule), rpc_timeout=_PATIENCE)

    async def unfollow(self, job_id: str) -> None:
        with self._faults(RPCStatusCode.NOT_FOUND):
            await self.client.get_schedule_handle(job_id).delete(rpc_timeout=_PATIENCE)

    async def workers(self, queue: str) -> dict[str, datetime]:
        """When each last asked for work. Temporal forgets one after five minutes."""
        request = DescribeTaskQueueRequest(
            namespace=self.client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        with self._faults():
            reply = await self.client.workflow_service.describe_task_queue(request, timeout=_PATIENCE)
        return {one.identity: one.last_access_time.ToDatetime(UTC) for one in reply.pollers}


def spec_of(schedule: Schedule) -> api.ScheduleSpec:
    """Raises for a schedule that Temporal cannot follow."""
    if (every := schedule.every) is not None:
        if every % 1:
            raise BadInput("in a fleet, `every` must be a whole number of seconds")
        # Counted from now and not from 1970, or every hourly task would fall due in the same second.
        interval = api.ScheduleIntervalSpec(timedelta(seconds=every), timedelta(seconds=int(clock.now() % every)))
        return api.ScheduleSpec(intervals=[interval])
    if schedule.cron is None:
        return api.ScheduleSpec()
    if re.search("[L#]", " ".join(schedule.cron.split()[2::2]), re.IGNORECASE):
        raise BadInput("Temporal's `cron` has no L and no #; name the days by number")
    # Temporal reads some ranges and steps in a way of its own, so it is given each field's values.
    cron = schedule.parsed(clock.now())
    weekdays = {one % 7 for one in cron.weekdays if isinstance(one, int)}
    fields = (cron.minutes, cron.hours, cron.days, cron.months, weekdays)
    minute, hour, day, month, weekday = (",".join(map(str, sorted(values))) for values in fields)
    # Where both are given, cron takes a day that fits either, and Temporal only one that fits both.
    days = [(day, weekday)] if cron.day_and else [(day, "*"), ("*", weekday)]
    lines = [f"{minute} {hour} {day} {month} {weekday}" for day, weekday in days]
    return api.ScheduleSpec(cron_expressions=lines, time_zone_name=schedule.timezone)
