"""Calling a function of the tests in a new Python, which has none of their threads, connections or open stores."""

from __future__ import annotations

import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Callable

from perdure.errors import BadInput


def command_for(function: Callable[[], object]) -> list[str]:
    name, module = getattr(function, "__name__", ""), sys.modules.get(getattr(function, "__module__", ""))
    if module is None or getattr(module, name, None) is not function or not getattr(module, "__file__", None):
        raise BadInput(
            "the program runs in a new process, so it must be a command, or a function at the top level of a file, "
            f"not {function!r:.80}; pass it values with `env`"
        )
    where = [[*map(os.path.abspath, sys.path)], os.path.abspath(module.__file__ or ""), module.__name__, name]
    return [sys.executable, "-m", __name__, json.dumps(where)]


def _call(path: list[str], file: str, module_name: str, name: str) -> None:
    """By its file, since pytest can load a module under a name that no import finds."""
    sys.path[:], sys.argv[1:] = path, []
    # Under its own name, a script would run its tests again.
    spec = importlib.util.spec_from_file_location("__program__" if module_name == "__main__" else module_name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if inspect.iscoroutine(returned := getattr(module, name)()):
        import asyncio

        asyncio.run(returned)


if __name__ == "__main__":
    _call(*json.loads(sys.argv[1]))
