"""Optional dependencies: one line that says how to get a missing one."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from perdure.errors import MissingExtra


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
        raise MissingExtra(
            f'this needs the `{extra}` extra ({error.name} is missing). In perdure\'s folder: pip install ".[{extra}]"'
        ) from None
