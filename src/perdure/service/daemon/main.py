"""A daemon from start to end. Nothing is run until it has its store to itself, its socket and its port."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from perdure.authority.context import create_agent
from perdure.errors import BadInput, Busy, Error, StoreError
from perdure.service import queries, web
from perdure.service.daemon import protocol, task_config
from perdure.service.daemon.control import SocketControl, ThreadControl
from perdure.service.daemon.files import DaemonFiles
from perdure.service.daemon.served_task import ServedTask
from perdure.service.daemon.supervisor import Options, Supervisor
from perdure.service.supervision import TaskStatus
from perdure.store.base import Store
from perdure.store.location import Location
from perdure.system import children, ids
from perdure.system.extras import needing

_LEASE = "daemon"
_LEFTOVER_SECONDS = 5.0


@dataclass(frozen=True, kw_only=True)
class Ready:
    pid: int
    store: str
    logs: str
    url: str | None
    sign_in: str | None
    tasks: list[TaskStatus]


def serve(
    place: Location,
    paths: Mapping[str, Path],
    options: Options,
    *,
    agents: tuple[str | None, str],
    listen: tuple[str, int] | None,
    logs: Path | None,
    ready: Callable[[Ready], None],
) -> None:
    """Until a signal or `perdure stop`. `agents` are the one that overrides the tasks' own, and the default."""
    if sys.platform != "linux":
        raise BadInput("the daemon needs Linux, where it can be sure of its processes; `perdure run` works here")
    with needing("serve"):
        import cronsim  # noqa: F401
    _require_one_usable(paths)
    files = DaemonFiles(place)
    with ExitStack() as held:
        store = held.enter_context(closing(place.open()))
        fence = held.enter_context(_only_daemon(store, files))
        folder, root = files.prepare(logs), store.folder.parent
        tasks = []
        for name, path in paths.items():
            note = ids.derived("", str(path.relative_to(root) if path.is_relative_to(root) else path), options.scope)
            tasks.append(ServedTask(name, path, files, note, agents))
            tasks[-1].reread()
        for agent in {task.agent for task in tasks if task.agent} - {one.name for one in queries.every_agent(store)}:
            create_agent(store, agent)  # so that it can be sent a message before its first run

        def announce(serving: web.Serving | None) -> None:
            url, sign_in = serving or (None, None)
            listed = [task.status() for task in tasks]
            ready(Ready(pid=os.getpid(), store=str(place), logs=str(folder), url=url, sign_in=sign_in, tasks=listed))

        asyncio.run(_run(Supervisor(store, files, fence, tasks, options), listen, announce))


def _require_one_usable(paths: Mapping[str, Path]) -> None:
    """A broken task does not stop the others. With no others, it is the command's error."""
    errors = []
    for path in paths.values():
        try:
            task_config.read(path)
            return
        except Error as error:
            errors.append(error)
    if errors:
        raise errors[0]


@contextmanager
def _only_daemon(store: Store, files: DaemonFiles) -> Iterator[int]:
    """Be the store's one daemon, with nothing left of the last. Yields the fence for this one's processes."""
    if (lease := store.lease(_LEASE, 0.5)) is None:
        whose = ""
        with suppress(Error):
            whose = f" (pid {protocol.ask(files, 'ps', patience=2)['pid']})"
        raise Busy(
            f"a daemon already serves the store {files.place}{whose}; see `perdure ps`, or end it with `perdure stop`"
        )
    with lease:
        # The last daemon's watchdog holds the fence until its tree is gone. The sweep is for when it was killed too.
        fence = store.fence(files.mark, _LEFTOVER_SECONDS)
        children.end_marked(files.mark)
        if (fence := fence or store.fence(files.mark, _LEFTOVER_SECONDS)) is None:
            raise Busy("processes of the last daemon still run, and could not be ended")
        with fence:
            yield fence.descriptor


async def _run(
    supervisor: Supervisor, listen: tuple[str, int] | None, announce: Callable[[web.Serving | None], None]
) -> None:
    loop, files, control = asyncio.get_running_loop(), supervisor.files, SocketControl(supervisor)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            loop.add_signal_handler(number, lambda: supervisor.close(force=supervisor.is_closing))
    async with AsyncExitStack() as held:
        serving = None
        if listen:
            # In a thread both ways, since the requests that it is serving wait for this loop.
            web_server = web.server(files.place, *listen, ThreadControl(supervisor))
            serving = await asyncio.to_thread(web_server.__enter__)
            held.push_async_callback(asyncio.to_thread, web_server.__exit__, None, None, None)
            control.url = serving.url
        server = await asyncio.start_unix_server(control.answer, sock=_bound(files.socket), limit=protocol.LINE_BYTES)
        held.callback(files.socket.unlink, missing_ok=True)
        held.callback(server.close)
        announce(serving)
        _tell_systemd(b"READY=1")
        await supervisor.run()


def _bound(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        with protocol.short_address(path) as address:
            listener.bind(address)
        path.chmod(0o600)
    except OSError as error:
        listener.close()
        raise StoreError(f"cannot make the daemon's socket {path}: {error.strerror}") from None
    return listener


def _tell_systemd(state: bytes) -> None:
    if address := os.environ.pop("NOTIFY_SOCKET", None):  # popped, so that no task speaks for the daemon
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.sendto(state, "\0" + address[1:] if address[0] == "@" else address)
