"""`http`: the body of an uncached GET."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, Any, Self, Unpack
from urllib.parse import quote, urlsplit

from perdure.authority.policy import Need
from perdure.checks import base, reading, references
from perdure.checks.base import Check, Options
from perdure.checks.reading import Place, Reading, Unreadable
from perdure.errors import BadInput
from perdure.system import limits, threads, values

if TYPE_CHECKING:
    import ssl

    import httpx2

_UNCACHED = {"Cache-Control": "no-cache", "Pragma": "no-cache", "User-Agent": "perdure"}
_NO_ANSWER = (401, 403, 407, 408, 425, 429)  # these say nothing about the thing that was asked for
_GONE = (404, 410)
_REDIRECTS = 5


def _headers(value: Any, name: str) -> dict[str, Any]:
    headers = base.data(value, name)
    if not isinstance(headers, dict):
        raise BadInput(f"`{name}` must be a table of header names and values")
    for header, text in headers.items():
        if not references.is_env(text):
            headers[header] = text = values.as_text(text)
            if not (header + text).isprintable():
                raise BadInput(f"the header {header!r:.60} holds a line break or another control character")
        if not header.isascii() or not header.replace("-", "").replace("_", "").isalnum():
            raise BadInput(f"{header!r:.60} is not the name of a header")
    return headers


class Http(Check):
    """The body of a GET of `url`. `status` is the one to expect; without it, any 2xx after redirects."""

    kind = "http"
    own_options = {"status": lambda value, name: values.whole(value, name, 100, 599), "headers": _headers}
    judging_options = ("status",)
    env_options = ("http", "headers")
    result_options = ("http",)

    def __init__(
        self,
        url: str | references.Env,
        /,
        *,
        status: int | None = None,
        headers: Mapping[str, str | references.Env] | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(url, status=status, headers=headers, **options)

    def valid_target(self, target: Any) -> Any:
        if references.is_env(target):
            return dict(target)
        url = base.text(target, self.kind)
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and "{" not in parts.netloc and parts.port != 0:
                return url
        raise BadInput("`http` must be a URL with a fixed host, like https://example.com/version")

    @property
    def is_remote(self) -> bool:
        return True

    def needs(self) -> list[Need]:
        return [Need("http", host=host_of(self.target))]

    def own_expectations(self) -> list[str]:
        return [f"HTTP {self.spec.get('status', '2xx')}"] if "status" in self.spec or not self.matchers else []

    def locate(self, result: Any, place: Place) -> Self:
        return self.with_options(http=references.fill_result(self.target, result, _segment))

    def read(self, place: Place) -> Reading:
        import httpx2

        try:
            # The client's timeout is for each packet, which a server that trickles never trips.
            return threads.within(self.timeout, lambda: self._get(place))
        except httpx2.TimeoutException:
            raise TimeoutError from None
        except httpx2.ConnectError as error:
            raise Unreadable(f"no connection ({error})") from None

    def _get(self, place: Place) -> Reading:
        import httpx2

        deadline = monotonic() + self.timeout
        first = url = httpx2.URL(self.target)
        own = {name: text.strip().encode() for name, text in self.spec.get("headers", {}).items()}
        with client_for(self.target, self.timeout) as client:
            for _ in range(_REDIRECTS + 1):
                # Headers may hold a credential, so they do not follow a redirect to another origin.
                same_origin = (url.scheme, url.host, url.port) == (first.scheme, first.host, first.port)
                if not same_origin:
                    place.require_host(host_of(str(url)))
                with client.stream(
                    "GET", url, headers=httpx2.Headers([*own.items()] if same_origin else [])
                ) as response:
                    if response.next_request is None or self.spec.get("status", 0) // 100 == 3:
                        return self._answer(response, deadline)
                    url = response.next_request.url
        raise Unreadable(f"more than {_REDIRECTS} redirects")

    def _answer(self, response: httpx2.Response, deadline: float) -> Reading:
        code = response.status_code
        expected = code == self.spec["status"] if "status" in self.spec else response.is_success
        if not expected and (code in _NO_ANSWER or code >= 500):
            raise Unreadable(f"HTTP {code}")
        if not expected and not response.is_success:
            # Error pages carry times and request ids, so only the status counts as what was read.
            gone = code in _GONE
            return Reading(absent=gone, flawed=not gone or "status" in self.spec, shown=f"HTTP {code}", state=code)
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > limits.READ_BYTES:
                raise Unreadable(reading.too_large("the body"))
            if monotonic() > deadline:
                raise TimeoutError
        answer = reading.of_bytes(bytes(body), response.charset_encoding)
        answer.state = None if code == 200 else code
        if not expected or not (self.matchers or "at" in self.spec):
            answer.flawed, answer.shown = not expected, f"HTTP {code}"
            answer.value = answer.value if response.is_success else None
        return answer


def host_of(url: str) -> str:
    """The host and port, as the client itself reads them."""
    import httpx2

    try:
        parts = httpx2.URL(url)
    except httpx2.InvalidURL as error:
        raise BadInput(f"{url:.200} is not a URL: {error}") from None
    return f"{parts.host.rstrip('.')}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


def client_for(url: str, timeout: float) -> httpx2.Client:
    import httpx2

    host = httpx2.URL(url).host
    local = host in ("localhost", "::1") or host.startswith("127.")  # no proxy can reach these
    trust = _trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    return httpx2.Client(headers=_UNCACHED, timeout=timeout, trust_env=not local, verify=trust)


def _segment(text: str) -> str:
    if text in (".", ".."):
        raise Unreadable("the result would point at another URL")
    return quote(text, safe="")


@cache
def _trust(*_settings: str | None) -> ssl.SSLContext:
    """Loading the certificates takes longer than most requests, so it is done once for each setting of them."""
    import httpx2

    return httpx2.create_ssl_context()
