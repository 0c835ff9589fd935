"""Running a program once for each visit that it pays to a crash point: killed there, run again, and then checked."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from perdure.errors import BadInput
from perdure.system import children, clock
from perdure.testing import isolation

Program = Callable[[], object] | str | Sequence[str | os.PathLike[str]]
_OUTPUT_CHARS = 2000


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A program after its last run. `kills` has each point where it was killed before that, as `NAME:VISIT`."""

    folder: Path  # where it ran, with its store in `.perdure`
    kills: tuple[str, ...]
    code: int
    output: str  # of the last run, with its standard error

    def __str__(self) -> str:
        return f"killed at {', then at '.join(self.kills)}" if self.kills else "with no kill"


def crash_test(
    program: Program,
    check: Callable[[Trial], object],
    *,
    setup: Callable[[Path], object] | None = None,
    points: str | Sequence[str] = "*",
    env: Mapping[str, str] | None = None,
    may_fail: bool = False,
    timeout: clock.Duration = 120,
    folder: str | os.PathLike[str] | None = None,
) -> list[Trial]:
    """Kill `program` at each visit to each crash point, run it again, and let `check` assert on the world.

    `program` is a command, or a function at the top level of a file. Each trial has a new folder and store, and `setup`
    gets that folder first. Unless `may_fail`, the last run must exit with 0. Raises one AssertionError for all
    the trials that failed.
    """
    __tracebackhide__ = True
    if not callable(check) or not (setup is None or callable(setup)):
        raise BadInput("`check` must be a function of a trial, and `setup` one of its folder")
    command, seconds = _command(program), clock.seconds(timeout, "timeout")
    patterns = [points] if isinstance(points, str) else [*points]
    root = Path(tempfile.mkdtemp(prefix="crashes-", dir=folder)).absolute()
    trials = _Trials(command, check, setup, env or {}, may_fail, seconds, root)

    def chosen(visits: list[str]) -> list[str]:
        return [visit for visit in visits if any(fnmatchcase(_name(visit), pattern) for pattern in patterns)]

    reached = trials.take(())
    trials.raise_failures()
    if not (visits := chosen(reached)):
        names = ", ".join(dict.fromkeys(map(_name, reached)))
        why = f"none of its crash points is one of {patterns}; it reaches {names}"
        raise AssertionError(f"nothing was tested: {why if names else 'the program reached no crash point'}")
    waiting: list[tuple[str, ...]] = [(visit,) for visit in visits]
    covered = {*map(_name, visits)}
    for kills in waiting:
        for visit in chosen(trials.take(kills)):
            if _name(visit) not in covered:  # only a run that follows a kill gets there
                covered.add(_name(visit))
                waiting.append((*kills, visit))
    trials.raise_failures()
    if folder is None:
        shutil.rmtree(root, ignore_errors=True)
    return trials.ended


def _name(visit: str) -> str:
    return visit.partition(":")[0]


def _command(program: Program) -> list[str]:
    if callable(program):
        from perdure.testing import child  # at the top, `python -m` would find it loaded already

        return child.command_for(program)
    if isinstance(program, str):
        return children.by_shell(program)
    if not isinstance(program, list | tuple) or not program:
        raise BadInput(f"the program must be a function or a command, not {program!r:.80}")
    return [*map(os.fspath, program)]


class _Failed(Exception):
    """The program did not run as a trial needs it to."""


@dataclass
class _Trials:
    command: list[str]
    check: Callable[[Trial], object]
    setup: Callable[[Path], object] | None
    env: Mapping[str, str]
    may_fail: bool
    seconds: float
    root: Path

    def __post_init__(self) -> None:
        self.ended: list[Trial] = []
        self._taken = 0
        self._failures: list[tuple[Trial, BaseException]] = []

    def take(self, kills: tuple[str, ...]) -> list[str]:
        """Returns the visits of its last run."""
        self._taken += 1
        home = self.root / "-".join([str(self._taken), *kills]).replace(":", "-")
        (folder := home / "workspace").mkdir(parents=True)
        own = self.setup(folder) if self.setup else None
        wanted = {**os.environ, **isolation.variables(folder, home / "user"), **self.env}
        wanted |= own if isinstance(own, Mapping) else {}
        env = {name: value for name, value in wanted.items() if value is not None}
        trial = Trial(folder=folder, kills=kills, code=0, output="")
        visits: list[str] = []
        # What a killed run leaves running stays until the check has looked, as it would after a real crash.
        with ExitStack() as leftovers:
            try:
                for number, kill in enumerate((*kills, ""), 1):
                    code, output, visits = self._run(folder, home / f"run-{number}", env, kill, leftovers)
                    if kill and kill not in visits:
                        raise _Failed(
                            f"it did not get to {kill} this time. Each trial must start from the same world, "
                            f"so reset in `setup` what lies outside its folder\n{output[-_OUTPUT_CHARS:]}"
                        )
                self.ended.append(trial := Trial(folder=folder, kills=kills, code=code, output=output))
                if code and not (self.may_fail and kills):
                    raise _Failed(f"its last run exited with {code}\n{output[-_OUTPUT_CHARS:]}")
                if self.check(trial) is False:
                    raise _Failed("the check returned False")
            except Exception as error:
                self._failures.append((trial, error))
            except BaseException as error:  # `pytest.fail` and an interrupt end the whole test
                error.add_note(f"in the trial {trial}, in {folder}")
                raise
        return visits

    def _run(
        self, folder: Path, record: Path, env: dict[str, str], kill: str, leftovers: ExitStack
    ) -> tuple[int, str, list[str]]:
        log, printed = record.with_suffix(".points"), record.with_suffix(".log")
        log.touch()
        with printed.open("wb") as file:
            try:
                process = subprocess.Popen(
                    self.command,
                    cwd=folder,
                    env=env | {"PERDURE_CRASH_AT": kill, "PERDURE_CRASH_LOG": str(log)},
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    **children.own_group(),
                )
            except OSError as error:
                raise _Failed(f"{self.command[0]} did not start: {error.strerror}") from None
        leftovers.callback(children.end_group, process)
        try:
            code = process.wait(self.seconds)
        except subprocess.TimeoutExpired:
            raise _Failed(f"it did not end within {self.seconds:g} seconds; its output is in {printed}") from None
        counts: Counter[str] = Counter()
        visits = []
        for name in log.read_text().split():
            counts[name] += 1
            visits.append(f"{name}:{counts[name]}")
        return code, printed.read_text(errors="replace"), visits

    def raise_failures(self) -> None:
        __tracebackhide__ = True
        if not self._failures:
            return
        first, error = self._failures[0]
        heading = f"{len(self._failures)} of {self._taken} trials failed"
        lines = [heading if first.kills else "the program fails before any kill"]
        for trial, each in self._failures:
            said = str(each) if isinstance(each, _Failed) else "".join(traceback.format_exception_only(each))
            lines.append(f"  {trial}: {said.strip().splitlines()[0]}")
        lines.append(f"The first ran in {first.folder}")
        if isinstance(error, _Failed):
            raise AssertionError("\n".join([*lines, *str(error).splitlines()[1:]]))
        raise AssertionError("\n".join(lines)) from error
