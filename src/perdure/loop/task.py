"""A task file, validated as far as it can be before its variables have values. Errors name the file and the line."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from perdure.actions.request import Flags
from perdure.authority.context import valid_name
from perdure.authority.policy import Policy
from perdure.checks import parser, references, tables
from perdure.checks.mcp_servers import McpServer
from perdure.errors import BadInput, TooLarge
from perdure.goals import items as goal_items
from perdure.loop import hosts, options, schedule, task_items, variables
from perdure.loop.options import Budget, Notify
from perdure.loop.schedule import Schedule
from perdure.loop.task_items import Item
from perdure.loop.task_source import Source
from perdure.system import children, clock, limits, values
from perdure.system.text import choice, required, suggest

_FLAGS = ("repeatable", "at_most_once", "ensure", "must_change", "approve")
_TASK_KEYS = (
    *("agent", "goal", "done", "priority", "invariants", "vars", "step", "item", "backlog"),
    *("model", "program", "with", "instructions", "tools", "functions", "mcp", "policy", "budget"),
    *("every", "cron", "timezone", "on_message", "notify", "hung_after"),
)
_STEP_KEYS = ("intent", "run", "expect", "undo", "on_refuted", "key", "retries", "timeout", "in_flight", *_FLAGS)
_ITEM_KEYS = ("name", "goal", "after", "done")
_ALSO_CALLED = {
    "items": "item",
    "needs": "after",
    "depends_on": "after",
    "command": "run",
    "cmd": "run",
    "name": "intent",
    "checks": "expect",
    "check": "expect",
    "variables": "vars",
    "schedule": "cron",
    "interval": "every",
    "tz": "timezone",
    "webhook": "notify",
}
_ON_REFUTED = ("stop", "undo", "ask", "continue")
_SCRIPTS = (".py", ".js", ".mjs", ".ts", ".sh")
_PRIORITY = 3  # above that of other goals, unless they say otherwise

CheckTable = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Step:
    number: int
    intent: str
    run: str | list[str] | None
    expect: list[CheckTable]
    undo: str | list[str] | None
    on_refuted: str
    key: str | None
    retries: int
    timeout: float | None
    in_flight: float
    flags: Flags


@dataclass(frozen=True, kw_only=True)
class Task:
    source: Source
    agent: str | None
    goal: str
    done: list[CheckTable]
    variables: dict[str, Any]
    credentials: dict[str, Any]
    overrides: dict[str, str]
    steps: list[Step]
    items: list[Item]
    backlog: str | None
    priority: int
    invariants: list[CheckTable]
    instructions: str | None
    model: dict[str, Any]
    program: str | list[str] | None
    host: str | None
    tools: list[str] | None
    functions: list[str]
    servers: list[McpServer]
    policy: Policy
    budget: Budget
    schedule: Schedule
    notify: Notify | None
    hung_after: float | None

    @property
    def workspace(self) -> Path:
        return self.source.path.parent

    def defining_files(self) -> Iterator[str]:
        """The task, and the workspace's scripts that it has perdure run with no sandbox."""
        yield from (self.source.path.name, *self.functions, *filter(None, [self.backlog]))
        commands = [one["command"] for one in self.variables.values() if isinstance(one, dict)]
        commands += [self.notify and self.notify.command]
        for command in filter(None, (*commands, *(server.command for server in self.servers))):
            words = re.findall(r"[^\s\"';&|()<>]+", command) if isinstance(command, str) else command
            scripts = (word for word in words if word.endswith(_SCRIPTS) or word.startswith("./"))
            yield from (word for word in scripts if os.path.isfile(self.workspace / word))


def load(path: str | os.PathLike[str], overrides: Mapping[str, str] | None = None, *, for_chat: bool = False) -> Task:
    source = Source(path)
    table = source.parse()
    with source.place(""):
        _require_known_keys(table, _TASK_KEYS, "a task")
        agent = valid_name(table["agent"], "`agent`") if "agent" in table else None
        steps, defined = table.get("step", []), table.get("vars", {})
        if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
            raise BadInput("`step` must be a list of steps; write [[step]], with two brackets, before each")
        if len(steps) > limits.TASK_STEPS:
            raise TooLarge(f"the task has {len(steps):,} steps; the limit is {limits.TASK_STEPS:,}")
        if not isinstance(defined, dict):
            raise BadInput("`vars` must be a table; write [vars] before the variables")
        listed = table.get("item", [])
        if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
            raise BadInput("`item` must be a list of items; write [[item]], with two brackets, before each")
        backlog = required(table["backlog"], "`backlog`", 4096) if "backlog" in table else None
        if steps and (listed or backlog):
            raise BadInput(
                "a task has either steps, which it runs itself, or an `item` for a program or a model to work on"
            )
        if not (steps or listed or backlog or table.get("done") or for_chat):
            raise BadInput("the task has nothing to do or to check; give it a [[step]], an [[item]], or `done` checks")
        if "with" in table and "program" in table:
            raise BadInput("a task has either `with` or `program`, not both")
        if "every" in table and "cron" in table:
            raise BadInput("a task has either `every` or `cron`, not both")
        if "timezone" in table and "cron" not in table:
            raise BadInput("`timezone` says how `cron` is read, and this task has no `cron`")
    for name, definition in defined.items():
        with source.place("[vars]", "vars"):
            if name in ("done", "goal", "invariants", "every", "cron", "backlog") and name not in table:
                raise BadInput(f"`{name}` is below [vars], which makes it a variable; move it above")
            variables.validate(name, definition)
    defined = defined | _overrides(overrides or {}, [*defined, *variables.names_in(table)], source)
    credentials = {name: value for name, value in defined.items() if references.is_env(value)}
    reader = _Reader(source, defined.keys() - credentials, credentials)
    with source.place("", "item"):
        task_items.require_few(len(listed))
    items = [reader.item(number, item) for number, item in enumerate(listed, 1)]
    items += task_items.of_checklist(source, backlog, [item.name for item in items]) if backlog else []
    task_items.require_an_order(items)
    with source.place("", "goal"):
        # A backlog's run ends as done with an item that is only claimed, so its goal must not say that each is done.
        usual = f"Work through {backlog or source.path.name}" if items else f"Every step of {source.path.name} is done"
        goal = reader.text(table.get("goal", usual), "`goal`", limits.TEXT_CHARS)

    def setting(key: str, default: Any, read: Callable[[Any], Any]) -> Any:
        with source.place("", key):
            return read(table[key]) if key in table else default

    return Task(
        source=source,
        agent=agent,
        goal=goal,
        done=reader.checks(table, "done"),
        variables={name: value for name, value in defined.items() if name not in credentials},
        credentials=credentials,
        overrides=dict(overrides or {}),
        steps=[reader.step(number, step) for number, step in enumerate(steps, 1)],
        items=items,
        backlog=backlog,
        priority=setting("priority", _PRIORITY, lambda value: values.whole(value, "priority", 1, 100)),
        invariants=reader.checks(table, "invariants"),
        instructions=setting("instructions", None, lambda text: reader.text(text, "`instructions`", limits.TEXT_CHARS)),
        model=setting("model", {}, options.model_settings),
        program=setting("program", None, lambda _: reader.command(table, "program")),
        host=setting("with", None, hosts.valid_name),
        tools=setting("tools", None, lambda value: tables.names(value, "tools")),
        functions=setting("functions", [], lambda value: tables.names(value, "functions")),
        servers=setting("mcp", [], _servers),
        policy=setting("policy", Policy(), Policy.parse),
        budget=setting("budget", Budget(), Budget.parse),
        schedule=Schedule(
            every=setting("every", None, schedule.every),
            cron=setting("cron", None, schedule.cron),
            timezone=setting("timezone", "UTC", schedule.timezone),
            on_message=setting("on_message", True, lambda value: values.flag(value, "on_message")),
        ),
        notify=setting("notify", None, Notify.parse),
        hung_after=setting("hung_after", None, lambda value: clock.time_limit(value, "hung_after")),
    )


def _servers(given: Any) -> list[McpServer]:
    if not isinstance(given, dict):
        raise BadInput("`mcp` must hold a table for each server; write [mcp.NAME] before its settings")
    if odd := next((name for name in given if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{0,23}", name)), None):
        raise BadInput(f"`{odd:.80}` cannot name an MCP server: use up to 24 letters, digits and -")
    return [McpServer.parse(name, table) for name, table in given.items()]


def _overrides(given: Mapping[str, str], known: list[str], source: Source) -> dict[str, str]:
    for name, value in given.items():
        if name not in known:
            mend = suggest(name, dict.fromkeys(known)) if known else "declare it under [vars]"
            raise BadInput(f"{source.shown}: --var {name:.80} names no variable of this task; {mend}")
        variables.validate(name, value)
    return dict(given)


def _require_known_keys(table: Mapping[str, Any], known: Collection[str], owner: str) -> None:
    for key in table:
        if key in known:
            continue
        if _ALSO_CALLED.get(key) in known:
            mend = f"did you mean `{_ALSO_CALLED[key]}`?"
        elif key in _TASK_KEYS:
            first = "item" if known is _ITEM_KEYS else "step"
            mend = f"move it to the top of the file, above [vars] and the first [[{first}]]"
        elif key in _STEP_KEYS and known is not _ITEM_KEYS:
            mend = "put [[step]] above it"
        else:
            mend = suggest(key, known)
        raise BadInput(f"{owner} has no setting `{key:.80}`; {mend}")


def check_place(key: str, position: int, step: int | None) -> str:
    return f"{f'step {step}, ' if step else ''}{key} check {position}"


@dataclass
class _Reader:
    source: Source
    names: Collection[str]
    credentials: Collection[str]

    def text(self, value: Any, name: str, limit: int) -> str:
        variables.require_known(value, self.names, self.credentials)
        return required(value, name, limit)

    def command(self, step: Mapping[str, Any], key: str) -> str | list[str] | None:
        if key not in step:
            return None
        variables.require_no_use(step[key], [*self.names, *self.credentials])
        return children.command_line(step[key], f"`{key}`")

    def checks(self, owner: Mapping[str, Any], key: str, step: int | None = None) -> list[CheckTable]:
        given = owner.get(key, [])
        listed = given if isinstance(given, list) else [given]
        tables = []
        for position, item in enumerate(listed, 1):
            with self.source.place(check_place(key, position, step), key, step=step):
                if position > limits.LIST_ITEMS:
                    raise TooLarge(f"the limit is {limits.LIST_ITEMS} checks")
                tables.append(self._check(parser.as_table(item)))
        return tables

    def _check(self, table: CheckTable) -> CheckTable:
        kind = parser.kind_of(table)
        variables.require_no_use(table.get("command"), [*self.names, *self.credentials])
        filled = {name: value for name, value in table.items() if name != "command"}
        variables.require_known(filled, self.names, self.credentials)
        if not variables.names_in(filled):
            parser.parse(table)
        for name, value in table.items():
            validator = kind.validator(name) if name != kind.kind else None
            if validator and not variables.names_in(value):
                validator(value, name)
        return table

    def item(self, number: int, table: Mapping[str, Any]) -> Item:
        place = partial(self.source.place, f"item {number}", step=number, of="item")
        with place():
            _require_known_keys(table, _ITEM_KEYS, "an item")
            if "name" not in table:
                raise BadInput('an item needs a `name`, like name = "parse"')
        with place("name"):
            name = goal_items.valid_name(table["name"])
        with place("goal"):
            goal = self.text(table.get("goal", name), "`goal`", limits.TEXT_CHARS)
        with place("after"):
            after = tables.names(table.get("after", []), "after")
        with place("done"):
            if (
                len(listed := given if isinstance(given := table.get("done", []), list) else [given])
                > limits.LIST_ITEMS
            ):
                raise TooLarge(f"the limit is {limits.LIST_ITEMS} checks")
            done = [self._check(parser.as_table(one)) for one in listed]
        return Item(name=name, goal=goal, after=after, done=done, place=place)

    def step(self, number: int, table: Mapping[str, Any]) -> Step:
        with self.source.place(f"step {number}", step=number):
            _require_known_keys(table, _STEP_KEYS, "a step")
            if "intent" not in table:
                raise BadInput('a step needs an `intent` that says what it is for, like intent = "Publish the site"')
            step = Step(
                number=number,
                intent=self.text(table["intent"], "`intent`", limits.INTENT_CHARS),
                run=self.command(table, "run"),
                expect=self.checks(table, "expect", number),
                undo=self.command(table, "undo"),
                on_refuted=choice(table.get("on_refuted", "stop"), "on_refuted", _ON_REFUTED),
                key=self.text(table["key"], "`key`", limits.NAME_CHARS) if "key" in table else None,
                retries=values.whole(table.get("retries", 0), "retries", 0, 100),
                timeout=clock.seconds(table["timeout"], "timeout") if "timeout" in table else None,
                in_flight=clock.seconds(table.get("in_flight", limits.IN_FLIGHT_SECONDS), "in_flight"),
                flags=cast(Flags, {name: values.flag(table[name], name) for name in _FLAGS if name in table}),
            )
            if step.run is None and not step.expect:
                raise BadInput("a step needs `run`, `expect` or both")
            if step.on_refuted == "undo" and not (step.undo and step.run):
                raise BadInput('`on_refuted` is "undo", so the step needs both `run` and an `undo` command')
            return step
