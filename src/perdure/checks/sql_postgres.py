"""One read-only query on a PostgreSQL database."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import date, time
from decimal import Decimal
from typing import Any

import psycopg
from psycopg import errors

from perdure.checks.reading import Unreadable
from perdure.store.postgres.patient import Patient, Silent
from perdure.system import limits
from perdure.system.database_url import DatabaseUrl

# Quoted text, comments and casts come first, so that a mark inside one is left alone.
_MARKS = re.compile(
    r"""\b[eE]'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\$[a-zA-Z_]*\$).*?\1|::|(\?)|:([a-zA-Z_]\w*)""",
    re.DOTALL,
)
# A read-only transaction does not stop a function from reading the server's files or ending another connection.
_REACHES_TOO_FAR = """
    SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'perdure_format'),
        EXISTS (SELECT FROM pg_stat_activity WHERE usename = session_user AND application_name LIKE 'perdure %'),
        EXISTS (SELECT FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER') AND (rolsuper OR rolname IN (
            'pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program', 'pg_signal_backend')))"""
_HOLDS_A_LOCK = "SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"
_WHY_TOO_FAR = (
    "that database holds a perdure store",
    "that role is one that a perdure store uses",
    "that role has powers over the whole server",
)


def _numbered(sql: str, params: Sequence[Any] | Mapping[str, Any]) -> tuple[str, list[Any]]:
    """`?` and `:name`, as SQLite has them. With `$1`, or with no parameters, the query is sent as it is."""
    if not params or (isinstance(params, Sequence) and "$1" in sql):
        return sql, [*params]
    ordered: list[Any] = []

    def number(mark: re.Match[str]) -> str:
        if isinstance(params, Mapping) and mark[3] in params:
            ordered.append(params[mark[3]])
        elif isinstance(params, Sequence) and mark[2]:
            ordered.append(None)
        else:
            return mark[0]
        return f"${len(ordered)}"

    return _MARKS.sub(number, sql), ordered if isinstance(params, Mapping) else [*params]


def _cell(value: Any) -> Any:
    if isinstance(value, Decimal):
        if value.is_finite() and value == value.to_integral_value():
            return int(value)
        return float(value) if value.is_finite() and Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return [*map(_cell, value)]
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, date | time):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int | dict) else str(value)


def query(
    url: DatabaseUrl, sql: str, params: Any, seconds: float, *, confined_to: tuple[str, str] | None
) -> dict[str, Any]:
    """`{"columns", "rows"}`, or `{"error"}`. A model's query is `confined_to` the host and port that were allowed."""
    given: dict[str, Any] = {"connect_timeout": math.ceil(seconds), "client_encoding": "UTF8", **url.secrets}
    if confined_to:
        # PGPASSWORD and its kin are for the operator's own servers. A line of `.pgpass` names its host.
        given |= {"host": confined_to[0], "port": confined_to[1], "hostaddr": "", "password": ""}
    try:
        with closing(Patient.connect(str(url), prepare_threshold=None, **given)) as connection:
            connection.read_only, connection.patience = True, seconds + 1
            connection.execute(f"SET LOCAL statement_timeout = {math.ceil(seconds * 1000)}; SET LOCAL TIME ZONE 0")
            # A replica cannot tell how far behind it is: it knows only of what it has been sent.
            if connection.execute("SELECT pg_is_in_recovery()").fetchall()[0][0]:
                raise Unreadable("that server is a replica, which may lag; check on the primary")
            if confined_to:
                for holds, why in zip(connection.execute(_REACHES_TOO_FAR).fetchall()[0], _WHY_TOO_FAR, strict=True):
                    if holds:
                        raise Unreadable(f"{why}, so only the operator's checks may use it")
            found = _rows(connection, *_numbered(sql, params))
            # A pooler ends a connection that is left in a transaction. That is right only if a lock would outlast it.
            if not connection.execute(_HOLDS_A_LOCK).fetchall()[0][0]:
                connection.rollback()
            return found
    except (errors.QueryCanceled, errors.ConnectionTimeout, Silent):
        raise TimeoutError from None
    except errors.UndefinedTable as error:
        return {"error": f"no such table: {url.reason(error)}"}
    except errors.ReadOnlySqlTransaction:
        return {"error": "the query does more than read"}
    except psycopg.Error as error:
        return {"error": url.reason(error)}


def _rows(connection: psycopg.Connection[Any], sql: str, params: list[Any]) -> dict[str, Any]:
    # A cursor on the server takes one statement, and only one that reads; and its rows come a few at a time.
    cursor = psycopg.RawServerCursor(connection, "reading")
    rows: list[Any] = []
    size = 0
    try:
        for row in cursor.execute(sql, params):
            rows.append([*map(_cell, row)])
            size += len(json.dumps(rows[-1], ensure_ascii=False))
            if len(rows) > limits.SQL_ROWS or size > limits.READ_BYTES:
                most = f"{limits.SQL_ROWS:,} rows or {limits.READ_BYTES >> 20} MiB"
                return {"error": f"the result is over the limit of {most}"}
        return {"columns": [column.name for column in cursor.description or ()], "rows": rows}
    finally:
        cursor.close()
