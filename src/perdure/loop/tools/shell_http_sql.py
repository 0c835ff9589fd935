"""The tools whose checks a model states. Without `expect`, a command, a GET or a statement can only look.

A command runs in the sandbox. No checkpoint can take back a request or a change to a database.
"""

import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from time import monotonic
from typing import Annotated, Any

from perdure.actions import tools
from perdure.actions.commands import Command
from perdure.actions.tools import Outcome
from perdure.authority.context import Context
from perdure.authority.policy import Need
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints import scan
from perdure.checkpoints.snapshot import Snapshot
from perdure.checks import Http, connections, sql_sqlite
from perdure.checks import http as client
from perdure.checks.reading import Unreadable
from perdure.errors import BadInput, NotAttempted
from perdure.loop.base import Proposal, Run
from perdure.loop.tools.base import Call, Expect, Invocation, builtin, checks_in
from perdure.store.tables.actions import ActionRow
from perdure.system import children, limits, threads, values
from perdure.system.sandbox import Sandbox
from perdure.system.text import choice, legible, required

_READ_ONLY = "The workspace is read-only for a command with no `expect`."
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_HTTP_SECONDS = 60.0
_SQL_SECONDS = 60.0
# These would reach other files, or end the one transaction that makes a failure leave nothing.
_FORBIDDEN_SQL = (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_PRAGMA, sqlite3.SQLITE_TRANSACTION)


class _UncheckedCommand(Command):
    """With no check, a command that ran to its end has happened, whatever its exit status."""

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        outcome = super().attempt(ctx, row, stop)
        code = outcome.value["exit"] if outcome.value else None
        return Outcome("returned", outcome.value) if code is not None and code >= 0 else outcome


def _sandbox(run: Run) -> Sandbox | None:
    """Files that may hold credentials are in no checkpoint, so only a file tool changes one, with approval."""
    sandbox, guard = run.policy.enclose(run.ctx.ground), run.row.state.get("guard")
    if sandbox is None or guard is None:
        return sandbox
    snapshot = Snapshot.load(run.ctx.store, checkpoints.find(run.ctx, guard["checkpoint"]).manifest)
    unsaved = (sandbox.workspace / path for path, why in snapshot.skipped.items() if why == scan.CREDENTIALS)
    return replace(sandbox, frozen=[*sandbox.frozen, *map(os.path.realpath, unsaved)])


@builtin
def shell(
    call: Call,
    command: str,
    expect: Expect = (),  # type: ignore[assignment]
    undo: Annotated[str, "A command that takes it back."] = "",
) -> Proposal:
    """Run a command with sh. Without `expect` it can only look, and changes nothing."""
    run, checks = call.run, checks_in(expect)
    policy, seconds = run.policy, run.budget.timeout or limits.CHECK_COMMAND_SECONDS
    children.command_line(command, "`command`")

    def look() -> str:
        sandbox = policy.enclose(run.ctx.ground, read_only=True)
        assert sandbox is not None
        line, env = sandbox.launch(f"exec 2>&1\n{command}", run.variables | {"PYTHONDONTWRITEBYTECODE": "1"})
        try:
            done = children.capture(line, cwd=run.ctx.workspace, env=env, timeout=seconds, until_full=True)
        except InterruptedError:
            raise BadInput(f"it printed over {limits.READ_BYTES // limits.MIB} MiB") from None
        except TimeoutError:
            raise BadInput(f"it took over {seconds:g} seconds") from None
        except OSError as error:
            raise BadInput(f"it could not start: {error.strerror}") from None
        text = legible(done.stdout + done.stderr)
        told = ["(binary data)" if text is None else text.rstrip(), children.exit_text(done.code)]
        return "\n".join(filter(None, [*told, _READ_ONLY * ("Read-only file system" in told[0])]))

    if not checks and policy.has_sandbox:
        return call.look("shell", f"Look: {command}", look, needs=[Need("shell")])

    def attempt(line: str, kind: type[Command] = Command) -> Command:
        return kind(
            line, timeout=seconds, variables=run.variables, echo=run.progress.printed, sandbox=lambda: _sandbox(run)
        )

    return call.action(
        "shell",
        f"Run: {command}",
        attempt(command, Command if checks else _UncheckedCommand),
        checks,
        needs=[Need("shell")],
        risky=bool(policy.network) and policy.sandbox is not False,
        runs_commands=True,
        undo=attempt(undo) if undo else None,
    )


class _HttpRequest:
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
        self.was_queued = False
        self.need = Need("http", host=client.host_of(url))

    def send(self) -> Any:
        """A successful JSON answer as it is, so that a check can use `{result.id}`."""
        attempt = tools.attempting.get()
        status, text = self.exchange({"Idempotency-Key": attempt[1].id} if attempt else {})
        self.was_queued = status == 202
        if status >= 300:
            raise RuntimeError(f"HTTP {status}: {text[:500]}")
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return f"HTTP {status}\n{text}"

    def exchange(self, more_headers: dict[str, str]) -> tuple[int, str]:
        import httpx2  # at the top, it would slow the start of every run

        is_json = self.body is not None and self.body.lstrip()[:1] in ("{", "[")
        headers = httpx2.Headers(({"Content-Type": "application/json"} if is_json else {}) | more_headers)
        headers.update({name: value.encode() for name, value in self.headers.items()})

        def exchange() -> tuple[int, str]:
            data, deadline = bytearray(), monotonic() + _HTTP_SECONDS
            with (
                connections.client_for(self.url, _HTTP_SECONDS) as own,
                own.stream(self.method, self.url, content=self.body, headers=headers) as response,
            ):
                for chunk in response.iter_bytes():
                    data += chunk
                    if len(data) > limits.RESULT_CHARS or monotonic() > deadline:
                        data += b"\n[the rest of the answer was not read]"
                        break
            # A redirect is not followed: its host has not been allowed.
            moved = f"Location: {response.headers.get('location')}\n" if response.is_redirect else ""
            if self.method == "GET" and (following := response.links.get("next", {}).get("url")):
                moved += f"This is one page of several. The next: {following}\n"
            if self.method == "GET" and (age := response.headers.get("age", "0")) != "0":
                moved += f"This is a cache's copy, {age:.12} seconds old.\n"
            return response.status_code, moved + (legible(bytes(data), response.charset_encoding) or "")

        try:
            return threads.within(_HTTP_SECONDS + 5, exchange)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, Unreadable) as error:
            raise NotAttempted(f"no connection ({error})") from None

    def look(self) -> str:
        import httpx2

        try:
            return "HTTP {}\n{}".format(*self.exchange({}))
        except (httpx2.HTTPError, TimeoutError) as error:
            raise BadInput(f"no answer ({error or type(error).__name__})") from None


class _HttpCall(Invocation):
    def __init__(self, request: _HttpRequest) -> None:
        arguments = {"method": request.method, "url": request.url, "body": request.body, "headers": request.headers}
        super().__init__("http", arguments, request.send)
        self._request = request

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        """`202 Accepted` says that the effect is yet to come, as it may be after a timeout."""
        outcome = super().attempt(ctx, row, stop)
        is_pending = outcome.ending == "returned" and self._request.was_queued and row.checks
        return Outcome("cut_off", outcome.value) if is_pending else outcome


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
    request, checks = _HttpRequest(url, method, body, headers or None), checks_in(expect)
    intent = f"{request.method} {url}"
    if request.method in ("GET", "HEAD") and not checks:
        return call.look("http", intent, request.look, needs=[request.need])
    back = _HttpRequest(**undo) if undo else None
    needs = [request.need, *([back.need] if back else [])]
    return call.action(
        "http", intent, _HttpCall(request), checks, needs=needs, risky=True, retries=2, undo=back and _HttpCall(back)
    )


def _statements(script: str) -> Iterator[str]:
    held = ""
    for piece in script.split(";"):
        held += piece + ";"
        if sqlite3.complete_statement(held):
            yield held
            held = ""
    if held:
        yield held[:-1]


def _run_script(path: str, script: str) -> dict[str, int | None]:
    deadline = monotonic() + _SQL_SECONDS
    try:
        with closing(sqlite3.connect(path, timeout=10, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            db.set_progress_handler(lambda: monotonic() > deadline, 1000)
            db.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY if action in _FORBIDDEN_SQL else sqlite3.SQLITE_OK)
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
        return Invocation("sql", {"database": database, "statement": script}, lambda: _run_script(path, script))

    intent = f"SQL on {database}: {statement}"
    if not checks:
        return call.look("sql", intent, look, needs=[Need("sql", database)])
    needs = [Need("sql", database, writes=True)]
    return call.action(
        "sql", intent, change(statement), checks, needs=needs, risky=True, undo=change(undo) if undo else None
    )
