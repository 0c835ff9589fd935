"""Dataclasses that cost nothing to define."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

S = TypeVar("S")
_REQUIRED = object()


class _FromDataclasses:
    """What `dataclasses.fields`, `replace` and `asdict` look for on a class, made when one of them asks."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, _: object, owner: type[_Fields]) -> Any:
        from dataclasses import field, make_dataclass

        def described(name: str) -> Any:
            default = owner._defaults[name]
            if name in owner._fresh:
                return field(default_factory=default.copy)
            if isinstance(default, Struct):  # shared, and replaced whole; dataclasses refuse it as a plain default
                return field(default_factory=lambda: default)
            return field() if default is _REQUIRED else field(default=default)

        types = {name: kind for cls in reversed(owner.__mro__) for name, kind in cls.__dict__.get("_types", {}).items()}
        fields = [(name, types[name], described(name)) for name in owner._defaults]
        twin = make_dataclass(owner.__name__, fields, kw_only=True, frozen=issubclass(owner, Record))
        setattr(owner, self._name, value := getattr(twin, self._name))
        return value


class _Fields:
    """A keyword-only dataclass that costs nothing to define. A list, dict or set as a default is copied each time.

    `@dataclass` loads `inspect` and compiles each method, which would take a third of a short-lived process's time.
    """

    _types: ClassVar[dict[str, Any]]
    _defaults: ClassVar[dict[str, Any]] = {}
    _required: ClassVar[frozenset[str]]
    _fresh: ClassVar[tuple[str, ...]]
    _positional: ClassVar[tuple[str, ...]]
    _validates: ClassVar[bool]

    def __init_subclass__(cls, *, kw_only: bool = True) -> None:
        cls._types = dict(cls.__annotations__)
        cls._defaults = cls._defaults | {name: cls.__dict__.get(name, _REQUIRED) for name in cls._types}
        cls._required = frozenset(name for name, value in cls._defaults.items() if value is _REQUIRED)
        cls._fresh = tuple(name for name, value in cls._defaults.items() if type(value) in (list, dict, set))
        cls._positional = () if kw_only else tuple(cls._defaults)
        cls._validates = cls.__post_init__ is not _Fields.__post_init__
        for name in ("__dataclass_fields__", "__dataclass_params__") if cls._defaults else ():
            setattr(cls, name, _FromDataclasses(name))

    def __init__(self, /, *values: Any, **given: Any) -> None:
        if values:
            count = len(given) + len(values)
            given.update(zip(self._positional, values))  # noqa: B905 - the count tells
            if len(given) != count:
                raise TypeError(f"{type(self).__name__} got too many fields by position, or one of them twice")
        fields = self._defaults | given
        if len(fields) != len(self._defaults) or self._required.difference(given):
            wrong = (given.keys() - self._defaults.keys()) | (self._required - given.keys())
            raise TypeError(f"{type(self).__name__} got an unknown field, or lacks one: {', '.join(sorted(wrong))}")
        for name in self._fresh:
            if name not in given:
                fields[name] = fields[name].copy()
        object.__setattr__(self, "__dict__", fields)
        if self._validates:
            self.__post_init__()

    def __post_init__(self) -> None:
        """Refuse fields that are wrong together."""

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self._defaults)

    def __eq__(self, other: object) -> bool:
        return (
            self._values() == other._values()
            if isinstance(other, _Fields) and type(other) is type(self)
            else NotImplemented
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._defaults)})"


@dataclass_transform(kw_only_default=True)
class Struct(_Fields):
    """One whose fields can change."""


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record(_Fields):
    """A frozen one."""

    def __hash__(self) -> int:
        return hash(self._values())

    if not TYPE_CHECKING:

        def __setattr__(self, name, value=None):
            from dataclasses import FrozenInstanceError

            raise FrozenInstanceError(f"cannot change the field {name!r}")

        __delattr__ = __setattr__


def from_fields(kind: type[S], fields: dict[str, Any]) -> S:
    """For fields that are known to be all and only the class's own, as a table's columns are. It checks nothing."""
    made = object.__new__(kind)
    object.__setattr__(made, "__dict__", fields)
    return made


def field_names(kind: Any) -> list[str]:
    """Of a Struct or any other dataclass."""
    return list(getattr(kind, "_defaults", None) or kind.__dataclass_fields__)


def replace(item: S, /, **changes: Any) -> S:
    return type(item)(**{name: getattr(item, name) for name in field_names(item)} | changes)
