"""What a caller asks for, validated before anything runs or is stored."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

from perdure.actions.tools import Tool
from perdure.authority.context import Context
from perdure.checks import matchers, parser, permissions
from perdure.checks.base import Check
from perdure.checks.pins import Pins
from perdure.errors import BadInput, KeyConflict
from perdure.memory import doubt
from perdure.store.tables import actions
from perdure.store.tables.actions import ActionRow, Derived, Terms
from perdure.structs import Struct
from perdure.system import clock, ids, limits, secrets, values
from perdure.system.text import one_line, required, storable

Expect = parser.CheckLike | Sequence[parser.CheckLike] | None
Recover = Callable[[Any], Any]  # from what a check saw to what the tool would have returned
_UNDO_KEY = r"undo:a[0-9a-f]{20}:\d+"


class Flags(TypedDict, total=False):
    """The switches of `act`. docs/actions.md says what each does."""

    repeatable: bool
    at_most_once: bool
    ensure: bool
    must_change: bool
    approve: bool
    rebind: bool


class Options(Flags, total=False):
    """The options that every way of making an action shares: `act`, `intend` and wrapped tools."""

    because: doubt.Premises
    wait: clock.Duration
    in_flight: clock.Duration


class Request(Struct):
    intent: str
    tool: Tool | None  # None to watch, or when someone else makes the attempt
    checks: list[Check]
    key: str | None = None
    because: Sequence[str] = ()
    repeatable: bool = False
    at_most_once: bool = False
    ensure: bool = False
    must_change: bool = False
    approve: bool = False
    rebind: bool = False
    wait: float = 60
    in_flight: float = limits.IN_FLIGHT_SECONDS
    deadline: float | None = None  # seconds that someone else has for the attempt
    quiet: bool = False  # finding nothing new earns no event
    pins: Pins | None = None  # hashes to use in place of new ones
    undoes: tuple[str, int] | None = None  # an action's id, and which of its attempts
    why_approval: str | None = None
    refused: str | None = None  # why a policy forbids it; it is put on record, and never attempted
    refused_as: str = "policy"  # the reason that it is then blocked with
    baseline: list[dict[str, Any]] | None = None  # evidence of these checks that was read just now
    stop: Callable[[], bool] = bool  # true once the caller has given up
    recover: Recover | None = None
    derived: Derived | None = None  # set if its checks are derived, even if there are none
    web_form: bool = False

    def __post_init__(self) -> None:
        required(self.intent, "the intent", limits.INTENT_CHARS)
        if self.key is not None:
            required(self.key, "the key", limits.NAME_CHARS)
            if self.undoes is None and self.key.startswith("undo:") and re.fullmatch(_UNDO_KEY, self.key):
                raise BadInput(f"the key `{self.key}` is kept for the undo of that action; use another")
        if self.recover is not None and not callable(self.recover):
            raise BadInput(f"`recover` must be a function of what the check saw, not {type(self.recover).__name__}")
        if self.repeatable and self.at_most_once:
            raise BadInput("an action cannot be both `repeatable` and `at_most_once`; drop one")
        if self.ensure and self.must_change:
            raise BadInput("`ensure` accepts a world that is already right, and `must_change` refuses it; drop one")
        if not self.checks and (self.ensure or self.must_change or self.only_watches):
            needing = (
                "`ensure`" if self.ensure else "`must_change`" if self.must_change else "an action that runs nothing"
            )
            raise BadInput(f"{needing} needs at least one check in `expect`")
        if self.only_watches and any("changes_by" in check.spec or check.needs_result for check in self.checks):
            raise BadInput("`changes_by` and `{result.…}` need an attempt, and this action runs nothing")
        named = [check.fact for check in self.checks if check.fact]
        if len(named) != len(set(named)):
            raise BadInput(f"two checks name the fact `{max(named, key=named.count)}`; a key holds one value")

    @property
    def only_watches(self) -> bool:
        return self.tool is None and self.deadline is None

    def binding(self, ctx: Context) -> str:
        """What an approval is for: exactly this intent, command, arguments and checks, in this workspace."""
        # Derived checks change with what is learned meanwhile, and a function's token with the process.
        specs = [] if self.derived else [_without(check.spec, "function") for check in self.checks]
        return values.digest([self.intent, self.tool and self.tool.identity(), specs, ctx.exact_workspace])

    def terms(self, ctx: Context, earlier: Terms | None) -> Terms:
        """What must be on disk for another process to finish the action."""
        command = self.tool and self.tool.describe(for_approval=self.approve)
        because = [*earlier.because, *self.because] if earlier else self.because
        return Terms(
            workspace=ctx.exact_workspace,
            author=earlier.author if earlier else ctx.role,
            command=secrets.mask(storable(command))[: limits.VALUE_CHARS] if command else None,
            processes=self.tool is not None and self.tool.is_command,
            because=tuple(dict.fromkeys(because)),
            at_most_once=bool(self.at_most_once or (earlier and earlier.at_most_once)),
            must_change=bool(self.must_change),
            rebind=bool(self.rebind),
            quiet=self.quiet,
            undoes=self.undoes,
            repeatable=bool(self.repeatable) or None,
            in_flight=self.in_flight,
            cleared=bool(earlier and earlier.cleared),
            since=earlier.since if earlier else None,
            wants_result=self.recover is not None,
            derived=self.derived,
            web_form=self.web_form,
            traceless=bool(earlier and earlier.traceless),
            stands_for=ctx.stored_workspace if ctx.origin.worktree else None,
            origin=ctx.origin.now(),
        )

    def lend_functions(self, row: ActionRow) -> None:
        """A check that holds a closure can be read only with this process's own."""
        if not row.terms.lost and any("function" in spec for spec in row.checks):
            row.checks = [check.spec for check in self.checks]

    def require_same(self, ctx: Context, row: ActionRow) -> None:
        """Refuse other checks under the same key. A check's time limits and variables may differ."""
        if self.derived and row.terms.derived:
            return
        if not row.terms.lost and not matchers.same(
            _essence([check.spec for check in self.checks]), _essence(row.checks)
        ):
            stored = "; ".join(repr(Check.stored(spec)) for spec in row.checks) or "none"
            raise KeyConflict(
                f"the key `{one_line(row.key or row.id)}` already names the action {ids.short(row.id)}, which has "
                f"other checks ({one_line(stored, 300)}). Use those checks, or a new key"
            )
        home = ctx.exact_workspace if row.terms.lost else row.terms.workspace
        if home != ctx.exact_workspace and any(
            one.probe(home) != one.probe(ctx.exact_workspace) for one in self.checks
        ):
            raise KeyConflict(
                f"the key `{one_line(row.key or row.id)}` already names the action {ids.short(row.id)}, whose "
                f"checks read the workspace {ctx.exact_path(home)}. Call it from there, or use a new key"
            )


def _without(spec: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in spec.items() if name not in names}


def _essence(specs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [_without(spec, "within", "timeout", "variables", "confined", "function") for spec in specs]


def build(
    ctx: Context,
    intent: str,
    tool: Tool | None,
    expect: Expect,
    *,
    key: str | None = None,
    deadline: clock.Duration | None = None,
    stop: Callable[[], bool] = bool,
    recover: Recover | None = None,
    derived: Derived | None = None,
    **options: Unpack[Options],
) -> Request:
    """A caller's request. What only perdure's own callers set, such as `pins`, they set on the result."""
    checks = parser.parse_all(expect, "expect")
    waits = bool(options.get("approve")) and not options.get("ensure")  # `ensure` reads its checks before it asks
    if derived is None:  # otherwise they are perdure's own, and call only the reads of the toolset that is in use
        permissions.admit(ctx, checks, for_action=True, approved=waits)
    if options.get("rebind"):
        ctx.require_operator("rebind")
    because, wait = options.pop("because", ()), options.pop("wait", 60)
    in_flight = options.pop("in_flight", limits.IN_FLIGHT_SECONDS)
    flags: Flags = options
    return Request(
        intent=intent,
        tool=tool,
        checks=checks,
        key=key,
        because=doubt.premises(ctx, because),
        wait=clock.seconds(wait, "wait"),
        deadline=None if deadline is None else clock.seconds(deadline, "deadline"),
        in_flight=clock.seconds(in_flight, "in_flight"),
        stop=stop,
        recover=recover,
        derived=derived,
        **flags,
    )


def undo_key(row: ActionRow) -> str:
    return f"undo:{row.id}:{row.attempts}"


def id_for_key(ctx: Context, key: str) -> str:
    """A key's action id. Being derived, it can be locked before the action exists, and it outlasts the key's text."""
    return ids.derived("a", ctx.space, key)


def undo_of(ctx: Context, row: ActionRow) -> ActionRow | None:
    """The undo of its last attempt, if one was begun."""
    return actions.TABLE.get(ctx.store, id_for_key(ctx, undo_key(row)))
