"""HTTP clients: which proxy they go through, whom they trust, and which certificate they show."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from perdure.checks.reading import Unreadable

if TYPE_CHECKING:
    import ssl

    import httpx2

_UNCACHED = {"Cache-Control": "no-cache", "Pragma": "no-cache", "User-Agent": "perdure"}


class Route(NamedTuple):
    """What is None is left to the environment."""

    proxy: str | None = None
    ca_file: str | None = None
    client_cert: str | None = None
    client_key: str | None = None


def client_for(url: str, timeout: float, route: Route = Route()) -> httpx2.Client:  # noqa: B008
    """Raises Unreadable for a proxy or a file that cannot be used."""
    import httpx2

    host = httpx2.URL(url).host
    local = host in ("localhost", "::1") or host.startswith("127.")  # the environment's proxy cannot reach these
    trust = _trust(route)
    try:
        return httpx2.Client(headers=_UNCACHED, timeout=timeout, trust_env=not local, verify=trust, proxy=route.proxy)
    except (ValueError, httpx2.InvalidURL):  # its message would quote the URL, which may hold a password
        where = "`proxy`" if route.proxy else "ALL_PROXY, HTTP_PROXY or HTTPS_PROXY"
        raise Unreadable(f"{where} is not a URL that starts with socks5://, http:// or https://") from None


def _trust(route: Route) -> ssl.SSLContext:
    """Files are read each time, since certificates are renewed in place."""
    import ssl

    import httpx2

    if not (route.ca_file or route.client_cert):
        return _usual_trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    for path in filter(None, route[1:]):
        if not os.path.isfile(path):
            raise Unreadable(f"there is no file {path}")
    try:
        trust = ssl.create_default_context(cafile=route.ca_file) if route.ca_file else httpx2.create_ssl_context()
    except ssl.SSLError:
        raise Unreadable(f"{route.ca_file} holds no certificate in PEM form") from None
    try:
        if route.client_cert:
            trust.load_cert_chain(route.client_cert, route.client_key, _no_password)
    except ssl.SSLError:
        files = " and ".join(filter(None, [route.client_cert, route.client_key]))
        raise Unreadable(f"no certificate with its own key, in PEM form, is in {files}") from None
    return trust


def _no_password() -> NoReturn:
    """Or OpenSSL would ask for one at the terminal."""
    raise Unreadable("the client's key is encrypted; give the check a copy that is not")


@cache
def _usual_trust(*_settings: str | None) -> ssl.SSLContext:
    """Loading the certificates takes longer than most requests, so it is done once for each setting of them."""
    import httpx2

    return httpx2.create_ssl_context()
