"""The socket that a server listens on."""

from __future__ import annotations

import errno
import socket

from perdure.errors import BadInput


def listen(host: str, port: int) -> socket.socket:
    """Bound here, since uvicorn would log a failure and exit. An IPv6 address may be in brackets."""
    if not (address := host.strip("[]")).strip():  # it would mean every interface
        raise BadInput("the host is empty; give an address, such as 127.0.0.1")
    try:
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except (OSError, TypeError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise BadInput(f"port {port} of {host} is in use; choose another with --port, or 0 for any") from None
        raise BadInput(f"cannot listen on {host:.80}, port {port}: {getattr(error, 'strerror', error)}") from None
