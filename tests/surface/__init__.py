"""What programs may rely on, as one line for each promise, so that an addition never rewrites a line.

`make surface` adds new lines to `snapshot.txt`, and writes the reference. It never drops a line.
"""

import inspect
import re
import tempfile
from contextlib import closing
from functools import cache
from importlib import import_module
from pathlib import Path

import typer

import perdure
from perdure import checks
from perdure.browser import Tools
from perdure.checks import base
from perdure.cli.app import tree
from perdure.integrations import hosts, importers
from perdure.loop import Scripted
from perdure.structs import Record, field_names

SNAPSHOT = Path(__file__).with_name("snapshot.txt")
PUBLIC_MODULES = [
    "perdure",
    "perdure.checks",
    "perdure.loop",
    "perdure.browser",
    "perdure.integrations.hosts",
    "perdure.integrations.importers",
    "perdure.integrations.langgraph",
    "perdure.integrations.mcp",
    "perdure.integrations.openai_agents",
    "perdure.integrations.pydantic_ai",
    "perdure.testing",
]
# Of the classes that a plugin meets, only these attributes and methods are promised. `()` is the constructor.
FOR_PLUGINS = {
    checks.Check: "kind own_options env_options is_remote runs_code target spec timeout validate read",
    checks.Place: "workspace path",
    checks.Reading: "value shown",
    hosts.Host: "name title moments tools hooks_file servers_file next_step timeout_unit read_call ending refuse",
    hosts.Event: "payload name moment tool cwd command edits",
    hosts.Edit: "()",
    hosts.Ending: "()",
    importers.Importer: "read detect",
    importers.Source: "path open head",
}
COMMON_FLAGS = ("--agent", "--store", "--scope", "--json")


def public_names(module):
    loaded = import_module(module)
    return {name: item for name in loaded.__all__ if not inspect.ismodule(item := getattr(loaded, name))}


def fields(cls):
    if cls in FOR_PLUGINS:
        return [name for name in FOR_PLUGINS[cls].split() if name != "()" and name not in members(cls)]
    return field_names(cls) if issubclass(cls, Record) or "__dataclass_fields__" in vars(cls) else []


def members(cls):
    """Methods and properties of perdure's own. Those of a check, a model or a toolset are for perdure to call."""
    if cls in FOR_PLUGINS:
        return {name: item for name in FOR_PLUGINS[cls].split() if inspect.isfunction(item := vars(cls).get(name))}
    if issubclass(cls, base.Check | Scripted | Tools):
        return {}
    own = [parent for parent in reversed(cls.__mro__) if parent.__module__.startswith("perdure")]
    found = {name: item for parent in own for name, item in vars(parent).items() if not name.startswith("_")}
    return {name: item for name, item in found.items() if inspect.isfunction(item) or isinstance(item, property)}


def is_made_by_users(cls):
    """Records and errors come from perdure, and so do the classes of `perdure` itself."""
    if cls in FOR_PLUGINS:
        return FOR_PLUGINS[cls] == "()"
    handed = cls.__name__.endswith("Report") or cls.__name__ in (*perdure.__all__, "LeftOut", "Tools", "Usage")
    return not (handed or issubclass(cls, Exception))


def parameters(function):
    return [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]


def own_options(cls):
    """Those that perdure sets are refused from a caller, or of no use to one, and are not promised."""
    return [name for name in cls.own_options if name not in base._SET_BY_PERDURE]


def check_options(cls):
    return [*base.Options.__annotations__, *own_options(cls)]


@cache
def _recorded_python():
    return recorded("python")


def _call(name, function):
    """What a caller must give, on one line: so a new required parameter shows as a line that is gone."""
    required, optional = [], []
    for place, one in enumerate(parameters(function), 1):
        spelt = {
            one.POSITIONAL_ONLY: f"#{place}",
            one.POSITIONAL_OR_KEYWORD: f"#{place} {one.name}",
            one.VAR_POSITIONAL: "*",
            one.VAR_KEYWORD: "**",
        }.get(one.kind, one.name)
        if one.default is not one.empty:
            optional.append(f"{spelt}={one.default!r}")
        else:
            (optional if "*" in spelt else required).append(spelt)
    called = f"{'async ' * inspect.iscoroutinefunction(function)}{name}"
    yield f"{called}({', '.join(required)})"
    # A parameter that has become optional can still be given, so the line that required it still holds.
    loosened = [*required, *(one.partition("=")[0] for one in optional)]
    earlier = (f"{called}({', '.join(loosened[:count])})" for count in range(len(required) + 1, len(loosened) + 1))
    yield from (line for line in earlier if line in _recorded_python())
    yield from (f"{name} takes {one}" for one in optional)


def _class(name, cls):
    yield f"{name} is a class"
    if issubclass(cls, perdure.Error):
        yield f"{name} has the code {cls.code} and exits with {cls.exit_code}"
        yield from (f"{name} is a {parent.__name__}" for parent in cls.__mro__[1:-2])
    elif is_made_by_users(cls):
        yield from _call(name, cls)
    if cls in base.KINDS.values():
        yield f"{name} is the kind {cls.kind}"
        yield from (f"{name} has the option {option}" for option in check_options(cls))
    yield from (f"{name}.{field}" for field in fields(cls))
    for member, item in members(cls).items():
        yield from [f"{name}.{member}"] if isinstance(item, property) else _call(f"{name}.{member}", item)


def python():
    for module in PUBLIC_MODULES:
        for short, item in public_names(module).items():
            name = f"{module}.{short}"
            yield from _class(name, item) if inspect.isclass(item) else _call(name, item) if callable(item) else [name]


@cache
def commands():
    def leaves(group, path):
        for name, command in group.commands.items():
            yield from leaves(command, f"{path}{name} ") if hasattr(command, "commands") else [(path + name, command)]

    return dict(leaves(typer.main.get_command(tree()), ""))


def command_line():
    for name, command in commands().items():
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        options = [one for one in command.params if one.param_type_name == "option"]
        required = ["ARGUMENT" if one in arguments else one.opts[0] for one in command.params if one.required]
        yield " ".join([name, "needs", *(required or ["nothing"])])
        yield from (f"{name} takes argument {place}" for place in range(1, len(arguments) + 1))
        for one in options:
            flags = [flag for flag in (*one.opts, *one.secondary_opts) if flag not in COMMON_FLAGS]
            yield from (f"{name} takes {flag}{'' if one.is_flag else ' VALUE'}" for flag in flags)


def printed():
    """Records that only the commands show, and that a scenario with no browser leaves out."""
    from perdure.browser.attachments import Capture
    from perdure.browser.control import Question
    from perdure.browser.receipts import FormReceipt, Progress
    from perdure.browser.rows import Batch

    return [
        f"{cls.__name__}.{field}" for cls in (Batch, Capture, FormReceipt, Progress, Question) for field in fields(cls)
    ]


def task_files():
    from perdure.loop import task

    yield from task._TASK_KEYS
    yield from (f"step.{key}" for key in task._STEP_KEYS)


def variables():
    source = "".join(path.read_text() for path in Path(perdure.__file__).parent.rglob("*.py"))
    manual = "".join(path.read_text() for path in (SNAPSHOT.parents[2] / "docs").glob("*.md"))
    return {name for name in re.findall(r"PERDURE_[A-Z_]*[A-Z]\b", manual) if name in source}


def _schema_fields(schema, definitions, path="", seen=()):
    if reference := schema.get("$ref", "").rpartition("/")[2]:
        if reference not in seen:
            yield from _schema_fields(definitions[reference], definitions, path, (*seen, reference))
        return
    if schema.get("title") in perdure.__all__ and "properties" in schema and schema["title"] in seen:
        record = getattr(perdure, schema["title"])
        if [*schema["properties"]] == fields(record):
            yield f"{path or '.'} is {record.__name__}"
            return
    for name, inner in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _schema_fields(inner, definitions, f"{path}.{name}", seen)
    for inner in schema.get("anyOf", []):
        yield from _schema_fields(inner, definitions, path, seen)
    if isinstance(schema.get("items"), dict):
        yield from _schema_fields(schema["items"], definitions, f"{path}[]", seen)


def mcp_tools():
    from perdure.browser.tools import Browser
    from perdure.integrations.mcp import agent_tools, browser_tools

    return [tool.listing for tool in (*agent_tools.TOOLS, *browser_tools.tools_of(Browser()))]


def mcp():
    for tool in mcp_tools():
        required = tool.input_schema.get("required", [])
        yield f"{tool.name}({', '.join(required)})"
        # As in Python, the line that required an argument still holds once that is optional.
        for line in recorded("mcp"):
            name, _, needed = line.removesuffix(")").partition("(")
            if name == tool.name and {*required} < {*needed.split(", ")} <= {*tool.input_schema["properties"]}:
                yield line
        for verb, schema in [("takes", tool.input_schema), ("gives", tool.output_schema)]:
            yield from (f"{tool.name} {verb} {one}" for one in _schema_fields(schema, schema.get("$defs", {})))


@cache
def openapi():
    from perdure.service.web import application
    from perdure.service.web.server_state import ServerState
    from perdure.store import location

    with (
        tempfile.TemporaryDirectory() as folder,
        closing(ServerState(location.find(Path(folder, ".perdure")), "127.0.0.1", None)) as site,
    ):
        return application.build(site)._inner.openapi()


def routes():
    return {f"{verb.upper()} {path}": one for path, verbs in openapi()["paths"].items() for verb, one in verbs.items()}


def http():
    definitions = openapi()["components"]["schemas"]

    def schema(of):
        return of.get("content", {}).get("application/json", {}).get("schema", {})

    for route, operation in routes().items():
        queries = [one for one in operation.get("parameters", []) if one["in"] != "path"]
        body = schema(operation.get("requestBody", {}))
        required = definitions.get(body.get("$ref", "").rpartition("/")[2], {}).get("required", [])
        yield f"{route} ({', '.join([*(one['name'] for one in queries if one['required']), *required])})"
        yield from (f"{route} takes ?{one['name']}" for one in queries)
        yield from (f"{route} takes {one}" for one in _schema_fields(body, definitions))
        for status, answer in operation["responses"].items():
            if status.startswith("2"):
                yield from (f"{route} gives {one}" for one in _schema_fields(schema(answer), definitions))


PARTS = {
    "python": python,
    "command": command_line,
    "printed": printed,
    "task": task_files,
    "env": variables,
    "mcp": mcp,
    "http": http,
}


def recorded(part):
    return {line.partition(": ")[2] for line in SNAPSHOT.read_text().splitlines() if line.startswith(f"{part}: ")}
