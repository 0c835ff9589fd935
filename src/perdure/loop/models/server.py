"""An OpenAI-compatible server, asked what it serves. Each kind states its context size in a way of its own."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import httpx2

from perdure.checks.connections import client_for
from perdure.checks.http import Http
from perdure.checks.reading import Unreadable
from perdure.errors import BadInput, ModelError
from perdure.system.text import suggest

# llama.cpp now and then drops a kept-alive connection just as it is used again.
HEADERS = {"Connection": "close"}
_OLLAMA_CONTEXT = 4_096  # the least that it chooses by itself


@dataclass(frozen=True)
class Served:
    """What a server states of one model. None is for what it leaves open."""

    name: str
    context: int | None = None
    calls_tools: bool | None = None
    thinks: bool = False
    is_ollama: bool = False


class Server:
    def __init__(self, url: str, key: str | None) -> None:
        try:
            Http(url)  # the same rules for an address
        except BadInput as error:
            raise ModelError(f"cannot use the model server: {error}") from None
        self.url = url.rstrip("/")
        self._root = self.url.removesuffix("/v1")
        self._headers = HEADERS | ({"Authorization": f"Bearer {key}"} if key else {})

    def _call(self, method: str, url: str, **options: Any) -> dict[str, Any]:
        with client_for(url, 120 if method == "POST" else 10) as client:
            response = client.request(method, url, headers=self._headers, **options)
        if response.status_code in (401, 403) and url.endswith("/models"):
            raise ModelError(f"the model server at {self.url} refused the key; set `key` and `name` under [model]")
        with contextlib.suppress(ValueError):
            return _table(response.json()) if response.is_success else {}
        return {}

    def _try(self, path: str, body: dict[str, Any] | None = None, **params: str) -> dict[str, Any]:
        """Empty from a server that has no such path."""
        with contextlib.suppress(httpx2.TransportError):
            return self._call("GET" if body is None else "POST", self._root + path, json=body, params=params)
        return {}

    def model(self, wanted: str | None) -> Served:
        try:
            cards = {str(one.get("id")): one for one in _rows(self._call("GET", f"{self.url}/models"), "data")}
        except (httpx2.TransportError, Unreadable) as error:
            raise ModelError(
                f"no answer from the model server at {self.url} ({error or type(error).__name__})"
            ) from None
        served = [*cards]
        if wanted is None and len(served) != 1:
            choices = f"it has {', '.join(served[:8])}" if served else "it lists none"
            raise ModelError(f"name a model of {self.url}, as {self.url}#NAME; {choices}")
        if wanted is not None and served and not {wanted, f"{wanted}:latest"} & {*served}:
            raise ModelError(f"the server at {self.url} has no model `{wanted}`; {suggest(wanted, served[:50])}")
        name = wanted or served[0]
        return _listed(name, cards) or self._of_llama_cpp(name) or self._of_ollama(name) or Served(name)

    def _of_llama_cpp(self, name: str) -> Served | None:
        if not (defaults := _table((found := self._try("/props", model=name)).get("default_generation_settings"))):
            return None
        calls_tools = _table(found.get("chat_template_caps")).get("supports_tool_calls")
        return Served(name, _size(defaults.get("n_ctx")), calls_tools)

    def _of_ollama(self, name: str) -> Served | None:
        """It chooses the context as it loads a model, and cuts a longer prompt without a word."""
        if "version" not in self._try("/api/version") or not (shown := self._try("/api/show", {"model": name})):
            return None
        if shown.get("remote_host"):  # it only passes requests on
            sizes = [size for key, size in _table(shown.get("model_info")).items() if key.endswith(".context_length")]
        else:
            self._try("/api/generate", {"model": name})  # with no prompt, this only loads it
            loaded = _rows(self._try("/api/ps"), "models")
            sizes = [one.get("context_length") for one in loaded if one.get("name") in (name, f"{name}:latest")]
        able = shown.get("capabilities")
        return Served(
            name,
            next(filter(None, map(_size, sizes)), _OLLAMA_CONTEXT),
            calls_tools="tools" in able if able else None,
            thinks="thinking" in (able or ()),
            is_ollama=True,
        )

    def slot(self, action: str, name: str) -> None:
        """Save or restore the cache of the first slot, in the server's own folder."""
        self._try("/slots/0", {"filename": f"perdure-{name}.bin"}, action=action)


def _listed(name: str, cards: dict[str, dict[str, Any]]) -> Served | None:
    """vLLM lists the size with a model, and not with an adapter of it."""
    card = cards.get(name, {})
    size = _size(card.get("max_model_len")) or _size(cards.get(str(card.get("parent")), {}).get("max_model_len"))
    return Served(name, size) if size else None


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _rows(answer: dict[str, Any], name: str) -> list[dict[str, Any]]:
    return [*filter(None, map(_table, rows))] if isinstance(rows := answer.get(name), list) else []


def _size(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None
