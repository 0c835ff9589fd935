"""What every kind of check shares: its options, their validation, and its identity."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypedDict

from perdure import system
from perdure.authority.policy import Need
from perdure.checks import digests, matchers, paths, references
from perdure.checks.reading import Place, Reading, Unreadable
from perdure.errors import BadInput
from perdure.system import clock, limits, plugins, secrets, values
from perdure.system.text import required, suggest

if TYPE_CHECKING:
    from perdure.checks.habits import Shows

Validator = Callable[[Any, str], Any]
PathLike = str | os.PathLike[str]
KINDS: dict[str, type[Check]] = {}  # those that are built in
_DEFINED: dict[str, type[Check]] = {}  # every other one that this process has defined
# In the spec of a kind that is not built in: {"kind", "remote"}. With it, a process that lacks the plugin knows which
# probe is meant, and does not take an option such as `port` for the kind.
PLUGIN = "_plugin"


class Options(TypedDict, total=False):
    at: str
    where: Mapping[str, Any]
    count: int
    equals: Any
    contains: Any
    matches: str
    sha256: str
    at_least: float | str
    at_most: float | str
    exists: bool
    changes_by: float | str
    within: clock.Duration
    timeout: clock.Duration
    fact: str
    recheck: bool


def text(value: Any, name: str) -> str:
    return required(os.fspath(value) if isinstance(value, os.PathLike) else value, f"`{name}`", limits.VALUE_CHARS)


def _number(value: Any, name: str) -> Any:
    value = values.plain(value, f"`{name}`")
    if matchers.number(value) is None:
        raise BadInput(f"`{name}` must be a number, not {value!r:.80}")
    return value


def _pattern(value: Any, name: str) -> str:
    pattern = text(value, name)
    matchers.compile_pattern(pattern)
    return pattern


def _sha256(value: Any, name: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[0-9a-f]{64}", value.strip().lower()):
        raise BadInput(f"`{name}` must be 64 hexadecimal digits")
    return value.strip().lower()


def _path_inside(value: Any, name: str) -> str:
    path = required(str(value) if type(value) is int else value, f"`{name}`", limits.NAME_CHARS)
    paths.validate(path)
    return path


def _entries(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(entries := data(value, name), dict) or not entries:
        raise BadInput(f"`{name}` must be a table of the entries that a row has, like {{ ref = 7 }} or where.ref=7")
    return entries


def _variables(value: Any, _name: str) -> list[str]:
    return [references.Env(one)["env"] for one in (value if isinstance(value, list) else [value])]


def data(value: Any, name: str) -> Any:
    return values.bounded(value, f"`{name}`")


WITHHELD = "withheld"
_COMMON: dict[str, Validator] = {
    "at": _path_inside,
    "where": _entries,
    "count": lambda value, name: values.whole(value, name, 0, 10**12),
    "equals": data,
    "contains": data,
    "matches": _pattern,
    "sha256": _sha256,
    "at_least": _number,
    "at_most": _number,
    "exists": values.flag,
    "changes_by": _number,
    "within": clock.seconds,
    "timeout": clock.time_limit,
    "fact": lambda value, name: required(value, f"`{name}`", limits.NAME_CHARS),
    "recheck": values.flag,
    "confined": data,  # set by perdure, on a check that a model wrote
    "hides": _variables,  # set by perdure, on a packet's check: their values are masked in what it reads
}
# A stored check may also carry `reads_as`, which replaces its matchers with "the same as this earlier reading".
_NOT_OF_THE_PROBE = {*_COMMON, "reads_as", PLUGIN} - {"at", "where"}
_SET_BY_PERDURE = ("confined", "function", "hides", "shows", PLUGIN)
# perdure acts on these in a check of any kind.
_RESERVED = {*_COMMON, "reads_as", "pins", "allow_new", "variables", "command"}


class Check:
    """A check is data: `spec` is its JSON form. A kind is a subclass that sets `kind` and has a `read` method."""

    kind: ClassVar[str]
    own_options: ClassVar[Mapping[str, Validator]] = {}
    judging_options: ClassVar[tuple[str, ...]] = ()  # own options that say what to expect, not what to read
    env_options: ClassVar[tuple[str, ...]] = ()  # where an Env may stand
    result_options: ClassVar[tuple[str, ...]] = ()  # where {result.…} may stand
    operator_options: ClassVar[tuple[str, ...]] = ()  # they lend it the operator's identity or way into a network
    runs_code: ClassVar[bool] = False  # so it is not run again unasked
    starts_processes: ClassVar[bool] = False  # so a sandbox goes round it
    reads_only_files: ClassVar[bool] = False  # those in `paths`, so a restore of them takes back all that it saw
    default_timeout: ClassVar[float] = limits.READ_SECONDS

    spec: dict[str, Any]

    def __init_subclass__(cls) -> None:
        if isinstance(kind := vars(cls).get("kind"), str):
            (KINDS if cls.__module__.startswith("perdure.checks.") else _DEFINED)[kind] = cls

    def __init__(self, target: Any, /, **options: Any) -> None:
        if not isinstance(self, KINDS.get(self.kind) or plugin_kind(self.kind) or Check):
            raise BadInput(f"another class is the kind `{self.kind}`; give {type(self).__name__} a `kind` of its own")
        self.spec = {self.kind: self.valid_target(target)}
        for name, value in options.items():
            validator = self.validator(name)
            if name in ("equals", "contains", "where") and type(value) is not int:
                plain = values.plain(value, f"`{name}`", strict=True)
                value = digests.storable(plain, name=str(options.get("at", "")), whole=name == "equals")
            if value is not None or name == "equals":
                self.spec[name] = validator(value, name)
        for name, value in self.spec.items():
            if name not in self.result_options and "{result." in str(value):
                raise BadInput(
                    f"`{{result.…}}` cannot be used in `{name}`: it locates what to read, in the target of an http "
                    "or file check or in `params` or `args`, and never says what to expect"
                )
            if isinstance(value, references.Env) and name not in self.env_options:
                raise BadInput(f"`{name}` cannot be an Env")
        if self.spec.get("exists") is False and self.matchers != ["exists"]:
            raise BadInput("`exists = false` cannot hold together with another matcher; drop one")
        if self.spec.get("contains") == "":
            raise BadInput("`contains` is empty, which any text would pass")
        if self.kind in KINDS:
            self.validate()
        else:
            with plugins.running(self.kind):
                self.validate()
                self.spec = data(self.spec, self.kind) | {PLUGIN: {"kind": self.kind, "remote": bool(self.is_remote)}}
        mend = 'name an environment variable in its place: { env = "NAME" }, or checks.Env("NAME")'
        secrets.refuse(self.spec, f"this {self.kind} check", mend=mend)
        if isinstance(self.target, list):  # an argument's label is the argument before it
            secrets.refuse(self.describe_target(), f"this {self.kind} check", mend=mend)

    @classmethod
    def validator(cls, name: str) -> Validator:
        if name in cls.own_options and cls.kind not in KINDS:
            return cls._plugins_option
        if validator := cls.own_options.get(name) or _COMMON.get(name):
            return validator
        if name in KINDS:
            raise BadInput(f"a check has one kind, and this has both `{cls.kind}` and `{name}`; write two checks")
        known = [option for option in (*_COMMON, *cls.own_options) if option not in _SET_BY_PERDURE]
        raise BadInput(f"a {cls.kind} check has no option `{name:.80}`; {suggest(name, known)}")

    @classmethod
    def _plugins_option(cls, value: Any, name: str) -> Any:
        if references.is_env(value):
            if name not in cls.env_options:
                raise BadInput(f"`{name}` cannot be an Env")
            return dict(value)
        with plugins.running(cls.kind):
            try:
                return cls.own_options[name](value, name)
            except ValueError as error:
                raise BadInput(str(error) if isinstance(error, BadInput) else f"in `{name}`, {error}") from None

    @classmethod
    def stored(cls, spec: dict[str, Any]) -> Check:
        """A check from the store, which was validated when it went in."""
        kind = None if PLUGIN in spec else next(filter(None, map(KINDS.get, spec)), None)
        if kind is None:
            with suppress(BadInput):
                kind = plugin_kind(_kind_named_in(spec))
        check = object.__new__(kind or _OfAnotherKind)
        check.spec = spec
        return check

    def valid_target(self, target: Any) -> Any:
        if references.is_env(target) and self.kind in self.env_options:
            return dict(target)
        # A backslash would be part of a name to whoever opens this store on another system, and finds no such file.
        return system.slashed(text(target, self.kind)) if self.reads_only_files else text(target, self.kind)

    def validate(self) -> None:
        """Raise BadInput for a target that is wrong, or for options that are wrong together."""

    def why_unavailable(self) -> str | None:
        """Why this process could never run it."""
        return None

    @classmethod
    def load_libraries(cls) -> None:
        """What a process's first `read` would wait for. It is then not taken for the slowness of a probe."""

    def prepare(self, place: Place) -> None:
        """The same, for what this one check would wait for: a server that has yet to start."""

    def read(self, place: Place) -> Reading:
        """Read the world once, within `timeout`. Raises Unreadable, TimeoutError or OSError if it cannot."""
        raise NotImplementedError

    def locate(self, result: Any, place: Place) -> Self:
        """This check with `{result.…}` filled in."""
        return self

    def needs(self) -> list[Need]:
        """What a policy must allow for a model to use this check."""
        return [Need("read", path) for path in self.paths]

    def own_expectations(self) -> list[str]:
        return []

    def describe_target(self) -> str:
        target = self.spec[self.kind]
        return "$" + target["env"] if type(target) is not str and references.is_env(target) else str(target)

    def with_options(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        changed.spec = self.spec | changes
        return changed

    def probe_only(self) -> Self:
        """A check that reads the same thing, and says nothing of what was once expected there."""
        bare = self.with_options()
        bare.spec = {name: value for name, value in self.spec.items() if name not in (*matchers.NAMES, "reads_as")}
        if "count" in self.spec and not bare.reads_a_document:
            bare.spec["at"] = "$"  # so that it still reads a list, and not its text
        return (
            bare.with_options(exists=True) if self.matchers else bare
        )  # a command reads its output only for a matcher

    def with_env(self, replacement: Callable[[dict[str, str]], str]) -> Self:
        """This check with `replacement` in the place of each Env."""
        if not self.env_options and not any(map(isinstance, self.spec.values(), repeat(dict))):
            return self
        changes = {
            name: references.replace_env(self.spec[name], replacement) for name in self.env_options if name in self.spec
        }
        for name in ("equals", "contains"):
            # Here a table may be plain data, like {"env": "staging"}, so only a name in capitals is a reference.
            if references.is_env(value := self.spec.get(name)) and value["env"].isupper():  # type: ignore[index]
                changes[name] = replacement(self.spec[name])
        return self.with_options(**changes) if changes else self

    @property
    def env_names(self) -> list[str]:
        names: list[str] = [*self.spec.get("hides", ())]

        def note(reference: dict[str, str]) -> str:
            names.append(reference["env"])
            return ""

        self.with_env(note)
        return names

    @property
    def target(self) -> Any:
        return self.spec[self.kind]

    @property
    def shows(self) -> Shows | None:
        """Of a derived check, what it looks for. It then has no matchers."""
        return None

    @property
    def is_remote(self) -> bool:
        """Whether it reads over the network, and so the same thing from any workspace."""
        return False

    @property
    def reads_this_disk(self) -> bool:
        """Whether only a process of this host can change what it reads."""
        return self.reads_only_files and not self.is_remote

    @property
    def needs_workspace(self) -> bool:
        return not self.is_remote

    @property
    def paths(self) -> list[str]:
        """The paths that it is known to read. Most targets are one."""
        return [self.target] if self.needs_workspace and isinstance(self.target, str) else []

    @property
    def matchers(self) -> list[str]:
        return [*filter(matchers.NAMES.__contains__, self.spec)]

    @property
    def reads_a_document(self) -> bool:
        return "at" in self.spec or "where" in self.spec or "count" in self.spec

    @property
    def timeout(self) -> float:
        return float(self.spec.get("timeout", self.default_timeout))

    @property
    def within(self) -> float:
        return float(self.spec.get("within", 0))

    @property
    def fact(self) -> str | None:
        return self.spec.get("fact")

    @property
    def needs_result(self) -> bool:
        for name in self.result_options:
            if "{result" in (written := str(self.spec.get(name))) and references.RESULT.search(written):
                return True
        return False

    def probe(self, workspace: str) -> str:
        """The same for two checks that read the same thing, whatever they expect of it."""
        if plugin := self.spec.get(PLUGIN):  # from the spec alone, so that it stays the same if the plugin goes
            ignored, identity = _NOT_OF_THE_PROBE, {} if plugin["remote"] else {PLUGIN: workspace}
        else:
            ignored, identity = _NOT_OF_THE_PROBE.union(self.judging_options), self.probe_identity(workspace)
        return values.digest({name: value for name, value in self.spec.items() if name not in ignored} | identity)[:32]

    def source(self) -> dict[str, Any]:
        """The same for two checks of which one `read` serves both. A plugin's may depend on any of its options."""
        if self.kind not in KINDS:
            return {name: value for name, value in self.spec.items() if name not in ("fact", "within", "recheck")}
        own = {name: value for name, value in self.spec.items() if name not in _COMMON or name == "confined"}
        wants = "sha256" if "sha256" in self.spec else "value" if self.matchers else "nothing"
        return own | {"wants": ["document", wants == "sha256"] if self.reads_a_document else wants}

    def is_served_by(self, shared: Reading) -> bool:
        """Whether a reading that another check of the same `source` made is all that this one would read."""
        return True

    def probe_identity(self, workspace: str) -> dict[str, Any]:
        """What the spec alone leaves open about which thing is read. Most targets are paths."""
        if not self.needs_workspace:
            return {}
        return {self.kind: system.normal(os.path.join(workspace, self.describe_target()))}

    def __str__(self) -> str:
        return f"{self.kind} {self.describe_target()}{self.describe_part()}"

    def describe_part(self) -> str:
        at = f" at {self.spec['at']}" if "at" in self.spec else ""
        return at + (f" where {values.as_text(self.spec['where'])}" if "where" in self.spec else "")

    def __repr__(self) -> str:
        options = "".join(
            f", {name}={value!r}" for name, value in self.spec.items() if name not in (self.kind, *_SET_BY_PERDURE)
        )
        return f"{type(self).__name__}({self.target!r}{options})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Check) and values.digest(self.spec) == values.digest(other.spec)

    def __hash__(self) -> int:
        return hash(values.digest(self.spec))


class _OfAnotherKind(Check):
    """Stored by a newer perdure, by another program, or with a plugin that is now gone or broken."""

    @property
    def kind(self) -> str:  # type: ignore[override]
        return _kind_named_in(self.spec)

    @property
    def is_remote(self) -> bool:
        return bool(self.spec.get(PLUGIN, {}).get("remote"))

    def why_unavailable(self) -> str:
        if self.kind == WITHHELD:
            return "this check held a credential, which was masked when it was imported; write it again with an Env"
        try:
            plugin_kind(self.kind)
        except BadInput as error:
            return str(error)
        return f"this process has no `{self.kind}` check; install the plugin that adds it"

    def read(self, place: Place) -> Reading:
        raise Unreadable(self.why_unavailable())


def _kind_named_in(spec: Mapping[str, Any]) -> str:
    return str(spec[PLUGIN]["kind"]) if PLUGIN in spec else next(name for name in spec if name not in _COMMON)


def withheld(spec: dict[str, Any]) -> dict[str, Any]:
    """What stands for a check that holds a credential. It is never read, since masked it would read something else."""
    shown = secrets.mask(Check.stored(secrets.mask_value(spec)).describe_target())
    return {WITHHELD: shown[: limits.EXCERPT_CHARS // 2], PLUGIN: {"kind": WITHHELD, "remote": False}}


def from_another_store(spec: Mapping[str, Any]) -> Check:
    """A plugin's check as a bundle carries it. If the plugin is not here, all is validated but its own options."""
    mark = spec[PLUGIN]
    if not (isinstance(mark, dict) and isinstance(mark.get("remote"), bool) and mark.get("kind") in [*spec]):
        raise BadInput(f"`{PLUGIN}` is set by perdure; leave it out")
    check = Check.stored({name: _COMMON.get(name, data)(value, name) for name, value in spec.items()})
    if isinstance(check, _OfAnotherKind):
        secrets.refuse(check.spec, f"this {check.kind} check")
        return check
    return type(check)(check.target, **{name: spec[name] for name in spec if name not in (check.kind, PLUGIN)})


def _valid_kind(name: str, loaded: object) -> type[Check]:
    kind = plugins.require_subclass(loaded, Check, "kind", "read")
    if kind.kind != name:
        raise BadInput(f"its entry point must be named as its `kind` is, `{kind.kind}`")
    for word in (name, *kind.own_options):
        if word in _RESERVED or not re.fullmatch("[a-z][a-z0-9_]*", word):
            why = "perdure uses that name" if word in _RESERVED else "use a-z, 0-9 and _"
            raise BadInput(f"a kind of check, or its option, cannot be named `{word}`: {why}")
    return kind


INSTALLED = plugins.Group("perdure.check_kinds", _valid_kind, KINDS)


def plugin_kind(name: str) -> type[Check] | None:
    """A kind that a package installs, or else one that this program defines. Raises BadInput if it is broken."""
    if name in KINDS:
        return None
    return INSTALLED.get(name) or (_valid_kind(name, _DEFINED[name]) if name in _DEFINED else None)


def kind_in(names: Collection[str]) -> type[Check] | None:
    """The kind that one of a table's names is. Plugins are looked for only if a built-in kind leaves a name over."""
    built_in = next((KINDS[name] for name in names if name in KINDS), None)
    spare = [name for name in names if name not in _COMMON and not (built_in and name in built_in.own_options)]
    return next(filter(None, map(plugin_kind, spare)), built_in)


def kind_names() -> list[str]:
    return list(
        dict.fromkeys(
            [
                *(name for name in KINDS if name != "tools"),
                *INSTALLED.working(),
                *sorted(_DEFINED.keys() - INSTALLED.names()),
            ]
        )
    )
