"""SQL on a SQLite file. Without `expect` it can only read."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from time import monotonic
from typing import Annotated

from perdure.authority.policy import Need
from perdure.checks import sql_sqlite
from perdure.errors import BadInput, NotAttempted
from perdure.loop.state import Proposal
from perdure.loop.tools.base import Call, Expect, Invocation, builtin, checks_in
from perdure.system import limits, values
from perdure.system.text import required

_SECONDS = 60.0
# These would reach other files, or end the one transaction that makes a failure leave nothing.
_FORBIDDEN = (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_TRANSACTION)


def _statements(script: str) -> Iterator[str]:
    held = ""
    for piece in script.split(";"):
        held += piece + ";"
        if sqlite3.complete_statement(held):
            yield held
            held = ""
    if held:
        yield held[:-1]


def _change(path: str, script: str) -> dict[str, int | None]:
    deadline = monotonic() + _SECONDS
    try:
        with closing(sqlite3.connect(path, timeout=10, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            db.set_progress_handler(lambda: monotonic() > deadline, 1000)
            db.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY if action in _FORBIDDEN else sqlite3.SQLITE_OK)
            cursor = db.cursor()
            for statement in _statements(script):
                cursor.execute(statement).fetchall()
            db.set_authorizer(None)
            db.execute("COMMIT")
            return {"changed": db.total_changes, "id": cursor.lastrowid}
    except (sqlite3.Error, ValueError) as error:
        hint = "; ATTACH, PRAGMA, BEGIN and COMMIT are not allowed" if "authoriz" in str(error) else ""
        raise NotAttempted(f"{error}{hint}") from None


@builtin
def sql(
    call: Call,
    database: Annotated[str, "A SQLite file."],
    statement: str,
    expect: Expect = (),  # type: ignore[assignment]
    undo: Annotated[str, "A statement that takes it back."] = "",
) -> Proposal:
    """Run SQL. A change needs `expect`, and an `undo` or the operator's approval."""
    if "\0" in required(database, "`database`", 4096) + statement:
        raise BadInput("it holds a NUL character")
    path, checks = os.path.realpath(call.run.ctx.workspace / database), checks_in(expect)

    def look() -> str:
        answer = sql_sqlite.query(path, statement, [], limits.READ_SECONDS, limits.SQL_ROWS, limits.READ_BYTES)
        if error := answer.get("error"):
            raise BadInput("a statement that changes anything needs `expect`" if "authoriz" in error else error)
        return "\n".join(map(values.as_text, [answer["columns"], *answer["rows"]]))

    def change(script: str) -> Invocation:
        return Invocation("sql", {"database": database, "statement": script}, lambda: _change(path, script))

    intent = f"SQL on {database}: {statement}"
    if not checks:
        return call.look("sql", intent, look, needs=[Need("sql", database)])
    needs = [Need("sql", database, writes=True)]
    return call.action(
        "sql", intent, change(statement), checks, needs=needs, risky=True, undo=change(undo) if undo else None
    )
