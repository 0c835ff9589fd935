"""`port`: whether a TCP port accepts a connection."""

from __future__ import annotations

from typing import Any, Unpack

from perdure.authority.policy import Need
from perdure.checks import base
from perdure.checks.base import Check, Options
from perdure.checks.reading import Place, Reading, missing
from perdure.errors import BadInput
from perdure.system import threads


class Port(Check):
    """Holds when `address`, as `host:port`, accepts a connection. `exists=False` expects it closed."""

    kind = "port"

    def __init__(self, address: str | int, /, **options: Unpack[Options]) -> None:
        super().__init__(address, **options)

    def valid_target(self, target: Any) -> str:
        address = base.text(str(target) if type(target) is int else target, self.kind)
        host, _, port = address.rpartition(":")
        if not port.isdecimal() or len(port) > 5 or not 0 < int(port) < 65536 or set(host) & set("/ "):
            raise BadInput(f"`port` must be host:port, like 127.0.0.1:8000, not {address!r:.80}")
        return f"{host or '127.0.0.1'}:{int(port)}"

    @property
    def is_remote(self) -> bool:
        return True

    def needs(self) -> list[Need]:
        return [Need("port", host=self.target)]

    def own_expectations(self) -> list[str]:
        return [] if self.matchers else ["an open port"]

    def read(self, place: Place) -> Reading:
        import socket

        host, _, port = self.target.rpartition(":")

        def connect() -> None:
            try:
                socket.create_connection((host.strip("[]"), int(port)), self.timeout, all_errors=True).close()
            except ExceptionGroup as group:  # `localhost` may refuse on one address and lack the other
                refused = [error for error in group.exceptions if isinstance(error, ConnectionRefusedError)]
                raise (refused or group.exceptions)[0] from None

        try:
            threads.within(self.timeout, connect)  # the socket's own timeout does not cover looking up the name
        except ConnectionRefusedError:
            return missing("a closed port", value="false")
        return Reading(value="true", shown="an open port")
