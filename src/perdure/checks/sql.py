"""`sql`: the result of a read-only query."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

import apsw

from perdure.authority.policy import Need
from perdure.checks import base, custom, matchers, references
from perdure.checks.base import Check, Options, PathLike
from perdure.checks.reading import NotUnderstood, Place, Reading, Unreadable, missing
from perdure.errors import BadInput, SecretRefused
from perdure.system import children, extras, limits, settings, threads, values
from perdure.system.database_url import DatabaseUrl

_WRITES = r"\s*(insert|update|delete|replace|create|drop|alter|attach|vacuum|begin)\b"
_AGGREGATE = r"(?is)\s*(?:with\b.*?)?\bselect\s+(count|exists|sum|total|min|max|avg)\s*\("


class Sql(Check):
    """The result of `query` on a SQLite file or a PostgreSQL URL: one cell as a scalar, else a list of rows."""

    kind = "sql"
    own_options = {"query": base.text, "params": custom.arguments}
    env_options = ("sql", "params")
    result_options = ("params",)
    reads_only_files = True

    def __init__(
        self,
        database: PathLike | references.Env,
        /,
        *,
        query: str | None = None,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(database, query=query, params=params, **options)

    def valid_target(self, target: Any) -> Any:
        if references.is_env(target):
            return dict(target)
        if settings.is_database_url(path := base.text(target, self.kind)):
            if DatabaseUrl.parse(path).secrets:
                raise SecretRefused(
                    "a check is stored, so its URL cannot hold a password. Put that in PGPASSWORD or ~/.pgpass, "
                    'or give the whole URL as { env = "NAME" }'
                )
        elif "://" in path:
            raise BadInput(f"`sql` reads a SQLite file or a PostgreSQL URL, not a {path.partition(':')[0]:.20} URL")
        return path

    @property
    def is_remote(self) -> bool:
        return settings.is_database_url(self.target)

    @property
    def reads_this_disk(self) -> bool:
        """An Env may well stand for a server's URL."""
        return super().reads_this_disk and not references.is_env(self.target)

    def needs(self) -> list[Need]:
        if not self.is_remote:
            return super().needs()
        host, port = _only_host(DatabaseUrl.parse(self.target))
        return [Need("sql", host=f"[{host}]:{port}" if ":" in host else f"{host}:{port}")]

    def validate(self) -> None:
        if "query" not in self.spec:
            raise BadInput('a sql check needs a `query`, like query = "SELECT count(*) FROM orders"')
        if writing := re.match(_WRITES, self.spec["query"], re.IGNORECASE):
            raise BadInput(f"a sql check only reads, and its `query` starts with {writing[1].upper()}")
        if "count" in self.spec and self._is_an_aggregate:
            raise BadInput("`count` counts rows, and this query always gives one; use `equals` for its value")

    @property
    def _is_an_aggregate(self) -> bool:
        outer, depth = "", 0  # the query without its comments, its texts and what is in brackets
        for piece in re.split(r"([()])", re.sub(r"(?s)'[^']*'|--[^\n]*|/\*.*?\*/", " ", self.spec["query"])):
            outer += piece * (depth == 0)
            depth += (piece == "(") - (piece == ")")
        return bool(re.match(_AGGREGATE, outer)) and not re.search(r"(?i)\bgroup\s+by\b", outer)

    @property
    def _wants_more_than_zero(self) -> bool:
        return matchers.only_asks_if_it_is_there(self.spec) and self._is_an_aggregate

    def __str__(self) -> str:
        params = f" with {values.as_text(self.spec['params'])}" if "params" in self.spec else ""
        return f"sql {self.describe_target()} ({' '.join(self.spec['query'].split())}{params}){self.describe_part()}"

    def source(self) -> dict[str, Any]:
        part = {name: self.spec.get(name) for name in ("at", "where", "count")}
        return super().source() | part | {"presence": matchers.only_asks_if_it_is_there(self.spec)}

    def own_expectations(self) -> list[str]:
        return ["more than 0"] if self._wants_more_than_zero else [] if self.matchers else ["a row"]

    def locate(self, result: Any, place: Place) -> Self:
        return self.with_options(params=references.fill_each(self.spec["params"], result))

    def read(self, place: Place) -> Reading:
        if self.is_remote:
            answer = self._ask_server()
        elif "://" in self.target:
            raise Unreadable("only a SQLite file or a PostgreSQL URL can be read")
        else:
            try:
                answer = self._ask(os.path.realpath(place.path(self.target), strict=True), place)
            except (FileNotFoundError, NotADirectoryError):
                return missing("no such database")
        if error := answer.get("error"):
            if error.startswith("no such table"):
                return missing(error)
            if error == "interrupted":
                raise TimeoutError
            raise Unreadable("the query does more than read" if "authoriz" in error else error)
        rows, columns = answer["rows"], answer["columns"]
        if not rows:
            return missing("no rows", value=[])
        # A cell goes by its column's name or number, with the row's number first if there are many.
        if self.reads_a_document:
            named = [dict(zip(columns, row, strict=True)) for row in rows]
            path = self.spec.get("at", "$")
            if path[0] in "$[*":
                return Reading(value=named)
            head, *rest = re.split(r"[.\[]", path)
            if head in columns and len(rows) == 1:
                return Reading(value=named[0])
            if rest and rest[0] in columns:
                return Reading(value=named)
            if head.lstrip("-").isdecimal() and (len(rows) > 1 or not isinstance(rows[0][0], str) or len(columns) > 1):
                return Reading(value=rows)
            if len(rows) > 1 or len(columns) > 1:
                mend = "put the row's number before it" if head in columns else f"it has {', '.join(columns):.200}"
                raise NotUnderstood(f"`at` names no one cell of the result; {mend}")
        if len(rows) > 1 or len(columns) > 1:
            return Reading(value=rows)
        # A count gives a row even when it counted nothing, and that row is no sign of what was looked for.
        return Reading(value=rows[0][0], flawed=not rows[0][0] and self._wants_more_than_zero)

    def _ask_server(self) -> Any:
        with extras.needing("fleet"):
            from perdure.checks import sql_postgres
        url, sql, params = DatabaseUrl.parse(self.target), self.spec["query"], self.spec.get("params", [])
        host = _only_host(url) if "confined" in self.spec else None
        # The server's own limit does not cover a server that has stopped answering.
        return threads.within(
            self.timeout, lambda: sql_postgres.query(url, sql, params, self.timeout, confined_to=host)
        )

    def _ask(self, path: str, place: Place) -> Any:
        from perdure.checks import sql_sqlite  # and with it a second SQLite, which few processes need

        request = (
            path,
            self.spec["query"],
            self.spec.get("params", []),
            self.timeout,
            limits.SQL_ROWS,
            limits.READ_BYTES,
        )
        if not _open_in_apsw(path):
            return sql_sqlite.query(*request)
        # Two copies of SQLite in one process cancel each other's locks on a file, which can corrupt it.
        command = [sys.executable, "-I", "-S", sql_sqlite.__file__]
        env = {"PERDURE_QUERY": json.dumps(request)}
        done = children.capture(command, cwd=place.workspace, env=env, timeout=self.timeout + 5)
        if done.code or done.overflowed:
            raise Unreadable(done.last_words()[:200])
        return json.loads(done.stdout)


def _only_host(url: DatabaseUrl) -> tuple[str, str]:
    """Options, lists of hosts and sockets could each lead elsewhere than to the host that a policy allowed."""
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:]+)\]|(\w[\w.-]*))(?::(\d+))?", url.hosts)
    if not found or url.options.keys() - {"sslmode"}:
        raise BadInput("here a PostgreSQL URL must name one host by name or address, and no option but `sslmode`")
    return found[1] or found[2], str(int(found[3] or 5432))


def _open_in_apsw(path: str) -> bool:
    for connection in apsw.connections():
        with contextlib.suppress(apsw.Error):
            if connection.filename == path:
                return True
    return False
