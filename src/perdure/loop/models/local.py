"""An OpenAI-compatible server: what it serves, and with llama.cpp its context, its template and its saved cache."""

from __future__ import annotations

import contextlib
from typing import Any

import httpx2

from perdure.checks.http import Http, client_for
from perdure.errors import BadInput, ModelError
from perdure.system.text import suggest

# llama.cpp now and then drops a kept-alive connection just as it is used again.
HEADERS = {"Connection": "close"}


class Server:
    def __init__(self, url: str, key: str | None) -> None:
        try:
            Http(url)  # the same rules for an address
        except BadInput as error:
            raise ModelError(f"cannot use the model server: {error}") from None
        self.url = url.rstrip("/")
        self._root = self.url.removesuffix("/v1")
        self._headers = HEADERS | ({"Authorization": f"Bearer {key}"} if key else {})

    def _call(self, method: str, url: str, **options: Any) -> Any:
        with client_for(url, 120 if method == "POST" else 10) as client:
            response = client.request(method, url, headers=self._headers, **options)
        if response.status_code in (401, 403) and url.endswith("/models"):
            raise ModelError(f"the model server at {self.url} refused the key; set `key` and `name` under [model]")
        with contextlib.suppress(ValueError):
            return response.json() if response.is_success else None
        return None

    def model(self, wanted: str | None) -> str:
        try:
            listing = self._call("GET", f"{self.url}/models")
        except httpx2.TransportError as error:
            raise ModelError(
                f"no answer from the model server at {self.url} ({error or type(error).__name__})"
            ) from None
        served = [str(one.get("id")) for one in listing.get("data") or ()] if isinstance(listing, dict) else []
        if wanted is None and len(served) != 1:
            choices = f"it has {', '.join(served[:8])}" if served else "it lists none"
            raise ModelError(f"name a model of {self.url}, as {self.url}#NAME; {choices}")
        if wanted is not None and served and not {wanted, f"{wanted}:latest"} & {*served}:
            raise ModelError(f"the server at {self.url} has no model `{wanted}`; {suggest(wanted, served[:50])}")
        return wanted or served[0]

    def properties(self) -> dict[str, Any]:
        """Empty unless it is llama.cpp."""
        with contextlib.suppress(httpx2.TransportError):
            found = self._call("GET", f"{self._root}/props")
            return found if isinstance(found, dict) and "default_generation_settings" in found else {}
        return {}

    def slot(self, action: str, name: str) -> bool:
        """Save or restore the cache of the first slot, in the server's own folder."""
        with contextlib.suppress(httpx2.TransportError):
            body = {"filename": f"perdure-{name}.bin"}
            return self._call("POST", f"{self._root}/slots/0", params={"action": action}, json=body) is not None
        return False
