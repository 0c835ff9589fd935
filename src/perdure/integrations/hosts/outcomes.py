"""What the end of a command shows, and the list of what is still failing that a session keeps from that."""

from __future__ import annotations

import os
import re
from typing import Any

from perdure import system
from perdure.authority.context import Context
from perdure.integrations.hosts import purposes, runner_output, session
from perdure.integrations.hosts.events import Ending
from perdure.integrations.hosts.shell_syntax import commands
from perdure.system.text import count

Failure = dict[str, Any]
_KEPT = 4  # failures of each sort: of tests, and of other commands
_NAMES_KEPT = 10
_STOP_EARLY = ("-x", "-xq", "-xvs", "--exitfirst", "--maxfail", "--bail", "-failfast", "--failfast", "-f")
_RUNNERS = {"py.test": "pytest", "go test": "go", "cargo test": "cargo"}
# The command was the wrong way to ask, as opposed to the right way to learn that the code is wrong.
_MISUSE = (
    r"command not found|: \d+: \S+: not found|python[\d.]*: No module named|ModuleNotFoundError|Missing script"
    r"|[Uu]n(recognized|known|expected) (argument|option|command|flag)|No rule to make target|no such (sub)?command"
    r"|externally-managed-environment|could not find `Cargo.toml`|go.mod file not found|does not contain main module"
    r"|Could not read package.json|sh: .*Permission denied"
)


class Outcome:
    def __init__(self, command: str, cwd: str, ending: Ending) -> None:
        self.line = commands(command, cwd)
        self.acting = [one for one in self.line if not purposes.only_looks(one)]
        self.tasks = [task for one in self.acting if (task := purposes.task_of(one))]
        self.tests = [task for task in self.tasks if task.purpose == "test"]
        # The same command, however its output is piped or redirected.
        self.command = session.excerpt(" ".join("; ".join(one.text for one in self.acting).split()), 160)
        self.report = runner_output.read(ending.output) if self.acting else None
        self.succeeded = ending.how == "succeeded"
        is_hidden = any(not task.simple.decides for task in self.tasks)
        self.misuse = ""
        if self.acting and (ending.how == "failed" or is_hidden):
            ran = self.report is not None and (not self.report.failed or " passed" in ending.output)
            self.misuse = "" if ran else _misuse(ending.output or ending.why)
        self.failed = bool(self.acting) and bool(
            self.misuse or (self.report.failed if self.report else 0) or ending.how == "failed"
        )
        if self.report:
            self.tests_passed = not self.report.failed
        else:
            self.tests_passed = self.succeeded and any(task.simple.decides for task in self.tests)

    def worked(self, task: purposes.Task) -> bool:
        return self.tests_passed if task.purpose == "test" else self.succeeded and task.simple.decides

    @property
    def went_well(self) -> bool:
        """A pipe's success says nothing of the commands before its last."""
        return not self.failed and (self.tests_passed or (self.succeeded and all(one.decides for one in self.acting)))


def _misuse(output: str) -> str:
    lines = (line[:300] for line in output[-4000:].splitlines())
    return next((session.excerpt(line, 120) for line in lines if re.search(_MISUSE, line)), "")


def note(ctx: Context, state: session.State, outcome: Outcome) -> None:
    """Bring the session's `failures` up to date."""
    if not outcome.acting:
        return
    before = state.get("failures", [])
    kept = [left for one in before if (left := _left_of(ctx, one, outcome))]
    if outcome.failed:
        new = _failure(ctx, outcome)
        kept = [one for one in kept if not _is_same(one, new)] + [new]
    of_tests = [one for one in kept if "targets" in one]
    state["failures"] = of_tests[-_KEPT:] + [one for one in kept if "targets" not in one][-_KEPT:]
    if outcome.failed or kept != before:
        state["worked"] = True


def _is_same(old: Failure, new: Failure) -> bool:
    return (old["command"], old["folder"]) == (new["command"], new["folder"])


def _relative(ctx: Context, path: str) -> str:
    return session.excerpt(session.inside(ctx, path) or path, 300)


def _identity(ctx: Context, outcome: Outcome) -> Failure:
    first = outcome.tests[0].simple if outcome.tests else outcome.acting[0]
    return {"command": outcome.command, "folder": _relative(ctx, first.cwd)}


def _failure(ctx: Context, outcome: Outcome) -> Failure:
    failure, report = _identity(ctx, outcome), outcome.report
    if outcome.tests_passed or not (report or outcome.tests):
        return failure
    task = outcome.tests[-1] if outcome.tests else None
    return failure | {
        "tool": task.tool if task else None,
        "runner": report.runner if report else task and _RUNNERS.get(task.tool, task.tool),
        "targets": [_relative(ctx, path) for path in task.targets[:20]] if task else [failure["folder"]],
        "filters": _filters(task) if task else "",
        "count": report.failed if report else 0,
        "names": [session.excerpt(name, 160) for name in report.names[:_NAMES_KEPT]] if report else [],
    }


def _filters(task: purposes.Task) -> str:
    return session.excerpt(" ".join(task.filters), 200)


def _left_of(ctx: Context, old: Failure, outcome: Outcome) -> Failure | None:
    """What of an earlier failure this command has not run again."""
    if _is_same(old, _identity(ctx, outcome)):
        return None if outcome.went_well or (outcome.tests_passed and "targets" in old) else old
    if "targets" not in old:
        done = [task.simple.text for task in outcome.tasks if outcome.worked(task)]
        return None if old["command"] in done and old["folder"] == _identity(ctx, outcome)["folder"] else old
    if not (outcome.tests_passed or outcome.report):
        return old
    again = set(outcome.report.names if outcome.report else ())
    names = [name for name in old["names"] if name not in again]
    for task in outcome.tests:
        if not _is_comparable(old, task, outcome):
            continue
        targets = [_relative(ctx, path) for path in task.targets]
        if task.filters and _filters(task) != old["filters"]:
            if outcome.tests_passed:  # it picked tests by name, and so ran those that have just that name
                names = [name for name in names if not _is_picked(name, old, task, targets)]
        elif all(_is_under(one, targets) for one in old["targets"]):
            return None
        else:
            names = [name for name in names if not _is_under(_place(name, old), targets)]
    left = old["count"] - (len(old["names"]) - len(names))
    return None if old["names"] and left <= 0 else old | {"names": names, "count": left}


def _is_comparable(old: Failure, task: purposes.Task, outcome: Outcome) -> bool:
    """Whether the task is of the same suite, and ran all that it was asked to."""
    runner = outcome.report.runner if outcome.report else _RUNNERS.get(task.tool, task.tool)
    stops = runner == "cargo" or any(word.partition("=")[0] in _STOP_EARLY for word in task.simple.arguments)
    if stops and not outcome.tests_passed:
        return False
    # `make test-unit` may be any part of the tests, while `make test` is taken for all.
    is_plain = " " not in task.tool or task.tool.endswith((" test", " tests", " t"))
    return task.tool == old["tool"] or (is_plain and runner == old["runner"])


def _place(name: str, old: Failure) -> str:
    return system.normal(os.path.join(old["folder"], name.partition(" > ")[0]))


def _is_under(path: str, targets: list[str]) -> bool:
    return any(one in (".", path) or path.startswith((one + "/", one + "::", one + "[")) for one in targets)


def _is_picked(name: str, old: Failure, task: purposes.Task, targets: list[str]) -> bool:
    words = [word for word in task.filters if word not in ("-k", "-t", "-run", "one package") and word[:1] != "/"]
    is_in_reach = _is_under(_place(name, old), targets)
    return is_in_reach and len(words) == 1 and words[0] in (name, *re.split(r"::|[./\[]| [>›] ", name))


def describe(failure: Failure) -> str:
    where = "" if failure["folder"] == "." else f" in {failure['folder']}"
    if not failure.get("count"):
        return f"{failure['command']}{where}"
    names = failure["names"][:6]
    listed = ": " + ", ".join(names) + ", …" * (failure["count"] > len(names)) if names else ""
    return f"{failure['command']}{where} ({count(failure['count'], 'test')} failed{listed})"
