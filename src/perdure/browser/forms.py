"""A form's state: what the operator is shown of it, what an approval is bound to, and what may leave for it."""

from __future__ import annotations

import base64
import email.parser
import email.policy
import hashlib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from perdure.browser import addresses
from perdure.browser.pages import FIELDS, Control, Entered, Mask, Page, quoted
from perdure.system import secrets, values
from perdure.system.text import unix_lines

Pair = tuple[str, str]  # a field's name, and its text or its file's hash


def _of_file(data: bytes) -> str:
    return f"sha256 {hashlib.sha256(data).hexdigest()}"


@dataclass
class Filling:
    """What the agent has put in one document, and in the steps of the form that came before it."""

    entered: dict[int, Entered] = field(default_factory=dict)
    follows: dict[int, str] = field(default_factory=dict)  # fields that the page set when a fact was entered
    earlier: list[Entered] = field(default_factory=list)
    steps: int = 0
    is_sent_back: bool = False
    address: str | None = None  # of the form that this document goes on with, if it is a site's answer

    def is_held_by(self, control: Control) -> bool:
        entered = self.entered.get(control.number)
        return bool(entered and entered.source and entered.value == control.value)


class Form:
    def __init__(
        self,
        told: dict[str, Any],
        filling: Filling,
        present: Collection[int],
        mask: Mask,
        volatile: Sequence[str],
        salt: object,
    ) -> None:
        """`present` are the page's controls. `salt` keeps a sensitive value from being guessed from `state`."""
        entered, self._follows, self._steps, self._point = (
            filling.entered,
            filling.follows,
            filling.steps,
            told["point"],
        )
        self.is_sent_back = filling.is_sent_back
        # A page may take each step's fields away, and keep their values in a script.
        self.earlier = [*filling.earlier, *(one for number, one in entered.items() if number not in present)]
        self.target, self.method, self._charset = told["target"], told["method"], told["charset"]
        self._button, self._entered, self.mask, self._volatile = told["button"], entered, mask, volatile
        kinds = (*FIELDS, "hidden", "password")
        self.controls = [one for one in map(Control.read, told["controls"]) if one.kind in kinds]
        self._credentials = {one.name for one in self.controls if one.kind == "password"}
        self._shown = {one.name for one in self.controls if one.visible}
        self.invalid = [one for one in self.controls if one.invalid and told["validates"]]
        self._files = {name: _of_file(base64.b64decode(data)) for name, _, data in told["pairs"] if data is not None}
        self._pairs = [
            (name, value if data is None else _of_file(base64.b64decode(data))) for name, value, data in told["pairs"]
        ]
        self._filenames = [(name, value) for name, value, _ in told["pairs"]]
        steady = [(one.name, one.label, one.value) for one in self.controls if not self._is_volatile(one.name)]
        bound = [salt, self.method, self.target, self._button, steady, self._steady(self._pairs)]
        self.state = values.digest([*bound, *([one.field, one.value] for one in self.earlier)])

    @property
    def entries(self) -> list[Entered]:
        return [self._entered[one.number] for one in self.controls if one.number in self._entered]

    def values(self, *, sensitive: bool) -> list[Any]:
        """What the packet gave the form. Tokens, clocks and all else that the page sets are no part of that."""
        found = [(one.field, one.value) for one in self.earlier if one.source and one.is_sensitive == sensitive]
        for control in self.controls:
            if (one := self._entered.get(control.number)) and one.source and one.is_sensitive == sensitive:
                chosen = "\n".join(option.value for option in control.chosen)
                found.append(
                    (one.field, one.source if control.kind == "file" else chosen or control.value or one.source)
                )
        if not (sensitive or self.earlier or self.entries):  # then only its button tells it from the page's others
            found.append((self._button, self.mask(urlsplit(self.target).path)))
        return sorted(found)

    def layout(self, address: str, secret: str) -> dict[str, Any] | None:
        """What must be alike for two rows to go under one approval. None if a field is not as the packet has it."""
        if any(line.startswith("!") for line in self.difference()):
            return None
        fields: dict[str, list[str]] = {}
        seen: Counter[str] = Counter()
        last = None
        for one in (one for one in self.controls if not self._is_volatile(one.name)):
            follows = self._follows.get(one.number)
            if follows and one.kind == "hidden" and (one.field, follows) == last:
                continue  # a widget may add a field for each option that is chosen
            seen[one.field], last = seen[one.field] + 1, (one.field, follows)
            if entered := self._entered.get(one.number):
                how = ["fact" if entered.source else "empty", entered.fact]
            else:
                how = ["page", values.digest([secret, one.value, [option.value for option in one.chosen]])]
                how += [follows] if follows else []
            fields[f"{seen[one.field]} {self.mask(one.field)}"] = how
        earlier = sorted([one.field, one.fact] for one in self.earlier if one.source)
        where = [secret, address, self.method, self.target, self._button, self._others(), self._steps]
        return {"where": values.digest(where), "fields": fields, "earlier": earlier}

    def _is_volatile(self, name: str) -> bool:
        """Such a field's value is neither shown nor bound."""
        is_named = any(fnmatchcase(name.lower(), glob.lower()) for glob in self._volatile)
        return name in self._credentials or (is_named and name not in self._shown)

    def _steady(self, pairs: Sequence[Pair]) -> list[Pair]:
        steady = [(name, unix_lines(value)) for name, value in pairs if not self._is_volatile(name)]
        return sorted((name, "0" if name in self._point and value.isdecimal() else value) for name, value in steady)

    def _others(self) -> list[Pair]:
        names = {one.name for one in self.controls}
        return [pair for pair in self._steady(self._pairs) if pair[0] not in names]

    def _line(self, control: Control) -> str:
        entered, name = self._entered.get(control.number), quoted(control.label or control.name, self.mask, 60)
        hides = (
            control.secret
            or bool(entered and entered.is_sensitive)
            or secrets.is_named_credential(control.name, control.value)
        )
        value = secrets.MASK if hides else quoted(control.value, self.mask, 1000)
        if entered is None:
            if control.kind == "password":
                return f"  {name}: for a person to fill in"
            if self._is_volatile(control.name):
                return f"  {name}: hidden, and may change"
            where = "set by the page" if control.visible else "hidden, set by the page"
            where += f" from {self._follows[control.number]}" if control.number in self._follows else ""
            return f"+ {name}: {value} ({where})" if control.value else f"  {name}: empty"
        if not entered.source:
            return (
                f"+ {name}: {value} (set by the page; {entered.fact} is empty)" if control.value else f"  {name}: empty"
            )
        is_its_file = control.kind != "file" or self._files.get(control.name) in (None, f"sha256 {entered.source}")
        if control.value == entered.value and is_its_file:
            return f"= {name}: {value} ({entered.fact})"
        wanted = secrets.MASK if hides else quoted(entered.value, self.mask, 1000)
        return f"! {name}: {value} differs from {entered.fact}, which is {wanted}"

    def difference(self) -> list[str]:
        """A line for each field: `=` is as in the packet, `!` is not, and `+` has a value from the page."""
        others = self._others()
        earlier = [
            (one, secrets.MASK if one.is_sensitive else quoted(one.value, self.mask, 1000)) for one in self.earlier
        ]
        return [
            f"{quoted(self._button, self.mask, 60)}: {self.method or 'by script'} {quoted(self.target, self.mask)}",
            *(
                f"= {quoted(one.field, self.mask, 60)}: {text} ({one.fact}, in an earlier step)"
                for one, text in earlier
            ),
            *map(self._line, self.controls),
            *(f"+ {quoted(name, self.mask, 60)}: {quoted(text, self.mask)} (set by the page)" for name, text in others),
        ]

    def objection(self, request: dict[str, Any]) -> str | None:
        """How the request differs from this form."""
        kept = 3 if self.method == "GET" else 4  # a GET's query is its fields
        if request["method"] != self.method or urlsplit(request["url"])[:kept] != urlsplit(self.target)[:kept]:
            return "the page sent the form elsewhere than was approved"
        approved = self._pairs if _content_type(request).startswith("multipart/") else self._filenames
        try:
            if _content_type(request).startswith("text/plain"):
                is_same = bool(re.fullmatch(self._plain_pattern(), unix_lines(_body(request).decode(self._charset))))
            else:
                is_same = self._steady(self._sent(request)) == self._steady(approved)
        except (LookupError, ValueError):
            return "what the page sent could not be compared with what was approved"
        return None if is_same else "the page changed the form as it was sent"

    def _plain_pattern(self) -> str:
        """`text/plain` escapes nothing, so it cannot be parsed. But there is only one way to write the form in it."""

        def value(name: str, text: str) -> str:
            return ".*" if self._is_volatile(name) else r"\d+" if name in self._point else re.escape(unix_lines(text))

        return "".join(f"{re.escape(unix_lines(name))}={value(name, text)}\n" for name, text in self._filenames)

    def _sent(self, request: dict[str, Any]) -> list[Pair]:
        body = _body(request)
        if not (kind := _content_type(request)).startswith("multipart/"):
            query = urlsplit(request["url"]).query if self.method == "GET" else body.decode()
            return parse_qsl(query, keep_blank_values=True, encoding=self._charset)
        parser = email.parser.BytesParser(policy=email.policy.HTTP)
        pairs = []
        for part in parser.parsebytes(f"Content-Type: {kind}\r\n\r\n".encode() + body).iter_parts():
            name, data = str(part.get_param("name", header="content-disposition")), part.get_payload(decode=True)
            assert isinstance(data, bytes)
            pairs.append((name, data.decode(self._charset) if part.get_filename() is None else _of_file(data)))
        return pairs


def _body(request: dict[str, Any]) -> bytes:
    return b"".join(base64.b64decode(one["bytes"]) for one in request.get("postDataEntries", ()))


def _content_type(request: dict[str, Any]) -> str:
    return str(next((value for name, value in request["headers"].items() if name.lower() == "content-type"), ""))


def _split(url: str) -> tuple[str, set[str]]:
    """The address without its query, and the names in the query."""
    parts = urlsplit(addresses.canonical(url))
    return parts.netloc + parts.path, {name for name, _ in parse_qsl(parts.query, keep_blank_values=True)}


class GetForms:
    """The forms seen so far that go by GET. An address that fills one in would submit values from no packet."""

    def __init__(self) -> None:
        self._fields: dict[str, set[str]] = {}
        self._offered: set[str] = set()

    def learn(self, page: Page) -> None:
        for target, names in page.query_forms:
            if addresses.origin_of(target):
                self._fields.setdefault(_split(target)[0], set()).update(names)
        # The site's own addresses, such as the next page of a search, have nothing of the model's in them.
        offered = [page.url, *(one.value for one in page.controls if one.kind == "link")]
        self._offered |= {addresses.canonical(url) for url in offered if addresses.origin_of(url) and self._fills(url)}

    def _fills(self, url: str) -> bool:
        target, names = _split(url)
        return not names.isdisjoint(self._fields.get(target, ()))

    def would_submit(self, url: str) -> bool:
        return self._fills(url) and addresses.canonical(url) not in self._offered
