"""Optional dependencies: one line that says how to get a missing one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from perdure.errors import MissingExtra

# By the file that each leaves in a tool's environment. There, `pip` would install into some other one.
_TOOL_INSTALLERS = {"uv-receipt.toml": "uv tool install", "pipx_metadata.json": "pipx install"}


def how_to_get(extra: str) -> str:
    for mark, command in _TOOL_INSTALLERS.items():
        if os.path.exists(os.path.join(sys.prefix, mark)):
            wanted = "agents" if extra in ("code", "mcp") else f"agents,{extra}"
            return f'In perdure\'s folder, with any other extra that you use: {command} --force ".[{wanted}]"'
    return f'In perdure\'s folder: pip install ".[{extra}]"'


def require(extra: str, module: str) -> None:
    """For work that will need the extra later, when it would be too late to say so."""
    with needing(extra):
        if find_spec(module) is None:
            raise ModuleNotFoundError(name=module)


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wrap the imports that the extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(f"this needs the `{extra}` extra ({error.name} is missing). {how_to_get(extra)}") from None
