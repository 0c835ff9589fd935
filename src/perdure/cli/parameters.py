"""A command's parameters as its signature declares them, and reading a plain command line by them.

typer takes longer to load than most commands take to run. So it gets only the lines that need it: help, completion,
mistakes and rare spellings. A test holds the two readers to the same result.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args, get_origin

REQUIRED: Any = object()
_ONLY_FOR_HELP = {"metavar", "help", "hidden", "show_default", "autocompletion"}


class Spelling(NamedTuple):
    """What follows the type in `Annotated`. `settings` are as typer takes them."""

    flags: tuple[str, ...] | None  # None for an argument; empty for an option that goes by its parameter's name
    settings: tuple[tuple[str, Any], ...]


class Parameter(NamedTuple):
    name: str
    type: Any
    spelling: Spelling
    default: Any

    @property
    def flags(self) -> tuple[str, ...]:
        flags = self.spelling.flags
        return () if flags is None else flags or ("--" + self.name.replace("_", "-"),)

    @property
    def given_type(self) -> Any:
        """Without the None that only its default has."""
        return get_args(self.type)[0] if type(None) in get_args(self.type) else self.type

    @property
    def repeats(self) -> bool:
        return get_origin(self.given_type) is list

    def value_of(self, words: list[str]) -> Any:
        """Raises ValueError where typer must decide."""
        if not words:
            if self.default is REQUIRED:
                raise ValueError(self.name)
            return self.default
        if (
            self.given_type not in (str, int, float, bool, list[str])
            or {*dict(self.spelling.settings)} - _ONLY_FOR_HELP
        ):
            raise ValueError(self.name)
        return words if self.repeats else self.given_type(words[-1])


def argument(metavar: str, text: str | None = None, **more: Any) -> Spelling:
    return Spelling(None, (("metavar", metavar), ("help", text), *more.items()))


def option(metavar: str, text: str, *names: str, **more: Any) -> Spelling:
    return Spelling(names, (("metavar", metavar), ("help", text), *more.items()))


def flag(name: str, text: str, *names: str) -> Spelling:
    return Spelling((name, *names), (("help", text),))


def of(function: Any) -> list[Parameter]:
    """All but the first. `inspect` would say the same, but is slow to load."""
    code, defaults = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    default_of = dict(zip(names[code.co_argcount - len(defaults) :], defaults, strict=False))
    default_of |= function.__kwdefaults__ or {}
    declared = {name: get_args(function.__annotations__[name]) for name in names[1:]}
    return [Parameter(name, kind, how, default_of.get(name, REQUIRED)) for name, (kind, how) in declared.items()]


def read(parameters: Sequence[Parameter], words: Sequence[str]) -> dict[str, Any] | None:
    """Each parameter's value, or None unless the line is plain and right."""
    options = {name: one for one in parameters for name in one.flags}
    given: dict[str, list[str]] = {one.name: [] for one in parameters}
    loose, rest = [], iter(words)
    for word in rest:
        if not _is_an_option(word):
            loose.append(word)
            continue
        name, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
        if (one := options.get(name)) is None or (one.given_type is bool and equals):
            return None
        if one.given_type is bool:
            value = name
        elif not equals and _is_an_option(value := next(rest, "--")):
            return None
        given[one.name].append(value)
    for one in parameters:
        if not one.flags:
            taken = len(loose) if one.repeats else 1
            given[one.name], loose = loose[:taken], loose[taken:]
    try:
        return None if loose else {one.name: one.value_of(given[one.name]) for one in parameters}
    except ValueError:
        return None


def _is_an_option(word: str) -> bool:
    return word.startswith("-") and word != "-"
