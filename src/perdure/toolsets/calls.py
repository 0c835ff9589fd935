"""One call of a tool by a model, as an action: for the frameworks, for `agent.tools` and for the proxy."""

from __future__ import annotations

import asyncio
import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from perdure.actions import aio, calls, decisions, lifecycle, request, results
from perdure.actions.tool_definition import ToolRules, act_arguments
from perdure.authority.context import Context
from perdure.checks import tool_names
from perdure.checks import tools as tool_checks
from perdure.checks.reading import Reader
from perdure.errors import NotAttempted
from perdure.records import Action
from perdure.store.tables import actions
from perdure.store.tables.actions import CLOSED
from perdure.system import secrets, values
from perdure.toolsets.open_calls import Arguments, Claim, Run, plain
from perdure.toolsets.toolset import Derivation, Toolset

Pauses = tuple[type[Exception], ...]  # how a framework's tool says that it will be called again later

_ARGUMENT_CHARS = 120
_INTENT_CHARS = 1_000


def call_text(name: str, arguments: Arguments) -> str:
    """A long argument is left out whole, since the secret screen may not know half a credential."""
    text = ""
    for label, value in arguments.items():
        shown = json.dumps(secrets.MASK if tool_names.holds_a_secret(name, label) else plain(value), ensure_ascii=False)
        fits = len(shown) <= _ARGUMENT_CHARS and len(text) + len(shown) <= _INTENT_CHARS
        text += f", {label}={shown if fits else '…'}"
    return f"{name}({text[2:][: 2 * _INTENT_CHARS]})"


def remark_on(action: Action) -> str | None:
    """What a model should know beside the result of a call that it has just made."""
    if action.differs:
        seen = next((one for one in action.evidence if ": asked " in one.seen), action.evidence[0])
        return f"perdure: not all is as asked. {seen.seen} ({seen.check})."
    before, after = ([one.digest for one in some] for some in (action.baseline, action.evidence))
    if action.reason == "already_held" and (before == after or any("shows" in spec for spec in action.checks)):
        return "perdure: nothing changed in what its check reads, which held before the call too."
    return None


@dataclass(frozen=True)
class Reply:
    """A call that succeeded. `note` is what a model should read in place of `value`, and `remark` beside it."""

    action: Action
    value: Any
    is_stored: bool = False  # the tool did not give it just now
    note: str | None = None
    remark: str | None = None

    @property
    def for_model(self) -> Any:
        if self.note or not self.remark:
            return self.note or self.value
        return f"{values.as_text(values.plain(self.value, 'the result'))}\n{self.remark}"


class Derives(NamedTuple):
    """For a call whose checks are derived."""

    toolset: Toolset
    reader: Reader
    looks: bool = True


@dataclass
class Call:
    """It ends in a `Reply`, or raises `Refuted`, `Unknown`, `Blocked`, `BadInput` or one of `pauses`.

    With `derives`, a tool's own error is raised as it is, unless a read shows that there is more to say.
    """

    ctx: Context
    rules: ToolRules
    name: str
    arguments: Arguments
    run: Run
    thread: str | None
    pauses: Pauses = ()
    derives: Derives | None = None

    def __post_init__(self) -> None:
        self.action: Action | None = None
        self._claim: Claim | None = None
        self._derivation: Derivation | None = None
        self._returned: list[Any] = []
        self._raised: Exception | None = None

    def make(self, function: Callable[[], Any], stop: Callable[[], bool] = bool) -> Reply:
        self._prepare()
        try:
            with self._reading():
                self.action = calls.act(self.ctx, run=self._attempt(function), stop=stop, **self._options)
        finally:
            self._end()
        return self._reply(self.action)

    async def amake(self, function: Callable[[], Any]) -> Reply:
        """`function` is called in a thread. If it returns an awaitable, that runs on the caller's loop."""
        await asyncio.to_thread(self._prepare)
        try:
            with self._reading():
                self.action = await aio.act(self.ctx, run=self._attempt(function), **self._options)
        finally:
            self._end()
        return self._reply(self.action)

    def ask(self) -> Action | None:
        """Ask for the approval that the call needs, and never attempt it. None if it needs none, or has it."""

        def decline() -> None:
            raise NotAttempted("it was approved while it was being asked about")

        self._prepare()
        try:
            options = {name: value for name, value in self._options.items() if name != "undo"}
            asked = request.build(self.ctx, tool=calls.tool_for(self._attempt(decline)), **options)
            with self._reading():
                return lifecycle.act(self.ctx, asked) if decisions.lacks_approval(self.ctx, asked) else None
        finally:
            self._end()

    def _attempt(self, function: Callable[[], Any]) -> Callable[[], Any]:
        async def awaited(value: Awaitable[Any]) -> Any:
            with self._noting_failure():
                self._returned.append(await value)
            return self._returned[0]

        # Stored approvals are bound to this function's bytecode and the names in it: any edit to it voids them.
        def attempt(**_: Any) -> Any:
            with self._noting_failure():
                value = function()
            if inspect.isawaitable(value):
                return awaited(value)
            self._returned.append(value)
            return value

        # The name and the arguments are what the operator is shown, and what an approval is bound to.
        attempt.__name__ = self.name
        return functools.partial(attempt, **plain(dict(sorted(self.arguments.items()))))

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._raised = error
            # With no written check to say otherwise, a pause is taken at its word; as `unknown` it could never go on.
            if isinstance(error, self.pauses) and (self.derives or not self._options["expect"]):
                raise NotAttempted("the tool paused") from error
            raise

    def _prepare(self) -> None:
        given = act_arguments(self.rules, (), self.arguments, lambda: call_text(self.name, self.arguments))
        self._options: dict[str, Any] = {**given}
        if self.derives:
            made = self._derivation = self.derives.toolset.derive(self.ctx, self.name, self.arguments)
            checks = made.checks if self.derives.looks else []
            self._options |= {"expect": checks, "derived": made.derived, "key": made.key, "approve": made.approve}
        if not (self.rules.has_key or self._options["key"]):
            self._claim = self.run.claim(self.ctx, self.thread, self.name, self._without_defaults())
            self._options["key"] = self._claim.key

    def _without_defaults(self) -> Arguments:
        """A model that calls again after a crash may spell out a default that it had left out, or the reverse."""
        tool = self.derives.toolset.tools.get(self.name) if self.derives else None
        defaults = tool.defaults if tool else {}
        return {
            name: one for name, one in self.arguments.items() if name not in defaults or plain(one) != defaults[name]
        }

    def _reading(self) -> AbstractContextManager[None]:
        if not (self.derives and self._derivation):
            return nullcontext()
        return tool_checks.in_use(self.derives.toolset.name, self.derives.reader, self._derivation.held)

    @property
    def is_keyed(self) -> bool:
        return self._claim is None

    @property
    def failed_by_itself(self) -> bool:
        """Whether a derived tool has just reported an error of its own, which the reads do not gainsay."""
        if (action := self.action) is None or not (self.derives and (self._returned or self._raised is not None)):
            return False
        if action.status != "refuted":
            return action.reason == "error"
        row = actions.TABLE.get(self.ctx.store, action.id)
        return row is not None and row.ending == "failed"

    def _end(self) -> None:
        """A derived call also closes when its caller has been told for sure that it failed."""
        if self._claim:
            status, reason = (None, None) if self.action is None else (self.action.status, self.action.reason)
            is_told = bool(self.derives) and status == "refuted" and (reason == "diverged" or self.failed_by_itself)
            is_over = (status in CLOSED or is_told) and not isinstance(self._raised, self.pauses)
            self.run.ended(self._claim, succeeded=is_over)

    def _reply(self, action: Action) -> Reply:
        if isinstance(self._raised, self.pauses) or (self._raised and self.failed_by_itself):
            raise self._raised
        if self.failed_by_itself:
            return Reply(action, self._returned[0])
        if action.status not in CLOSED:
            raise results.failure(action) from self._raised
        if self._returned and not action.result_from_check:
            return Reply(action, self._returned[0], remark=remark_on(action))
        if action.reason == "error":  # of an earlier call, whose caller never heard
            raise results.failure(action)
        is_a_replay = self._claim and self._claim.key == self._claim.place and not action.result_from_check
        if is_a_replay and action.result is not None:  # the framework replayed this very call
            return Reply(action, action.result, is_stored=True, remark=remark_on(action))
        note = f"{action.message}."
        if action.replayed:
            note = f"Already done at {action.updated_at:%Y-%m-%d %H:%M} UTC, and not repeated. {note}"
        is_perdures_own = (action.error or "").startswith("interrupted")
        if action.error and (action.result is None or (action.result_from_check and not is_perdures_own)):
            note += f" The tool gave no result: {action.error}."
        if action.result is not None:
            how = "Its check saw" if action.result_from_check else "It returned"
            note += f" {how}: {json.dumps(values.plain(action.result, 'the result'), ensure_ascii=False)}"
        return Reply(action, action.result, is_stored=True, note=note)
