"""One read-only query on a SQLite file. Imports nothing from perdure, so that it can also run as a script."""

import json
import math
import os
import sqlite3
import time
from contextlib import closing
from typing import Any
from urllib.parse import quote

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_PRAGMAS_OF_A_TABLE = ("table_info", "table_xinfo", "index_list", "index_info", "foreign_key_list")
_PRAGMAS = ("user_version", "application_id", "data_version", "integrity_check", "quick_check", "foreign_key_check")


def _authorize(action: int, name: str | None, argument: str | None, *_: object) -> int:
    if action == sqlite3.SQLITE_PRAGMA:
        pragma = (name or "").lower()
        reads = pragma in _PRAGMAS_OF_A_TABLE or (pragma in _PRAGMAS and argument is None)
    else:
        # Opening a virtual table, such as json_each, is reported as an update of the schema; `query_only` still holds.
        reads = action in _READING or (action == sqlite3.SQLITE_UPDATE and name == "sqlite_master")
    return sqlite3.SQLITE_OK if reads else sqlite3.SQLITE_DENY


def _cell(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def query(path: str, sql: str, params: Any, seconds: float, most_rows: int, most_bytes: int) -> dict[str, Any]:
    """`{"columns", "rows"}`, or `{"error"}`."""
    deadline = time.monotonic() + seconds
    try:
        # Even its slashes are escaped, so that a path with a drive or a share is one name.
        # Not `mode=ro`: that cannot roll back the journal that a killed writer left, and so could not read at all.
        with closing(sqlite3.connect(f"file:{quote(os.fsencode(path), '')}?mode=rw", uri=True, timeout=seconds)) as db:
            db.isolation_level = None
            db.text_factory = lambda data: data.decode(errors="replace")
            db.execute("PRAGMA query_only = 1")
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, most_bytes)
            db.set_authorizer(_authorize)
            db.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            cursor = db.execute(sql, params)
            rows, size = [], 0
            for row in cursor:
                rows.append([_cell(value) for value in row])
                size += sum(len(value) for value in row if isinstance(value, str | bytes))
                if len(rows) > most_rows or size > most_bytes:
                    return {"error": f"the result is over the limit of {most_rows:,} rows or {most_bytes >> 20} MiB"}
            return {"columns": [column[0] for column in cursor.description or ()], "rows": rows}
    except (sqlite3.Error, OverflowError) as error:
        return {"error": str(error)}


if __name__ == "__main__":
    print(json.dumps(query(*json.loads(os.environ["PERDURE_QUERY"]))))
