"""Optional dependencies: one line that says how to get a missing one."""

from collections.abc import Iterator
from contextlib import contextmanager

from perdure.errors import MissingExtra


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wrap the imports that the extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f'this needs the `{extra}` extra ({error.name} is missing). In perdure\'s folder: pip install ".[{extra}]"'
        ) from None
