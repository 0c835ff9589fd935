"""What the daemon needs of the task files: their names, their store, and how each is to be served."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from perdure.errors import BadInput
from perdure.loop import task as tasks
from perdure.loop.options import Budget, Notify
from perdure.loop.schedule import Schedule
from perdure.loop.task_source import FILE_NAME
from perdure.store.location import Location
from perdure.system import clock, limits
from perdure.system.text import one_line

_MARGIN_SECONDS = 3_600.0


@dataclass(frozen=True, kw_only=True)
class TaskConfig:
    agent: str | None
    schedule: Schedule
    notify: Notify | None
    hung_after: float
    budget: Budget


def read(path: Path) -> TaskConfig:
    task = tasks.load(path)
    task.schedule.after(clock.now())  # says so if the extra is missing
    return TaskConfig(
        agent=task.agent,
        schedule=task.schedule,
        notify=task.notify,
        hung_after=hung_after(task),
        budget=task.budget,
    )


def hung_after(task: tasks.Task) -> float:
    timeouts = [limits.COMMAND_SECONDS, task.budget.timeout, task.model.get("timeout")]
    longest = max(filter(None, [*timeouts, *(step.timeout for step in task.steps)]))
    return task.hung_after or longest + _MARGIN_SECONDS


def file_of(given: str) -> Path:
    """As a run names it. A missing folder is taken for one that will come."""
    path = Path(given)
    if os.path.isdir(path) or not (path.suffix or os.path.exists(path)):
        path /= FILE_NAME
    return Path(os.path.realpath(path.parent), path.name)


def named(given: Sequence[str]) -> dict[str, Path]:
    """Each task goes by its folder or its file, with as many folders before that as tell it from the others."""
    paths = list(dict.fromkeys(map(file_of, given)))
    parts = {path: [*path.parts[1:-1], *([path.stem] if path.name != FILE_NAME else [])] for path in paths}
    depth = dict.fromkeys(paths, 1)
    while True:
        names = {path: one_line("-".join(parts[path][-depth[path] :]))[-60:] or "task" for path in paths}
        uses = Counter(names.values())
        if not (shared := [path for path in paths if uses[names[path]] > 1]):
            return {name: path for path, name in names.items()}
        if all(depth[path] >= len(parts[path]) for path in shared):
            raise BadInput(f"{shared[0]} and another task would both be named {names[shared[0]]}; rename one")
        for path in shared:
            depth[path] += 1


def store_of(paths: Sequence[Path], find: Callable[[Path | None], Location]) -> Location:
    """The one that `run` would find for the tasks. If there is none yet, here, or where a lone task elsewhere is."""
    here = find(None)
    found = {str(place): place for path in paths if (place := find(path.parent))}
    if found.keys() <= {str(here)}:
        return here
    existing = [place for place in found.values() if place.exists()]
    if len(existing) > 1:
        raise BadInput(
            f"these tasks have different stores, {existing[0]} and {existing[1]}; "
            "serve them apart, or name one for all with --store"
        )
    if existing:
        return existing[0]
    is_below = all(path.is_relative_to(here.folder.parent) for path in paths)
    return here if is_below or len(found) > 1 else next(iter(found.values()))
