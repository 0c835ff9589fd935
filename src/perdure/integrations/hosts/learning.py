"""Commands that are worth a memory: the way to test, lint, build or run, and the mend for a wrong way of asking.

It keeps few. The first command that works for a tool stands until it is itself seen to be the wrong way.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from perdure.authority.context import Context
from perdure.integrations.hosts import session
from perdure.integrations.hosts.outcomes import Outcome
from perdure.integrations.hosts.shell_syntax import Simple
from perdure.system import secrets

_DOES = {"test": "runs the tests", "lint": "checks the code", "build": "builds the project", "run": "runs the project"}
# With these a command rewrites what it should judge.
_REWRITES = {"--fix", "--write", "--apply", "-u", "--update", "--updateSnapshot", "--snapshot-update", "--force-regen"}
_COMMAND_CHARS = 200
_TRIES = 3  # commands after a wrong one, among which its mend may be
_LESSONS = 3  # in a session
_FOR_A_PURPOSE = 3


class Way(NamedTuple):
    """A command that worked for the whole of its purpose."""

    key: str
    purpose: str
    command: str
    text: str


def learn(ctx: Context, name: str, outcome: Outcome) -> None:
    if not outcome.acting:
        return
    mended = _follow_misuse(ctx, name, outcome)
    if mended:
        wrong, right = mended
        text = f"`{wrong['command']}` failed ({wrong['why']}), and `{right}` then worked."
        _keep(ctx, text, kind="lesson")
    for way in ways(ctx, outcome):
        if has_room(ctx, way.key, way.purpose, mended[0]["command"] if mended else None):
            _keep(ctx, way.text, key=way.key, value=way.command)


def ways(ctx: Context, outcome: Outcome) -> Iterator[Way]:
    for task in outcome.tasks:
        if _REWRITES.intersection(task.simple.arguments) or task.tool.endswith(("fix", "update")):
            continue
        if task.is_whole and outcome.worked(task) and (command := _spelled(ctx, outcome, task.simple)):
            folder = session.inside(ctx, task.simple.cwd)
            key = f"command.{task.purpose}.{task.tool}" + ("" if folder == "." else f" in {folder}")
            yield Way(key, task.purpose, command, f"`{command}` {_DOES[task.purpose]}.")


def has_room(ctx: Context, key: str, purpose: str, wrong: str | None) -> bool:
    from perdure.store.tables import memories

    known = memories.live_under(ctx.store, ctx.space, f"command.{purpose}.")
    if same := next((row for row in known if row.key == key), None):
        return same.status == "unverified" and same.value == wrong
    # One that was retracted stays out.
    return len(known) < _FOR_A_PURPOSE and not memories.with_key(ctx.store, ctx.space, key)


def _keep(ctx: Context, text: str, **options: str) -> None:
    from perdure.memory import ledger, writes
    from perdure.store.tables import memories

    if not memories.withdrawn(ctx.store, ledger.content_hash(ctx, text)):
        writes.remember(ctx, text, anchor=True, **options)


def _spelled(ctx: Context, outcome: Outcome, simple: Simple) -> str | None:
    """The command as it would be typed in the workspace, with what set it up. None if it cannot be kept so."""
    if (folder := session.inside(ctx, simple.cwd)) is None:
        return None
    earlier = outcome.line[: outcome.line.index(simple)]
    steps = [one for one in earlier if one.program in ("source", ".", "export")]
    texts = [one.text for one in steps if one.cwd != simple.cwd]
    if folder != ".":
        import shlex

        texts.append(f"cd {shlex.quote(folder)}")
    command = " && ".join([*texts, *(one.text for one in steps if one.cwd == simple.cwd), simple.text])
    is_fit = len(command) <= _COMMAND_CHARS and command.isprintable() and secrets.mask(command) == command
    return command if is_fit else None


def _follow_misuse(ctx: Context, name: str, outcome: Outcome) -> tuple[session.State, str] | None:
    """Note a command that was the wrong way to ask. Returns it, and its mend, when that comes."""
    if not outcome.misuse and "misuse" not in session.read(ctx, name):
        return None
    task = outcome.tasks[-1] if outcome.tasks else None
    simple = task.simple if task else outcome.acting[-1]
    command = _spelled(ctx, outcome, simple)
    words = session.excerpt(" ".join([simple.program, *simple.arguments]), _COMMAND_CHARS).split()
    this = {"command": command, "words": words, "purpose": task and task.purpose, "why": outcome.misuse, "tries": 0}
    with session.changing(ctx, name) as state:
        wrong = state.pop("misuse", None)
        if outcome.misuse and command and len(outcome.acting) == 1:
            state["misuse"] = this | {"failure": outcome.command}
        elif wrong and (outcome.went_well or outcome.report) and _has_the_same_aim(wrong, this):
            state["failures"] = [
                one for one in state.get("failures", ()) if one["command"] != wrong["failure"] or outcome.failed
            ]
            if command and command != wrong["command"] and state.get("lessons", 0) < _LESSONS:
                state["lessons"] = state.get("lessons", 0) + 1
                return wrong, command
        elif wrong and wrong["tries"] + 1 < _TRIES:
            state["misuse"] = wrong | {"tries": wrong["tries"] + 1}
    return None


def _has_the_same_aim(wrong: session.State, right: session.State) -> bool:
    if wrong["purpose"] or right["purpose"]:
        return bool(wrong["purpose"] == right["purpose"])
    old, new = wrong["words"], right["words"]
    if len(old) > 1 and old[1:] == new[-len(old) + 1 :]:  # another program, as `python3` for `python`
        return True
    return bool(old[:2] == new[:2])
