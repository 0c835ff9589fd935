"""`http`: the body of a current, whole answer from the address that was asked."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any, Self, Unpack
from urllib.parse import quote, urljoin, urlsplit

from perdure.authority.policy import Need
from perdure.checks import answers, base, connections, paths, reading, references
from perdure.checks.base import Check, Options
from perdure.checks.reading import Place, Reading, Unreadable
from perdure.errors import BadInput
from perdure.system import limits, threads, values
from perdure.system.text import choice

if TYPE_CHECKING:
    import httpx2

_GONE = (404, 410)  # any other error says nothing about the thing that was asked for
# Each cache has a name of its own for this. A "dynamic" cache holds parts of a page, and drops them as they change.
_CACHE_HEADER = r"(?<!dynamic-)cached?(?:-status|-state|-result)?$"
# Words in an address to which a server sends whoever it will not or cannot answer.
_DETOURS = (
    r"(?i)(?<![a-z0-9])(log[_-]?[io]n|sign[_-]?[io]n|sso|saml2?|oauth2?|auth|authori[sz]e|authenticate|sessions?/new|"
    r"consent|captcha|challenge|maintenance|unavailable|error|404|not[_-]?found)(?![a-z0-9])"
)
_FILE_NAME = r"(?i)\.(?![sx]?html?$|php$|aspx?$|jsp$)[a-z][a-z0-9]{1,5}$"
_MEDIA_TYPES = {"csv": "CSV", "tab-separated-values": "CSV", "x-ndjson": "JSON Lines", "toml": "TOML", "yaml": "YAML"}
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


def _method(value: Any, name: str) -> str:
    return choice(base.text(value, name).upper(), name, ("GET", "POST"))


def _proxy(value: Any, name: str) -> Any:
    if references.is_env(value):
        return dict(value)
    if not re.fullmatch(r"(?:https?|socks5h?)://[^\s/]+/?", url := base.text(value, name)):
        raise BadInput(f"`{name}` must be a URL like socks5://127.0.0.1:1080, of the scheme socks5, http or https")
    return url


class Http(Check):
    """The body of a GET of `url`, or of a POST of `json` that only reads. `status` defaults to any 2xx."""

    kind = "http"
    own_options = {
        "status": lambda value, name: values.whole(value, name, 100, 599),
        "headers": _headers,
        "method": _method,
        "json": base.data,
        "proxy": _proxy,
        "ca_file": base.text,
        "client_cert": base.text,
        "client_key": base.text,
    }
    operator_options = ("proxy", "ca_file", "client_cert", "client_key")
    judging_options = ("status",)
    env_options = ("http", "headers", "proxy")
    result_options = ("http",)

    def __init__(
        self,
        url: str | references.Env,
        /,
        *,
        status: int | None = None,
        headers: Mapping[str, str | references.Env] | None = None,
        method: str | None = None,
        json: Any = None,
        proxy: str | references.Env | None = None,
        ca_file: base.PathLike | None = None,
        client_cert: base.PathLike | None = None,
        client_key: base.PathLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        route = {"proxy": proxy, "ca_file": ca_file, "client_cert": client_cert, "client_key": client_key}
        super().__init__(url, status=status, headers=headers, method=method, json=json, **route, **options)

    def validate(self) -> None:
        if "json" in self.spec and self.spec.get("method") != "POST":
            raise BadInput('`json` is the body of a POST; add method = "POST" if that request only reads')
        if "client_key" in self.spec and "client_cert" not in self.spec:
            raise BadInput("`client_key` needs the `client_cert` that it belongs to")
        query = self.spec["json"].get("query") if isinstance(self.spec.get("json"), dict) else None
        if isinstance(query, str) and re.search(r"(?m)(?:^|\})\s*mutation\b", query):
            raise BadInput("a check only reads, and is run many times; this GraphQL `query` is a mutation")

    def describe_part(self) -> str:
        body = f" with {values.as_text(self.spec['json'])}" if "json" in self.spec else ""
        return body + super().describe_part()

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
        return [Need("http", host=host_of(self.target)), *[Need("http_post")] * (self.spec.get("method") == "POST")]

    def own_expectations(self) -> list[str]:
        return [f"HTTP {self.spec.get('status', '2xx')}"] if "status" in self.spec or not self.matchers else []

    def locate(self, result: Any, place: Place) -> Self:
        return self.with_options(http=references.fill_result(self.target, result, _segment))

    @classmethod
    def load_libraries(cls) -> None:
        connections.client_for("http://localhost", cls.default_timeout).close()

    def read(self, place: Place) -> Reading:
        import httpx2

        try:
            # The client's timeout is for each packet, which a server that trickles never trips.
            return threads.within(self.timeout, lambda: self._get(place))
        except httpx2.TimeoutException:
            raise TimeoutError from None
        except httpx2.ConnectError as error:
            mend = "; if a private authority signed it, name that in `ca_file`" * (
                "local issuer" in str(error) or "self-signed" in str(error)
            )
            raise Unreadable(f"no connection ({error}){mend}") from None
        except httpx2.ProxyError as error:
            raise Unreadable(f"the proxy gave no connection ({error})") from None

    def _client(self, place: Place, *, as_stranger: bool = False) -> httpx2.Client:
        files = (self.spec.get(name) for name in ("ca_file", *("client_cert", "client_key") * (not as_stranger)))
        route = connections.Route(self.spec.get("proxy"), *(file and place.path(file) for file in files))
        return connections.client_for(self.target, self.timeout, route)

    def _get(self, place: Place) -> Reading:
        deadline = monotonic() + self.timeout
        with self._client(place) as client:
            first, following = self._page(client, self.target, place, deadline)
            if self._is_the_front_page(client, first, place, deadline):
                raise Unreadable("it answered with its front page, as some sites do for a file that they lack")
            if following is None or not self._needs_every_page(first):
                return first
            texts, size = [first.value], len(first.value)
            while following is not None:
                if len(texts) == limits.PAGES or size > limits.READ_BYTES:
                    first.partial = f"it has over {limits.PAGES} pages or {limits.READ_BYTES // limits.MIB} MiB"
                    break
                page, following = self._page(client, following, place, deadline)
                if page.absent or page.flawed or page.binary:
                    raise Unreadable(f"its page {len(texts) + 1} gave {page.shown or 'no text'}")
                texts.append(page.value)
                size += len(page.value)
                first.partial = None  # the links have led to the end, whatever total the first page gave
        documents = [*map(answers.as_json, texts)]
        if None in documents and self.reads_a_document:
            raise Unreadable("it has several pages, and only pages of JSON can be joined")
        parsed = None if None in documents else answers.joined(documents)
        if answers.have_shifted(documents):
            first.partial = "the list changed while its pages were read"
        return Reading(value="\n".join(texts), parsed=parsed, state=first.state, partial=first.partial)

    def _is_the_front_page(self, client: httpx2.Client, found: Reading, place: Place, deadline: float) -> bool:
        """Asked only when a web page came in place of a file of another type."""
        if not (answers.is_a_page(found.value) and re.search(_FILE_NAME, urlsplit(self.target).path)):
            return False
        with contextlib.suppress(Unreadable):
            return self._page(client, urljoin(self.target, "/"), place, deadline)[0].sha256 == found.sha256
        return False

    def is_served_by(self, shared: Reading) -> bool:
        return not (shared.partial and self._needs_every_page(shared))

    def _needs_every_page(self, first: Reading) -> bool:
        if first.flawed or first.binary or "sha256" in self.spec or not (self.matchers or self.reads_a_document):
            return False
        if (path := self.spec.get("at")) is None or "-1" in path or paths.is_jsonpath(path):
            return True
        found = paths.pick(answers.as_json(first.value), path)
        return found is paths.ABSENT or isinstance(found, list | dict)

    def _page(self, client: httpx2.Client, address: str, place: Place, deadline: float) -> tuple[Reading, str | None]:
        """What is at an address, after redirects, and the address of the next page if it names one."""
        import httpx2

        home, asked = httpx2.URL(self.target), httpx2.URL(address)
        url, method = asked, self.spec.get("method", "GET")
        own = {name: text.strip().encode() for name, text in self.spec.get("headers", {}).items()}
        for _ in range(_REDIRECTS + 1):
            # Headers and a certificate are credentials, so they do not follow a redirect or a link to another origin.
            same_origin = (url.scheme, url.host, url.port) == (home.scheme, home.host, home.port)
            if not same_origin:
                place.require_host(host_of(str(url)))
            headers = httpx2.Headers([*own.items()] if same_origin else [])
            body = self.spec.get("json") if method == "POST" else None
            with contextlib.ExitStack() as stack:
                is_a_stranger = not same_origin and "client_cert" in self.spec
                sender = stack.enter_context(self._client(place, as_stranger=True)) if is_a_stranger else client
                response = stack.enter_context(sender.stream(method, url, headers=headers, json=body))
                _refuse_a_copy(response)
                if response.next_request is None or self.spec.get("status", 0) // 100 == 3:
                    answer = self._answer(response, deadline)
                    link = response.links.get("next", {}).get("url") or answers.next_link(answers.as_json(answer.value))
                    if link and response.is_success:
                        answer.partial = "it links to a next page"
                    return answer, str(url.join(link)) if link and response.is_success else None
                url, method = response.next_request.url, response.next_request.method
                _refuse_a_detour(asked, url)
        raise Unreadable(f"more than {_REDIRECTS} redirects")

    def _answer(self, response: httpx2.Response, deadline: float) -> Reading:
        code = response.status_code
        expected = code == self.spec["status"] if "status" in self.spec else response.is_success
        if not expected and not response.is_success:
            if code not in _GONE and not ("status" in self.spec and response.has_redirect_location):
                raise Unreadable(f"HTTP {code}")
            # Error pages carry times and request ids, so only the status counts as what was read.
            return Reading(absent=code in _GONE, flawed="status" in self.spec, shown=f"HTTP {code}", state=code)
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > limits.READ_BYTES:
                raise Unreadable(reading.too_large("the body"))
            if monotonic() > deadline:
                raise TimeoutError
        answer = reading.of_bytes(bytes(body), response.charset_encoding)
        answer.state, answer.partial = None if code == 200 else code, _sign_of_a_part(response, answer.value)
        answer.format = _MEDIA_TYPES.get(response.headers.get("content-type", "").partition(";")[0].partition("/")[2])
        if self.reads_a_document and expected and not answer.value:
            raise Unreadable(f"HTTP {code} with an empty body")
        if expected and _asks_for_a_password(response, answer.value):
            if not {"contains", "matches"} & self.spec.keys():
                raise Unreadable("it answered with a page that asks for a password")
            answer.partial = "the page asks for a password"
        elif {"contains", "matches"} & self.spec.keys() and answers.is_a_page(answer.value):
            answer.partial = answer.partial or answers.sign_of_other_pages(answer.value, response.url.path)
        if not expected or not (self.matchers or self.reads_a_document):
            answer.flawed = not expected
            answer.shown = f"HTTP {code}" + f" with {answer.value}" * (answer.value in ("[]", "null"))
            answer.value = answer.value if response.is_success else None
        return answer


def _refuse_a_copy(response: httpx2.Response) -> None:
    """A cache may answer from its own copy although it was asked not to."""
    age = response.headers.get("age", "").strip()
    said = " ".join(value for name, value in response.headers.items() if re.search(_CACHE_HEADER, name))
    # In a copy's first second, its `Age` is 0. Varnish then also names the request that it was stored for.
    said += " hit" * any(len(one.split()) > 1 for one in response.headers.get_list("x-varnish", split_commas=True))
    # A proxy also gives an `Age` of 0 to what it has just fetched. An application's own cache gives one only to a copy.
    is_direct = not said and not {"via", "x-varnish"} & response.headers.keys()
    if age and is_direct and re.search(r"max-?age=0*[1-9]", response.headers.get("cache-control", "")):
        said = "hit"
    if (age.isdecimal() and age.strip("0")) or re.search(r"(?i)(?<![a-z])(?<!refresh_)(hit|stale|updating)\b", said):
        how_old = f"{age} seconds old" if age.strip("0") else "of unknown age"
        raise Unreadable(f"a cache answered, with a copy {how_old}; check an address that is not cached")


def _refuse_a_detour(asked: httpx2.URL, sent_to: httpx2.URL) -> None:
    """A redirect may lead to the thing's new address. One to a sign-in, an error or the front page does not."""
    words = [set(re.findall(_DETOURS, f"{url.host}{url.path}".lower())) for url in (asked, sent_to)]
    is_deep = asked.path.strip("/") != ""
    comes_back = is_deep and any(value.partition("?")[0].endswith(asked.path) for value in sent_to.params.values())
    if words[1] - words[0] or (comes_back and sent_to.path != asked.path) or (is_deep and not sent_to.path.strip("/")):
        where = sent_to.copy_with(query=None)
        raise Unreadable(f"it was redirected to {where}, which is not what was asked for; it may need `headers`")


def _asks_for_a_password(response: httpx2.Response, text: str) -> bool:
    """A front page may have a box to sign in with, and a sign-in page may be the very thing that is checked."""
    path = response.url.path
    if "html" not in response.headers.get("content-type", "") or path == "/" or re.search(_DETOURS, path):
        return False
    return answers.asks_for_a_password(text) is not None


def _sign_of_a_part(response: httpx2.Response, text: str) -> str | None:
    headers = response.headers
    span = re.search(r"(\d+)-(\d+)/(\d+)", headers.get("content-range", ""))
    if "range" not in response.request.headers and span and int(span[2]) - int(span[1]) + 1 < int(span[3]):
        return f"it has the range {span[0]}"
    total = headers.get("x-total-count") or headers.get("x-total") or headers.get("x-wp-total") or ""
    if total.isdecimal() and isinstance(rows := answers.as_json(text), list) and len(rows) < int(total):
        return f"it lists {len(rows):,} of {int(total):,}"
    return None


def host_of(url: str) -> str:
    """The host and port, as the client itself reads them."""
    import httpx2

    try:
        parts = httpx2.URL(url)
    except httpx2.InvalidURL as error:
        raise BadInput(f"{url:.200} is not a URL: {error}") from None
    return f"{parts.host.rstrip('.')}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


def _segment(text: str) -> str:
    if text in (".", ".."):
        raise Unreadable("the result would point at another URL")
    return quote(text, safe="")
