"""HTTP. A GET only looks; any other method is an action that no checkpoint can take back."""

import json
from time import monotonic
from typing import Annotated, Any

from perdure.actions import tools
from perdure.authority.policy import Need
from perdure.checks import Http
from perdure.checks import http as client
from perdure.errors import BadInput, NotAttempted
from perdure.loop.state import Proposal
from perdure.loop.tools.base import Call, Expect, Invocation, builtin, checks_in
from perdure.system import limits, threads, values
from perdure.system.text import choice, decode

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_SECONDS = 60.0


class _Request:
    def __init__(
        self, url: Any = None, method: Any = "GET", body: Any = None, headers: Any = None, **others: Any
    ) -> None:
        if others:
            raise BadInput(f"a request has url, method, body and headers, and no `{next(iter(others)):.80}`")
        if not isinstance(url, str):
            raise BadInput("a request needs a `url`")
        # A check has the same rules for its address and its headers, and refuses credentials in both.
        self.url, self.headers = url, Http(url, headers=headers).spec.get("headers", {})
        if any(not isinstance(value, str) or name.lower() == "host" for name, value in self.headers.items()):
            raise BadInput("headers must be text, and cannot set Host")
        self.method = choice(str(method).upper(), "method", _METHODS)
        self.body = None if body in (None, "") else values.as_text(body)
        self.need = Need("http", host=client.host_of(url))

    def as_tool(self) -> Invocation:
        return Invocation(
            "http", {"method": self.method, "url": self.url, "body": self.body, "headers": self.headers}, self.send
        )

    def send(self) -> Any:
        """A successful JSON answer as it is, so that a check can use `{result.id}`."""
        attempt = tools.attempting.get()
        status, text = self.exchange({"Idempotency-Key": attempt[1].id} if attempt else {})
        if status >= 300:
            raise RuntimeError(f"HTTP {status}: {text[:500]}")
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return f"HTTP {status}\n{text}"

    def exchange(self, more_headers: dict[str, str]) -> tuple[int, str]:
        import httpx2

        is_json = self.body is not None and self.body.lstrip()[:1] in ("{", "[")
        headers = httpx2.Headers(({"Content-Type": "application/json"} if is_json else {}) | more_headers)
        headers.update({name: value.encode() for name, value in self.headers.items()})

        def exchange() -> tuple[int, str]:
            data, deadline = bytearray(), monotonic() + _SECONDS
            with (
                client.client_for(self.url, _SECONDS) as own,
                own.stream(self.method, self.url, content=self.body, headers=headers) as response,
            ):
                for chunk in response.iter_bytes():
                    data += chunk
                    if len(data) > limits.RESULT_CHARS or monotonic() > deadline:
                        break
            # A redirect is not followed: its host has not been allowed.
            moved = f"Location: {response.headers.get('location')}\n" if response.is_redirect else ""
            return response.status_code, moved + (decode(bytes(data), response.charset_encoding) or "")

        try:
            return threads.within(_SECONDS + 5, exchange)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise NotAttempted(f"no connection ({error})") from None

    def look(self) -> str:
        import httpx2

        try:
            return "HTTP {}\n{}".format(*self.exchange({}))
        except (httpx2.HTTPError, TimeoutError) as error:
            raise BadInput(f"no answer ({error or type(error).__name__})") from None


@builtin
def http(
    call: Call,
    url: str,
    method: str = "GET",
    body: str = "",
    headers: dict[str, Any] = {},  # noqa: B006 (never changed)
    expect: Expect = (),  # type: ignore[assignment]
    undo: Annotated[dict[str, Any], "A request that takes it back: url, method, body."] = {},  # noqa: B006
) -> Proposal:
    """Make an HTTP request. Any method but GET needs `expect`, and an `undo` or the operator's approval."""
    request, checks = _Request(url, method, body, headers or None), checks_in(expect)
    intent = f"{request.method} {url}"
    if request.method in ("GET", "HEAD") and not checks:
        return call.look("http", intent, request.look, needs=[request.need])
    back = _Request(**undo) if undo else None
    needs = [request.need, *([back.need] if back else [])]
    return call.action(
        "http", intent, request.as_tool(), checks, needs=needs, risky=True, retries=2, undo=back and back.as_tool()
    )
