"""A model's command, in the sandbox. Unless the model says what it expects, the command can change nothing."""

import os
from collections.abc import Callable
from typing import Annotated

from perdure.actions.commands import Command
from perdure.actions.tools import Outcome
from perdure.authority.context import Context
from perdure.authority.policy import Need
from perdure.checkpoints import exclusions
from perdure.checkpoints import manage as checkpoints
from perdure.checkpoints.snapshot import Snapshot
from perdure.errors import BadInput
from perdure.loop.state import Proposal, Run
from perdure.loop.tools.base import Call, Expect, builtin, checks_in
from perdure.store.tables.actions import ActionRow
from perdure.structs import replace
from perdure.system import children, limits
from perdure.system.sandbox import Sandbox
from perdure.system.text import decode

_READ_ONLY = "The workspace is read-only for a command with no `expect`."


class _Unjudged(Command):
    """With no check, a command that ran to its end has happened, whatever its exit status."""

    def attempt(self, ctx: Context, row: ActionRow, stop: Callable[[], bool]) -> Outcome:
        outcome = super().attempt(ctx, row, stop)
        return Outcome("returned", outcome.value) if outcome.value and outcome.value["exit"] is not None else outcome


def _walls(run: Run) -> Sandbox | None:
    """Files that may hold credentials are in no checkpoint, so only a file tool changes one, with approval."""
    walls, guard = run.policy.enclose(run.ctx.ground), run.row.state.get("guard")
    if walls is None or guard is None:
        return walls
    snapshot = Snapshot.load(run.ctx.store, checkpoints.find(run.ctx, guard["checkpoint"]).manifest)
    unsaved = (walls.workspace / path for path, why in snapshot.skipped.items() if why == exclusions.CREDENTIALS)
    return replace(walls, frozen=[*walls.frozen, *map(os.path.realpath, unsaved)])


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
        walls = policy.enclose(run.ctx.ground, read_only=True)
        assert walls is not None
        line, env = walls.launch(f"exec 2>&1\n{command}", run.variables | {"PYTHONDONTWRITEBYTECODE": "1"})
        try:
            done = children.capture(line, cwd=run.ctx.workspace, env=env, timeout=seconds, until_full=True)
        except InterruptedError:
            raise BadInput(f"it printed over {limits.READ_BYTES // limits.MIB} MiB") from None
        except TimeoutError:
            raise BadInput(f"it took over {seconds:g} seconds") from None
        except OSError as error:
            raise BadInput(f"it could not start: {error.strerror}") from None
        text = decode(done.stdout + done.stderr)
        told = ["(binary data)" if text is None else text.rstrip(), children.exit_text(done.code)]
        return "\n".join(filter(None, [*told, _READ_ONLY * ("Read-only file system" in told[0])]))

    if not checks and policy.has_sandbox:
        return call.look("shell", f"Look: {command}", look, needs=[Need("shell")])

    def attempt(line: str, kind: type[Command] = Command) -> Command:
        return kind(
            line, timeout=seconds, variables=run.variables, echo=run.progress.printed, sandbox=lambda: _walls(run)
        )

    return call.action(
        "shell",
        f"Run: {command}",
        attempt(command, Command if checks else _Unjudged),
        checks,
        needs=[Need("shell")],
        risky=bool(policy.network) and policy.sandbox is not False,
        runs_commands=True,
        undo=attempt(undo) if undo else None,
    )
