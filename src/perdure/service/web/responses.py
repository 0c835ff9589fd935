"""JSON answers, with the field names of the library's records, and one shape for every error."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from starlette.responses import Response

from perdure import errors
from perdure.system import secrets
from perdure.system.text import one_line


class Unauthorized(errors.Error):
    code = "unauthorized"


class RateLimited(errors.Error):
    code = "rate_limited"


class BodyTooLarge(errors.TooLarge):
    pass


@dataclasses.dataclass(frozen=True)
class Fault:
    code: str
    message: str


@dataclasses.dataclass(frozen=True)
class Failure:
    error: Fault


# The first that fits.
_STATUSES: tuple[tuple[Any, int], ...] = (
    (Unauthorized, 401),
    (errors.Forbidden, 403),
    (errors.NotFound, 404),
    ((errors.WrongState, errors.KeyConflict, errors.Busy, errors.Fenced), 409),
    (BodyTooLarge, 413),
    (RateLimited, 429),
    (errors.BadInput, 400),
    (errors.StoreError, 503),
)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def _plain(item: Any) -> Any:
    if isinstance(item, datetime):
        return item.isoformat()
    if isinstance(item, Mapping):
        return dict(item)
    return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}


def as_json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(value, default=_plain, separators=(",", ":")), status, headers, "application/json")


def status_of(error: errors.Error) -> int:
    return next((status for kinds, status in _STATUSES if isinstance(error, kinds)), 500)


def message_of(error: errors.Error) -> str:
    return one_line(secrets.mask(str(error)), 2000)


def fault_of(error: errors.Error) -> Fault:
    return Fault(error.code, message_of(error))


def failure(error: errors.Error) -> Response:
    status = status_of(error)
    return as_json(Failure(fault_of(error)), status, _HEADERS.get(status))
