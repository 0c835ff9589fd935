"""The options that every command takes, and how they lead to an agent."""

import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from perdure import system
from perdure.agent import Agent
from perdure.authority.context import Context, Meaning, open_context, valid_name
from perdure.cli import completion, output, parameters
from perdure.cli.parameters import Parameter, flag, option
from perdure.errors import BadInput, Forbidden, NotFound
from perdure.store import health, location
from perdure.store.base import Store
from perdure.store.location import Location
from perdure.store.tables import agents
from perdure.system import ids, settings

DEFAULT_AGENT = "default"
Handler = Callable[..., int | None]

_AGENT = option("NAME", "The agent. Default: PERDURE_AGENT, else `default`.", autocompletion=completion.agent_names)
_STORE = option("STORE", "A folder or URL. Default: PERDURE_STORE, else the nearest .perdure.")
_COMMON = [
    Parameter("agent", str | None, _AGENT, None),
    Parameter("store", str | None, _STORE, None),
    Parameter("scope", str | None, option("SCOPE", "Work within this scope."), None),
    Parameter("as_json", bool, flag("--json", "Print one JSON document."), False),
]
_TAKE_A_COMMAND = ("do", "undo", "run", "proxy")


def arrange(words: list[str]) -> tuple[list[str], list[str]]:
    """The words, with common options moved behind the command's name; and a command that follows `--`."""
    start = 0
    while start < len(words) and words[start].partition("=")[0] in [one.flags[0] for one in _COMMON]:
        start += 1 if words[start] == "--json" or "=" in words[start] else 2
    end = words.index("--", start) if "--" in words[start:] else len(words)
    arranged = words[start:end] + words[:start]
    return (
        (arranged, words[end + 1 :])
        if arranged[:1] and arranged[0] in _TAKE_A_COMMAND
        else (arranged + words[end:], [])
    )


class Invocation:
    """One use of a command."""

    def __init__(
        self, command: list[str], agent: str | None, store: str | None, scope: str | None, as_json: bool
    ) -> None:
        self.command = command
        self.json = as_json
        self.role = "agent" if os.environ.get("PERDURE_ROLE") == "agent" else "operator"
        self.closing = ExitStack()
        self.named_agent = agent
        self._store = store
        self.named_scope = scope
        self.scope = self._own("PERDURE_SCOPE", scope, "scope")
        self.agent_name = self._own("PERDURE_AGENT", agent, "agent")

    def _own(self, variable: str, given: str | None, what: str) -> str | None:
        inherited = os.environ.get(variable) or None
        if self.role == "agent" and inherited and given not in (None, inherited):
            raise Forbidden(f"this command has the authority of an agent, which cannot reach another {what}")
        return inherited if given is None else valid_name(given, f"--{what}")

    def choose_agent(self, name: str) -> None:
        self.named_agent, self.agent_name = name, self._own("PERDURE_AGENT", name, "agent")

    def default_store(self, folder: Path) -> bool:
        """Use this store unless one was named. Returns whether it is used."""
        if self._store is not None or os.environ.get("PERDURE_STORE"):
            return False
        self._store = str(folder)
        return True

    def location(self, start: Path | None = None) -> Location:
        return location.find(self._store, start=start)

    def store(self, *, read_only: bool = False, create: bool = False) -> Store:
        """Open until the command ends."""
        if not ((place := self.location()).exists() or create):
            raise NotFound(f"there is no store at {place}")
        return self.closing.enter_context(closing(place.open(read_only=read_only)))

    def context(
        self, *, workspace: str | Path | None = None, task_agent: str | None = None, start: Path | None = None
    ) -> Context:
        """The agent, created with its store if it is new."""
        name = self.named_agent or task_agent or self.agent_name or DEFAULT_AGENT
        ctx = open_context(name, self.location(start), workspace, self.role, "auto")
        self.closing.callback(ctx.store.close)
        return ctx.scoped(self.scope)

    def agent(self) -> Agent:
        return Agent(self.context())

    def existing(
        self, *, read_only: bool = False, owner_of: str | None = None, or_only: bool = False
    ) -> Context | None:
        """The agent if it exists; nothing is created.

        Where the operator named none, `owner_of` finds the one that has a record, and `or_only` the only one there is.
        """
        if not (place := self.location()).exists():
            return None
        store = self.store(read_only=read_only)
        found = agents.find(store, self.agent_name or DEFAULT_AGENT)
        others = [agent for agent in agents.every(store) if agent != found] if self.role == "operator" else []
        if self.agent_name is None and others:
            holders = [*{agent for agent, _ in owners(store, owner_of)}] if owner_of else []
            choices = others if or_only and not found and not owner_of else holders
            found = choices[0] if len(choices) == 1 else found
        if found is None and others:
            output.note(
                f"This store's agents: {', '.join(agent.name for agent in others[:10])}. Choose one with --agent."
            )
        return found and Context(store, found, place.workspace(store), self.role, self.scope, Meaning("auto"))

    def known(self, *, or_only: bool = False) -> Context:
        """The agent, for a command that a mistyped name must neither create nor pass."""
        if (ctx := self.existing(or_only=or_only)) is None:
            raise NotFound(f"the store {self.location()} has no agent named {self.agent_name or DEFAULT_AGENT}")
        return ctx

    def spell(self, ctx: Context, *words: str) -> str:
        """A command that reaches this same agent from the current folder, for a person to copy."""
        more = (
            [] if ctx.agent.name == (os.environ.get("PERDURE_AGENT") or DEFAULT_AGENT) else ["--agent", ctx.agent.name]
        )
        if (address := ctx.store.address) != location.find().address:
            more += [
                "--store",
                address if isinstance(address, str) else min(system.relative(address), str(address), key=len),
            ]
        return shlex.join(["perdure", *words, *more, *(["--scope", ctx.scope] if ctx.scope else [])])

    def about(self, ctx: Context, verb: str, record_id: str, *words: str) -> str:
        return self.spell(ctx, verb, ids.short(record_id), *words)

    def can_ask(self) -> bool:
        return not self.json and bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())

    def agrees(self, question: str) -> bool:
        output.write(sys.stdout, f"{question} [y/N] ")
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def show(self, document: object, render: Callable[[], object]) -> None:
        if self.json:
            output.document(document)
        else:
            render()

    def say(self, document: object, text: str) -> None:
        self.show(document, lambda: output.line(text))

    def show_each(self, items: Iterable[Any], render: Callable[[Any], object], empty: str) -> None:
        listed = list(items)
        if self.json:
            output.document(listed)
        elif not listed:
            output.line(empty)
        for item in [] if self.json else listed:
            render(item)


def owners(store: Store, prefix: str) -> set[tuple[agents.AgentRow, str | None]]:
    """The agents and scopes that have a record whose id starts so."""
    spaces = {row.space for table in health.TABLES for row in table.matching(store, prefix, None)}
    return {owner for space in spaces if (owner := agents.owner_of(store, space))}


def on_signals(handler: Callable[[int, Any], object]) -> None:
    """For Ctrl-C and SIGTERM, unless the command was started with one ignored."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handler)


_SCHEDULE = "have this system's scheduler start `perdure run TASK`, and use `perdure ui` for the console"
_NEED_LINUX = dict.fromkeys(("serve", "ps", "start", "stop", "logs"), _SCHEDULE) | {
    "fleet": "use `perdure run TASK` on this machine",
    "lab": "read its published results",
}


def _require_system(command: str, instead: str) -> None:
    if why := system.why_not_here(f"`perdure {command}`", macos=command == "lab"):
        raise BadInput(f"{why}; or {instead}")


class Command(NamedTuple):
    words: tuple[str, ...]  # its group, if it has one, and its name
    handler: Handler
    for_operator: bool

    @property
    def parameters(self) -> list[Parameter]:
        return [*parameters.of(self.handler), *_COMMON]

    def run(self, given: dict[str, Any], trailing: list[str]) -> int:
        common = {one.name: given.pop(one.name) for one in _COMMON}
        common |= dict.fromkeys(settings.given_by_a_task() if self.words == ("mcp",) else ())
        call = Invocation(trailing, **common)
        if self.for_operator and call.role != "operator":
            name = " ".join(self.words)
            raise Forbidden(f"`{name}` is for the operator, and this command has an agent's authority (PERDURE_ROLE)")
        if instead := _NEED_LINUX.get(self.words[0]):
            _require_system(self.words[0], instead)
        with call.closing:
            return self.handler(call, **given) or 0


class Commands:
    """A group of commands. Each is a function whose first parameter is its Invocation; it may return an exit code."""

    def __init__(self, name: str | None = None, about: str | None = None, *, for_operator: bool = False) -> None:
        self.name, self.about, self._for_operator = name, about, for_operator
        self.members: list[Command] = []

    def __call__(self, handler: Handler, *, for_operator: bool = False) -> Handler:
        own = handler.__name__.rstrip("_").replace("_", "-")
        words = (self.name, own) if self.name else (own,)
        self.members.append(Command(words, handler, for_operator or self._for_operator))
        return handler

    def for_operator(self, handler: Handler) -> Handler:
        return self(handler, for_operator=True)
