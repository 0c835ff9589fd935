"""The only way from Chromium to the network: a SOCKS5 relay to the packet's origins.

Chromium sends a request again, even a POST, if a connection that it had kept open closes with no answer. That happens
below the reach of any interception. So a submission is given one new connection, and no other until it is answered.
"""

from __future__ import annotations

import asyncio
import ipaddress
from asyncio import StreamReader, StreamWriter
from collections.abc import Iterable
from contextlib import suppress

from perdure.browser import addresses

_GRANTED, _REFUSED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))


def _place(url: str) -> tuple[str, int] | None:
    found = addresses.endpoint(url)
    return found[1:] if found else None


class Relay:
    def __init__(self) -> None:
        self._places: set[tuple[str, int] | None] = set()
        self._open: set[asyncio.Task[None]] = set()
        self._only: tuple[str, int] | None = None  # where the submission goes, until it has its connection
        self._is_narrowed = False

    async def start(self) -> list[str]:
        """Returns Chromium's flags. WebSockets go by the `socks` rule, and WebRTC by none, so they lead nowhere."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        own = f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return [
            f"--proxy-server=http={own};https={own};socks=socks5://nowhere.invalid",
            "--proxy-bypass-list=<-loopback>",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--webrtc-ip-handling-policy=disable_non_proxied_udp",
            "--disable-quic",
        ]

    def allow(self, origins: Iterable[str]) -> None:
        self._places = {*map(_place, origins)}

    async def narrow(self, url: str) -> None:
        self._is_narrowed = True
        await self._drop_all()
        self._only = _place(url)

    def widen(self) -> None:
        self._only, self._is_narrowed = None, False

    async def close(self) -> None:
        self._server.close()
        await self._drop_all()

    async def _drop_all(self) -> None:
        for task in (tasks := [*self._open]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _accept(self, reader: StreamReader, writer: StreamWriter) -> None:
        self._open.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._open.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        with suppress(OSError, EOFError, ValueError):
            place = await _handshake(reader, writer)
            if place == self._only:
                self._only = None
            elif place not in self._places or self._is_narrowed:
                writer.write(_REFUSED)
                return
            far_reader, far_writer = await asyncio.open_connection(*place)
            try:
                writer.write(_GRANTED)
                await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer))
            finally:
                far_writer.close()


async def _handshake(reader: StreamReader, writer: StreamWriter) -> tuple[str, int]:
    await reader.readexactly((await reader.readexactly(2))[1])
    writer.write(b"\x05\x00")
    kind = (await reader.readexactly(4))[3]
    if kind == 3:
        host = (await reader.readexactly((await reader.readexactly(1))[0])).decode()
    else:
        host = str(ipaddress.ip_address(await reader.readexactly(4 if kind == 1 else 16)))
    return host, int.from_bytes(await reader.readexactly(2))


async def _pipe(reader: StreamReader, writer: StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
