"""The two ways in to a supervisor: its socket, and calls from the web server's threads."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

from perdure.errors import BadInput, Busy, Error, Unbound
from perdure.service.daemon import logs, protocol
from perdure.service.daemon.protocol import Peer
from perdure.service.daemon.supervisor import Supervisor
from perdure.service.supervision import Counters, TaskStatus
from perdure.system import values

T = TypeVar("T")
_REQUEST_SECONDS = 30.0


class SocketControl:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self.url: str | None = None

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer, supervisor = Peer.of(writer.get_extra_info("socket")), self._supervisor
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            try:
                request = await _request(reader)
                if request.get("op") == "bind":
                    worker = await supervisor.launcher.bind(request.get("nonce"), peer)
                    await worker.converse(reader, writer)
                else:
                    peer.require_operator()
                    writer.write(protocol.encode(**values.plain(await self._obey(request), "the reply")))
            except Error as error:
                if isinstance(error, Unbound):
                    supervisor.refused += 1
                    supervisor.log(f"refused process {peer.pid}: {error}")
                writer.write(protocol.refusal(error))
            await writer.drain()

    async def _obey(self, request: protocol.Message) -> dict[str, Any]:
        supervisor, force = self._supervisor, request.get("force") is True
        match request:
            case {"op": "ps"}:
                tasks = [one.status() for one in supervisor.tasks.values()]
                return {"pid": os.getpid(), "url": self.url, "tasks": tasks}
            case {"op": "start", "task": str(name)}:
                task = supervisor.start(supervisor.find(name, request.get("path")), fresh=request.get("fresh") is True)
                return {"task": task.status()}
            case {"op": "stop", "task": str(name)}:
                worker = (task := supervisor.stop(supervisor.find(name, request.get("path")), force=force)).worker
                while worker is not None and task.worker is worker:
                    await asyncio.sleep(0.02)
                return {"task": task.status()}
            case {"op": "close"}:
                supervisor.close(force=force)
                return {"pid": os.getpid()}
        raise BadInput("the request needs an `op`: ps, close, or start or stop with a `task`")


async def _request(reader: asyncio.StreamReader) -> protocol.Message:
    try:
        request = json.loads(await asyncio.wait_for(reader.readline(), _REQUEST_SECONDS))
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise BadInput(f"a request is one JSON object on one line, of at most {protocol.LINE_BYTES:,} bytes")
    return request


class ThreadControl:
    """`Supervision`, for other threads than the supervisor's."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._loop = supervisor, asyncio.get_running_loop()

    def _call(self, function: Callable[[], T]) -> T:
        async def call() -> T:
            return function()

        try:
            return asyncio.run_coroutine_threadsafe(call(), self._loop).result(_REQUEST_SECONDS)
        except TimeoutError:
            raise Busy("the daemon does not answer") from None

    def tasks(self) -> list[TaskStatus]:
        return self._call(lambda: [task.status() for task in self._supervisor.tasks.values()])

    def start(self, name: str, *, fresh: bool = False) -> TaskStatus:
        return self._call(lambda: self._supervisor.start(self._supervisor.find(name), fresh=fresh).status())

    def stop(self, name: str, *, force: bool = False) -> TaskStatus:
        return self._call(lambda: self._supervisor.stop(self._supervisor.find(name), force=force).status())

    def logs(self, name: str, *, lines: int = 100) -> list[str]:
        return logs.tail(self._supervisor.files.log_of(self._supervisor.find(name).name), lines)

    def nudge(self) -> None:
        self._loop.call_soon_threadsafe(self._supervisor.nudge)

    def counters(self) -> Counters:
        return self._call(self._supervisor.counters)
