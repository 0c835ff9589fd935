"""Where a fleet is: its store, its Temporal server, and the queue that its workers share."""

from __future__ import annotations

from dataclasses import dataclass

from perdure.authority.context import valid_name
from perdure.errors import BadInput
from perdure.store.location import Location
from perdure.system import clock
from perdure.system.database_url import DatabaseUrl


@dataclass(frozen=True, kw_only=True)
class FleetConfig:
    place: Location
    address: str | None
    namespace: str | None
    queue: str
    heartbeat: float

    @classmethod
    def of(cls, place: Location, address: str | None, namespace: str | None, queue: str) -> FleetConfig:
        if not isinstance(place.address, str):
            raise BadInput(
                f"a fleet needs a store in PostgreSQL, and {place} is a folder. "
                "Name one with --store postgresql://..., or move this one with `perdure migrate --to URL`"
            )
        url = DatabaseUrl.parse(place.address)
        return cls(
            place=place,
            address=address,
            namespace=namespace,
            # Hosts may reach one store by different addresses, so its name has only what they must agree on.
            queue=f"{url.database}.{url.options.get('schema', 'perdure')}.{valid_name(queue, '--queue')}",
            heartbeat=clock.seconds(url.options.get("lease", 30), "lease"),  # no takeover can come sooner
        )
