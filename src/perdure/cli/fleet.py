"""`perdure fleet`."""

import sys
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

from perdure.authority.context import Context
from perdure.cli import output, render
from perdure.cli.arguments import argument, flag, option
from perdure.cli.invocation import Commands, Invocation
from perdure.cli.run import TaskPath, variables
from perdure.loop import task as tasks
from perdure.service.fleet import jobs, relocation
from perdure.service.fleet.config import FleetConfig
from perdure.system import clock, secrets, values
from perdure.system.extras import needing
from perdure.system.text import count, one_line

commands = Commands("fleet", "Run tasks on many hosts, with Temporal.", for_operator=True)
_SKIPPED_SHOWN = 10

Address = Annotated[str | None, option("HOST:PORT", "The Temporal server. Default: TEMPORAL_ADDRESS.")]
Namespace = Annotated[str | None, option("NAME", "Temporal's namespace. Default: TEMPORAL_NAMESPACE, else `default`.")]
Queue = Annotated[str, option("NAME", "Tasks go to the workers that name the same queue.")]


def _config(call: Invocation, temporal: str | None, namespace: str | None, queue: str = "default") -> FleetConfig:
    config = FleetConfig.of(call.location(), temporal, namespace, queue)
    with needing("fleet"):
        import psycopg_pool  # noqa: F401
        import temporalio  # noqa: F401
    return config


@commands
def worker(
    call: Invocation,
    temporal: Address = None,
    namespace: Namespace = None,
    queue: Queue = "default",
    folder: Annotated[str, option("FOLDER", "This worker's own, for its copies of workspaces.")] = "perdure-worker",
    slots: Annotated[int, option("N", "Tasks at once.")] = 8,
    turn: Annotated[str, option("TIME", "After this long a task queues again, between two ticks.")] = "60s",
    keep: Annotated[int, option("N", "Workspaces of resting tasks to keep on disk.")] = 200,
) -> None:
    """Run submitted tasks on this host, until Ctrl-C or SIGTERM."""
    config = _config(call, temporal, namespace, queue)
    import asyncio

    from perdure.service.fleet import worker as workers

    options = workers.Options(
        folder=Path(folder),
        slots=values.whole(slots, "--slots", 1, 1000),
        turn=clock.seconds(turn, "--turn"),
        copies=values.whole(keep, "--keep", 0, 10_000),
    )

    def log(text: str) -> None:
        stamp = clock.moment(clock.now()).strftime("%Y-%m-%dT%H:%M:%SZ")
        output.write(sys.stderr if call.json else sys.stdout, f"{stamp} {one_line(secrets.mask(text), 4000)}\n")

    def ready(name: str) -> None:
        told = f"Worker {name} is ready: {count(slots, 'slot')}, queue {config.queue}, store {config.place}"
        call.show({"worker": name, "queue": config.queue, "slots": slots}, lambda: log(told))

    asyncio.run(workers.serve(config, options, ready, log))


@commands
def submit(
    call: Invocation,
    task: TaskPath,
    temporal: Address = None,
    namespace: Namespace = None,
    queue: Queue = "default",
    fresh: Annotated[bool, flag("--fresh", "Leave the unfinished run, and start a new one.")] = False,
    var: Annotated[list[str] | None, option("NAME=VALUE", "Set a variable.")] = None,
    wait: Annotated[bool, flag("--wait", "Return when the task rests, with its run's exit code.")] = False,
    recheck: Annotated[str, option("TIME", "How often each fact and goal is checked again. 0 is never.")] = "15m",
) -> int:
    """Hand a task and its folder to the fleet. An unfinished run goes on there. Given again, it sends your edits."""
    config = _config(call, temporal, namespace, queue)
    from perdure.service.fleet import orders

    interval = clock.seconds(recheck, "--recheck")
    orders.require_fit(loaded := tasks.load(task, variables(var or [])))
    with orders.connected(config) as fleet:
        ctx = call.context(workspace=loaded.workspace, task_agent=loaded.agent)
        skipped = fleet.submit(ctx, loaded, fresh=fresh, recheck=interval)
        if not fleet.workers():
            output.note("No worker is on this queue yet. The task waits for one: perdure fleet worker")
    for path, why in [*skipped.items()][:_SKIPPED_SHOWN]:
        output.note(one_line(f"Not sent: {path} ({why})"))
    if len(skipped) > _SKIPPED_SHOWN:
        output.note(f"Not sent: {len(skipped) - _SKIPPED_SHOWN:,} more")
    while (now := jobs.now(ctx)).state not in jobs.AT_REST and wait and not now.problem:
        time.sleep(0.5)
    call.show(now, lambda: _show(call, ctx, now))
    if not wait:
        return 0
    return (
        1 if now.problem or now.state == "stopped" or now.status == "abandoned" else render.exit_code(now.status or "")
    )


@commands
def status(call: Invocation, temporal: Address = None, namespace: Namespace = None, queue: Queue = "default") -> None:
    """Show the workers, and each task with what it waits for. --agent shows one agent's."""
    config = _config(call, temporal, namespace, queue)
    from perdure.service.fleet import orders

    with orders.connected(config) as fleet:
        workers = fleet.workers()
    listed = []
    if call.agent_name:
        listed = [(ctx := call.known(or_only=True), jobs.now(ctx))]
    elif config.place.exists():
        listed = jobs.every(call.store(read_only=True))
    if call.json:
        seen = [{"name": name, "seen_at": at} for name, at in workers.items()]
        output.document({"workers": seen, "tasks": [one for _, one in listed]})
        return
    for ctx, one in listed:
        _show(call, ctx, one)
    tally = Counter(_word(one).replace("_", " ") for _, one in listed)
    told = ", ".join(f"{times:,} {word}" for word, times in tally.most_common())
    output.line(
        f"{count(len(listed), 'task')}: {told}" if listed else "No task was submitted: perdure fleet submit TASK"
    )
    told = ", ".join(f"{name} ({clock.age(at.timestamp())})" for name, at in sorted(workers.items()))
    output.line(
        f"Workers that asked for work: {told}" if workers else "No worker is on this queue: perdure fleet worker"
    )


@commands
def stop(call: Invocation, temporal: Address = None, namespace: Namespace = None) -> None:
    """Stop an agent's task after the tick under way, and its schedule. `submit` resumes it."""
    config = _config(call, temporal, namespace)
    from perdure.service.fleet import orders

    with orders.connected(config) as fleet:
        fleet.stop(ctx := call.known(or_only=True))
    now = jobs.now(ctx)
    call.show(now, lambda: _show(call, ctx, now))


@commands
def fetch(call: Invocation, folder: Annotated[str, argument("FOLDER", "A new folder.")]) -> None:
    """Copy an agent's workspace out of the fleet, as its last tick left it."""

    files = relocation.fetch(call.known(or_only=True), Path(folder))
    call.say({"folder": folder, "files": files}, f"Wrote {count(files, 'file')} to {folder}")


@commands
def withdraw(call: Invocation, task: TaskPath) -> None:
    """Take a task out of the fleet, after its tick. Its folder gets what it wrote, and `run` can resume its run."""

    loaded = tasks.load(task)
    if loaded.agent and not call.named_agent:
        call.choose_agent(loaded.agent)
    ctx = call.known(or_only=True)
    ctx = Context(ctx.store, ctx.agent, loaded.workspace, ctx.role, ctx.scope, ctx.meaning)
    left = relocation.withdraw(ctx, loaded)

    def show() -> None:
        output.line(f"{ctx.agent.name} has left the fleet. {count(len(left.written), 'path')} changed in {task}.")
        if left.written:
            output.line(f"To see how:  {call.about(ctx, 'diff', left.checkpoint)}")
        if left.run:
            output.line(f"Its run is unfinished:  {call.spell(ctx, 'run', task)}")

    call.show(left._asdict(), show)


def _word(one: jobs.JobStatus) -> str:
    return one.status if one.status and one.state in ("idle", "waiting") else one.state


def _show(call: Invocation, ctx: Context, one: jobs.JobStatus) -> None:
    about = [one.schedule, count(one.runs, "run")] if one.schedule != "once" or one.runs > 1 else []
    about += [f"on {one.worker}"] if one.state == "running" else [clock.age(one.at.timestamp())] if one.at else []
    whose = one.agent + (f" ({one.scope})" if one.scope else "")
    output.line(output.badge(_word(one)), (whose, "bold"), f"  {one.task}  ", (", ".join(about), "dim"))
    told = [one.action.message, *render.next_move(call, ctx, one.action)] if one.action is not None else []
    for text in filter(None, (one.problem, *told)):
        output.line(output.UNDER, text)
