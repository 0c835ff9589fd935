"""The commands as typer has them, for help, completion and naming the mistake in a command line."""

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from perdure import __version__
from perdure.cli import help
from perdure.cli.invocation import Command, Commands
from perdure.cli.parameters import REQUIRED, Parameter
from perdure.errors import BadInput

Chosen = tuple[Command, dict[str, Any]]


def of(groups: Iterable[Commands]) -> typer.Typer:
    root = typer.Typer(
        name="perdure",
        cls=help.Root,
        help="Verified actions and checked memory for agents that run for days or months.",
        epilog="Exit codes: 0 done, 1 refuted or goal not met, 2 bad input, 3 unknown, 4 blocked, 5 store fault.",
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    root.callback(invoke_without_command=True)(_root)
    for group in groups:
        app = root
        if group.name:
            root.add_typer(app := typer.Typer(cls=help.Group, help=group.about, rich_markup_mode=None), name=group.name)
        for command in group.members:
            summary = (command.handler.__doc__ or "").partition("\n")[0]
            app.command(command.words[-1], cls=help.Command, short_help=summary)(_chooser(command))
    return root


def choose(app: typer.Typer, words: list[str]) -> Chosen | int:
    """An exit code if typer has answered the line itself, as it does for --help."""
    try:
        chosen: Chosen | int = app(args=words, prog_name="perdure", standalone_mode=False) or 0
    except typer.TyperException as error:
        message, context = error.format_message(), getattr(error, "ctx", None)
        examples = help.EXAMPLES.get(context.command_path.partition(" ")[2]) if context else None
        if examples and message.startswith("Missing"):
            message += f" For example: {examples[0]}"
        raise BadInput(message) from None
    return chosen


def _root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"perdure {__version__}" if version else context.get_help())
        raise typer.Exit


def _chooser(command: Command) -> Callable[..., Chosen]:
    def chooser(**given: Any) -> Chosen:
        return command, given

    parameters = [*map(_for_typer, command.parameters)]
    chooser.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    chooser.__annotations__ = {one.name: one.annotation for one in parameters}
    chooser.__doc__ = command.handler.__doc__
    return chooser


def _for_typer(one: Parameter) -> inspect.Parameter:
    flags, settings = one.spelling.flags, dict(one.spelling.settings)
    if offer := settings.get("autocompletion"):

        def complete(context: typer.Context, incomplete: str) -> Any:
            return offer(context.params.get("store"), incomplete)

        settings["autocompletion"] = complete
    how = typer.Argument(**settings) if flags is None else typer.Option(*flags, **settings)
    default = inspect.Parameter.empty if one.default is REQUIRED else one.default
    return inspect.Parameter(
        one.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[one.type, how]
    )
