"""Origins, the address that names a form, and the addresses that the operator has marked as looks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from perdure.errors import BadInput

_PORTS = {"http": 80, "https": 443}
_TRACKING = re.compile(r"utm_\w+|gclid|fbclid|msclkid")


def endpoint(url: str) -> tuple[str, str, int] | None:
    """The scheme, host and port. None for what a browser might read in another way."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        port = parts.port or _PORTS[parts.scheme]
    except (ValueError, KeyError):
        return None
    is_plain = parts.scheme in _PORTS and re.fullmatch(r"[a-z0-9_.:-]+", host) and not {"@", "\\"} & {*parts.netloc}
    return (parts.scheme, host, port) if is_plain else None


def origin_of(url: str) -> str | None:
    if (found := endpoint(url)) is None:
        return None
    scheme, host, port = found
    return f"{scheme}://{f'[{host}]' if ':' in host else host}" + ("" if port == _PORTS[scheme] else f":{port}")


def valid_origin(text: str) -> str:
    origin = origin_of(text)
    if origin is None or urlsplit(text)[2:] not in (("", "", ""), ("/", "", "")):
        raise BadInput(f"an origin is a scheme, a host and a port, like https://jobs.example.com, not {text!r:.80}")
    return origin


def canonical(url: str) -> str:
    """The same for two links to one page. A fragment counts only where an application routes by it."""
    parts = urlsplit(url)
    query = sorted(pair for pair in parse_qsl(parts.query, keep_blank_values=True) if not _TRACKING.fullmatch(pair[0]))
    route = f"#{parts.fragment}" if parts.fragment.startswith(("/", "!")) else ""
    path = quote(unquote(parts.path)).rstrip("/")
    return f"{origin_of(url)}{path or '/'}{'?' * bool(query)}{urlencode(query)}{route}"


def without_query(url: str) -> str:
    return re.split("[?#]", canonical(url))[0]


def valid_look(text: str) -> str:
    """An origin or an address, under which a GET has no effect; or `POST ADDRESS`, for that one address."""
    *method, url = text.split() or [""]
    if [one.upper() for one in method] not in ([], ["GET"], ["POST"]) or not origin_of(url) or re.search("[?#]", url):
        raise BadInput(f"a look is an origin, an address with no query, or POST and an address, not {text!r:.80}")
    return f"{method[0].upper() if method else 'GET'} {without_query(url)}"


def is_look(looks: Sequence[str], method: str, url: str) -> bool:
    if not origin_of(url):
        return False
    asked = f"{'GET' if method == 'HEAD' else method} {without_query(url)}"
    if "/../" in asked + "/":  # it was escaped, and a server may still climb by it
        return False
    return any(asked == one or (one.startswith("GET") and asked.startswith(one.rstrip("/") + "/")) for one in looks)
