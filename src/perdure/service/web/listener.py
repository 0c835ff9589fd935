"""The socket and the thread that the application is served from."""

from __future__ import annotations

import errno
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn

from perdure.errors import BadInput, Error
from perdure.service.supervision import Supervision
from perdure.service.web import Serving, application
from perdure.service.web.site import Site
from perdure.store.location import Location
from perdure.system import locks, values

_START_SECONDS = 60
_STOP_SECONDS = 5
_CONNECTIONS = 512


def _bind(host: str, port: int) -> socket.socket:
    """Bound here, since uvicorn would log a failure and exit."""
    port = values.whole(port, "port", 0, 65_535)
    if not host.strip():  # it would mean every interface
        raise BadInput("the host is empty; give an address, such as 127.0.0.1")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise BadInput(f"port {port} of {host} is in use; choose another with --port, or 0 for any") from None
        raise BadInput(f"cannot listen on {host:.80}, port {port}: {getattr(error, 'strerror', error)}") from None


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def serve(place: Location, host: str, port: int, supervisor: Supervision | None) -> Iterator[Serving]:
    host = host.strip("[]")
    with _bind(host, port) as listener, closing(Site(place, host, supervisor)) as site:
        # Accepted sockets inherit this. Without it, a body waits 40 ms for the acknowledgement of its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            application.build(site),
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            limit_concurrency=_CONNECTIONS,
            timeout_graceful_shutdown=_STOP_SECONDS,
        )
        running, address = uvicorn.Server(config), _address(listener)
        thread = threading.Thread(target=running.run, args=([listener],), name="perdure-web", daemon=True)
        thread.start()
        try:
            for _ in locks.polls(_START_SECONDS):
                if running.started or not thread.is_alive():
                    break
            if not running.started:
                raise Error(f"the server on {address} did not start")
            # In the fragment, the code reaches no log, and a preview of the link does not use it up.
            yield Serving(address, f"{address}/sign-in#{site.invitation.code}")
        finally:
            running.should_exit = True
            thread.join(2 * _STOP_SECONDS)
