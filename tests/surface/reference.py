"""The reference pages, written from the code."""

import inspect
import re

from perdure.checks import base
from perdure.cli.help import EXAMPLES
from perdure.errors import Error

import surface

_NOTE = "Generated from the code by `make surface`. [The promises](upgrading.md#the-promises) cover all of it."
_COMMON = """
An id can be shortened to any start that is unique, and a text of `-` is read from standard input.
`perdure --install-completion` makes your shell complete commands, options, ids and agents' names, and
`--show-completion` prints the script instead. Some commands are [only for the operator](concepts.md#authority).

## Options of every command

| option | variable | default |
| --- | --- | --- |
| `--agent` | `PERDURE_AGENT` | `default`. For `run`, the task's `agent` comes before the variable. |
| `--store` | `PERDURE_STORE` | The nearest `.perdure` upward, or else a new one here. |
| `--scope` | `PERDURE_SCOPE` | None. |

In a linked worktree, the default store is [the repository's](coding-agents.md#branches-and-worktrees). If you name no
agent, a command that takes an id finds the agent that has it, and `status`, `why`, `actions`, `log` and `checkpoints`
show the store's only agent.

`--json` prints one JSON document with the Python field names, and sends a child's output to standard error. An error
is `{"error": {"code", "message"}}`. `PERDURE_DEBUG=1` prints the traceback of an internal error.

## Exit codes

| code | meaning |
| --- | --- |
| 0 | Done. |
| 1 | Refuted, or the goal is not met. |
| 2 | Bad input. Nothing ran. |
| 3 | Unknown, or still running elsewhere. |
| 4 | Blocked, or not allowed. |
| 5 | A fault in the store. |
| 70 | An internal error. |
"""


def _cell(text):
    return " ".join(str(text or "").split()).replace("|", "\\|")


def _table(headings, rows):
    return "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in [headings, ["---"] * len(headings), *rows])


def _own_words(item):
    """Not a docstring that was inherited, or that a dataclass was given."""
    text = inspect.cleandoc(item.__doc__ or "")
    return "" if inspect.isclass(item) and text.startswith(f"{item.__name__}(") else text


def _signature(name, function):
    signature = inspect.signature(function)
    own = [one.replace(annotation=one.empty) for one in surface.parameters(function)]
    returns = signature.return_annotation
    returns = "" if returns in (signature.empty, None, "None") or inspect.isclass(function) else f" -> {_type(returns)}"
    spelt = signature.replace(parameters=own, return_annotation=signature.empty)
    return f"{'async ' * inspect.iscoroutinefunction(function)}{name}{spelt}{returns}"


def _type(annotation):
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"\b(\w+\.)+(?=\w)", "", text)


def _call(name, function):
    return f"`{_signature(name, function)}`\n\n{_own_words(function)}".strip()


def _class(name, cls):
    yield f"### {name}"
    yield _call(name, cls) if surface.is_made_by_users(cls) else _own_words(cls)
    if cls in base.KINDS.values() and cls.own_options:
        yield f"Its own options: {', '.join(f'`{option}`' for option in surface.own_options(cls))}."
    if names := surface.fields(cls):
        yield f"Fields: {', '.join(f'`{field}`' for field in names)}."
    for member, item in surface.members(cls).items() if name != "AsyncAgent" else ():  # it mirrors Agent
        if isinstance(item, property):
            yield f"- `{member}` {_cell(_own_words(item))}".strip()
        else:
            yield f"- `{_signature(member, item)}`" + (f"  \n  {words}" if (words := _cell(_own_words(item))) else "")


def python():
    yield from ("# Python reference", _NOTE)
    for module in surface.PUBLIC_MODULES:
        named = surface.public_names(module)
        classes = {name: item for name, item in named.items() if inspect.isclass(item)}
        errors = {name: cls for name, cls in classes.items() if issubclass(cls, Error)}
        yield f"## {module}"
        for name, item in named.items():
            if name not in classes:
                yield from (f"### {name}", _call(name, item) if callable(item) else f"`{', '.join(item)}`")
        for name in sorted(classes.keys() - errors.keys(), key=lambda name: (name != "Agent", name)):
            yield from _class(name, classes[name])
        if errors:
            rows = [
                (f"`{name}`", f"`{cls.__base__.__name__}`", f"`{cls.code}`", cls.exit_code, _own_words(cls))
                for name, cls in errors.items()
            ]
            yield from ("### Errors", _table(["error", "is a", "`code`", "exit", "when"], rows))


def _parameter(one):
    if one.param_type_name == "argument":
        return f"`{one.metavar or one.name.upper()}`"
    return f"`{', '.join(one.opts)}{'' if one.is_flag else ' ' + (one.metavar or 'N')}`"


def _meaning(one):
    has_default = isinstance(one.default, str | int | float) and not isinstance(one.default, bool)
    return f"{one.help or ''}{f' Default: {one.default}.' * has_default}{' Required.' * one.required}"


def command_line():
    yield from ("# Command reference", _NOTE, _COMMON.strip())
    for name, command in surface.commands().items():
        own = [one for one in command.params if one.opts[0] not in surface.COMMON_FLAGS and one.help]
        yield from (f"## {name}", inspect.cleandoc(command.help), "\n".join(["```sh", *EXAMPLES[name], "```"]))
        if own:
            yield _table(["takes", "meaning"], [(_parameter(one), _meaning(one)) for one in own])


def served():
    def arguments(tool):
        required = tool.input_schema.get("required", [])
        return ", ".join(f"`{name}`{'' if name in required else '?'}" for name in tool.input_schema["properties"])

    yield from ("# MCP and HTTP reference", _NOTE, "## MCP tools", "See [the MCP server](serving.md). `?` is optional.")
    tools = [(f"`{tool.name}`", arguments(tool), tool.description) for tool in surface.mcp_tools()]
    yield _table(["tool", "arguments", "does"], tools)
    yield from (
        "## HTTP routes",
        "See [the API](serving.md#the-http-api). Its `openapi.json` has every parameter and field.",
    )
    routes = [(f"`{route}`", one.get("description") or f"{one['summary']}.") for route, one in surface.routes().items()]
    yield _table(["route", "does"], routes)


def pages():
    made = {"reference-python.md": python, "reference-commands.md": command_line, "reference-served.md": served}
    texts = {name: "\n\n".join(filter(None, page())) + "\n" for name, page in made.items()}
    return {name: re.sub(r"(?m)^((?:- |  ).*)\n\n(?=- )", r"\1\n", text) for name, text in texts.items()}
