"""`perdure serve`, and the commands that steer it."""

import contextlib
import os
import select
import shlex
import signal
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from perdure.cli import output
from perdure.cli.arguments import argument, flag, option
from perdure.cli.invocation import DEFAULT_AGENT, Commands, Invocation
from perdure.errors import BadInput, NotFound
from perdure.loop.options import Notify
from perdure.service import web
from perdure.service.daemon import logs as log_files
from perdure.service.daemon import protocol, task_config
from perdure.service.daemon.files import DaemonFiles
from perdure.store import location
from perdure.system import clock, values
from perdure.system.text import count, suggest

if TYPE_CHECKING:
    from perdure.service.daemon.main import Ready

commands = Commands(for_operator=True)
_TO_SERVE = "Start one with:  perdure serve TASK..."
_STYLES = {"running": "cyan", "waiting": "magenta", "backoff": "yellow", "broken": "red", "stopped": "dim"}
_HEADINGS = ("TASK", "AGENT", "STATE", "SCHEDULE", "NEXT", "LAST")

Name = argument("TASK", "Its name in `perdure ps`, or its path.")
OptionalName = Annotated[str | None, argument("[TASK]", "Its name in `perdure ps`, or its path.")]


@commands
def serve(
    call: Invocation,
    tasks: Annotated[list[str] | None, argument("[TASK]...", "Task files or folders.")] = None,
    port: Annotated[int, option("N", "For the console and the API. 0 takes any that is free.")] = web.PORT,
    host: Annotated[str, option("ADDRESS", "Where to listen. Beyond loopback, put TLS in front.")] = web.HOST,
    no_http: Annotated[bool, flag("--no-http", "Serve neither the console nor the API.")] = False,
    notify: Annotated[
        str | None, option("COMMAND|URL", "Told when any agent needs a person. Default: PERDURE_NOTIFY.")
    ] = None,
    workers: Annotated[int, option("N", "The most tasks that run at once.")] = 16,
    grace: Annotated[str, option("TIME", "How long a worker may take to stop before it is killed.")] = "10s",
    recheck: Annotated[str, option("TIME", "How often each fact and goal is checked again. 0 is never.")] = "15m",
    logs: Annotated[str | None, option("FOLDER", "Default: one in ~/.local/state/perdure.")] = None,
    consolidate: Annotated[str | None, option("MODEL", "Send stored chats to this model, to draw facts.")] = None,
    consolidate_every: Annotated[str, option("TIME", "The pause between two such passes.")] = "1h",
    consolidate_budget: Annotated[int, option("TOKENS", "The most for one agent in one pass.")] = 100_000,
) -> None:
    """Keep tasks running, on their schedules and when messages arrive, and serve the console."""
    from perdure.service.daemon import main
    from perdure.service.daemon.supervisor import Options

    notify = notify or os.environ.get("PERDURE_NOTIFY")
    options = Options(
        workers=values.whole(workers, "--workers", 1, 256),
        grace=clock.seconds(grace, "--grace"),
        recheck=clock.seconds(recheck, "--recheck"),
        consolidate=consolidate,
        consolidate_every=max(1, clock.seconds(consolidate_every, "--consolidate-every")),
        consolidate_budget=values.whole(consolidate_budget, "--consolidate-budget", 1, 10**12),
        notify=Notify.parse(notify) if notify else None,
        scope=call.scope,
        echo=_echo,
    )
    paths = task_config.named(tasks or [])
    main.serve(
        task_config.store_of([*paths.values()], call.location),
        paths,
        options,
        agents=(call.named_agent, call.agent_name or DEFAULT_AGENT),
        listen=None if no_http else (host, values.whole(port, "--port", 0, 65535)),
        logs=Path(logs).expanduser() if logs else None,
        ready=lambda ready: call.show(ready, lambda: _announce(ready)),
    )


def _echo(text: str) -> None:
    """A pipe that nobody reads must not stall the daemon. What is left out here is in its log."""
    with contextlib.suppress(OSError):
        if select.select([], [sys.stderr], [], 0)[1]:
            os.write(sys.stderr.fileno(), text.encode(errors="replace")[: select.PIPE_BUF])


def _announce(ready: "Ready") -> None:
    about = f"  pid {ready.pid}, store {ready.store}"
    output.line((f"perdure serves {count(len(ready.tasks), 'task')}", "bold"), (about, "dim"))
    if ready.url:
        output.line(f"Console:  {ready.sign_in}", ("  (this link signs in once)", "dim"))
        output.line(f"API:      {ready.url}/api")
    output.line(f"Logs:     {ready.logs}")
    where = "" if str(location.find()) == ready.store else ", given this --store"
    output.line((f"`perdure ps` shows the tasks{where}. Ctrl-C stops them between ticks; a second, at once.", "dim"))


def _files(call: Invocation, task: str | None = None) -> DaemonFiles:
    """A task that is given by its path leads to its store, as it does for `run`."""

    if task and (path := task_config.file_of(task)).is_file():
        theirs = DaemonFiles(call.location(path.parent))
        if theirs.folder.exists():
            return theirs
    return DaemonFiles(call.location())


def _ask(files: DaemonFiles, op: str, task: str, **fields: Any) -> Any:

    try:
        return protocol.ask(files, op, task=task, path=str(task_config.file_of(task)), **fields)["task"]
    except protocol.NoDaemon as error:
        raise protocol.NoDaemon(
            f"{error}; `perdure serve TASK` starts one, and `perdure run TASK` needs none"
        ) from None


@commands
def ps(call: Invocation) -> None:
    """List the daemon's tasks: what each is doing, when it runs next, and how it last ended."""

    files = _files(call)
    try:
        daemon = protocol.ask(files, "ps")
    except protocol.NoDaemon:
        (output.note if call.json else output.line)(f"No daemon runs on the store {files.place}. {_TO_SERVE}")
        call.show([], lambda: None)
        return

    def shown() -> None:
        output.line((f"Daemon {daemon['pid']}", "bold"), (f"  {files.place}  {daemon['url'] or ''}".rstrip(), "dim"))
        if daemon["tasks"]:
            _table(daemon["tasks"])
        else:
            output.line("It has no tasks, and only keeps up the store's agents.")

    call.show(daemon["tasks"], shown)


def _seconds_to(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp() - clock.now()


def _cells(task: dict[str, Any]) -> list[str]:
    last, coming = task["last"], task["next_run"]
    return [
        task["name"],
        task["agent"] or "-",
        task["state"] + (f" (pid {task['pid']})" if task["pid"] else ""),
        task["schedule"],
        f"in {clock.span(_seconds_to(coming) + 0.5)}" if coming else "-",
        f"{last['status'].replace('_', ' ')}, {clock.span(-_seconds_to(last['at']))} ago" if last else "-",
    ]


def _table(tasks: list[dict[str, Any]]) -> None:
    rows = [_cells(task) for task in tasks]
    widths = [max(output.Line(cell).cell_len for cell in column) for column in zip(_HEADINGS, *rows, strict=True)]

    def padded(cells: "list[str] | tuple[str, ...]") -> list[str]:
        gaps = [width + 2 - output.Line(cell).cell_len for cell, width in zip(cells, widths, strict=True)]
        return [*(cell + " " * gap for cell, gap in zip(cells[:-1], gaps, strict=False)), cells[-1]]

    output.line(("".join(padded(_HEADINGS)), "dim"))
    for task, (name, agent, state, *rest) in zip(tasks, map(padded, rows), strict=True):
        output.line((name, "bold"), agent, (state, _STYLES.get(task["state"], "")), *rest)
        if why := task["problem"] or (task["last"] or {}).get("reason"):
            output.line((f"  {why}", "dim"))
        if task["state"] == "waiting":
            output.line(f"  To decide, see:  perdure status --agent {shlex.quote(task['agent'])}")


@commands
def start(
    call: Invocation,
    task: Annotated[str, Name],
    fresh: Annotated[bool, flag("--fresh", "Leave its unfinished run, and start a new one.")] = False,
) -> None:
    """Have the daemon run a task now, and follow its schedule again if it was stopped."""
    now = _ask(_files(call, task), "start", task, fresh=fresh)
    name = shlex.quote(now["name"])
    if now.get("budget_spent"):
        mend = f"Raise its [budget], or start a new run:  perdure start {name} --fresh"
        call.say(now, f"{now['name']} has spent its budget, so it only checks its goal again. {mend}")
    else:
        call.say(now, f"{now['name']} is {now['state']}. To watch:  perdure logs -f {name}")


@commands
def stop(
    call: Invocation,
    task: OptionalName = None,
    force: Annotated[bool, flag("--force", "Kill at once, and do not wait for the tick to end.")] = False,
) -> None:
    """Stop a task until it is started, or with no TASK the daemon. Returns once the processes are gone."""

    if task == "":
        raise BadInput("the task's name is empty; to stop the daemon itself, give none")
    files = _files(call, task)
    if task:
        now = _ask(files, "stop", task, force=force, patience=None)
        call.say(now, f"{now['name']} is stopped. To go on:  perdure start {shlex.quote(now['name'])}")
        return
    pid = protocol.close(files, force=force)
    told = f"The daemon {pid} has stopped." if pid else f"No daemon runs on the store {files.place}."
    call.say({"stopped": pid is not None, "pid": pid}, told)


@commands
def logs(
    call: Invocation,
    task: OptionalName = None,
    limit: Annotated[int, option("N", "How many of the last lines.", "--limit", "-n")] = 100,
    follow: Annotated[bool, flag("--follow", "Go on printing new lines.", "-f")] = False,
) -> None:
    """Print a task's log, or with no TASK the daemon's. It needs no running daemon."""

    files = _files(call, task)
    if follow and call.json:
        raise BadInput("--follow never ends, so it cannot print one JSON document; leave out --json")
    if not files.log_of(None).exists():
        raise NotFound(f"the store {files.place} has no daemon's logs. {_TO_SERVE}")
    known = sorted(path.stem for path in files.log_of("*").parent.glob("*.log"))
    name = task if task is None or task in known else next(iter(task_config.named([task])))
    if name is not None and name not in known:
        raise NotFound(f"no task named {task!r:.80} has a log; {suggest(task, known) if known else 'none has'}")
    path = files.log_of(name)
    last = log_files.tail(path, values.whole(limit, "--limit", 0, 10**7))
    call.show(last, lambda: output.paragraph("\n".join(last)))
    if not follow:
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)  # the way to leave, and no interruption of work
    with contextlib.suppress(KeyboardInterrupt):
        for line in log_files.follow(path):
            if not output.Line(line).show():
                break
