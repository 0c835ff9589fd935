"""The JSON API and the console. This file is light; what `server` starts needs the `serve` extra."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from perdure.service.supervision import Supervision
from perdure.store.location import Location
from perdure.system.extras import needing

HOST, PORT = "127.0.0.1", 7373


class Serving(NamedTuple):
    url: str  # such as http://127.0.0.1:7373
    sign_in: str  # a link that signs one browser in as the operator, once


@contextmanager
def server(
    place: Location, host: str = HOST, port: int = PORT, supervisor: Supervision | None = None
) -> Iterator[Serving]:
    """Serve a store from a background thread, creating it if it is new. Port 0 takes any free one.

    Entering raises `BadInput` if the address cannot be bound.
    """
    with needing("serve"):
        from perdure.service.web import application
    with application.serve(place, host, port, supervisor) as (url, sign_in):
        yield Serving(url, sign_in)
