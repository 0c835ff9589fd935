"""Arguments that several commands take, and how they are read."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from perdure.authority.context import Context
from perdure.checks import parser, reading
from perdure.checks.base import Check
from perdure.cli import completion
from perdure.cli.invocation import Invocation, owners
from perdure.cli.parameters import argument as argument
from perdure.cli.parameters import flag as flag
from perdure.cli.parameters import option as option
from perdure.errors import BadInput, NotFound, TooLarge
from perdure.system import limits
from perdure.system.text import NOT_TEXT, decode, os_faults

Text = Annotated[str, argument("TEXT", "The text, or - to read standard input.")]
Id = Annotated[str, argument("ID", "An id, or a unique start of one.", autocompletion=completion.record_ids)]


def parse_checks(lines: list[str], option: str) -> list[Check]:
    checks = []
    for position, line in enumerate(lines, 1):
        try:
            checks.append(parser.parse(line))
        except BadInput as error:
            raise type(error)(f"{option} check {position}: {error}") from None
    return checks


def holder_of(call: Invocation, record_id: str, *, read_only: bool = False) -> Context:
    ctx = call.existing(owner_of=record_id, read_only=read_only)
    if ctx is None:
        raise NotFound(f"nothing in the store {call.location()} has the id {record_id:.40}")
    if ctx.scope is None and ctx.role == "operator":
        scopes = {scope for agent, scope in owners(ctx.store, record_id) if agent == ctx.agent}
        if len(scopes) == 1 and (scope := scopes.pop()):
            raise NotFound(f"the record {record_id:.40} is in a scope; add --scope {shlex.quote(scope)}")
    return ctx


def read_text(source: str) -> str:
    """The text in a file, or for `-` on standard input, however it was saved."""
    with (
        os_faults(f"cannot read {source}"),
        open(sys.stdin.fileno(), "rb", closefd=False) if source == "-" else Path(source).open("rb") as file,
    ):
        data = file.read(limits.MIB + 1)
    name = "standard input" if source == "-" else source
    if len(data) > limits.MIB:
        raise TooLarge(reading.too_large(name, limits.MIB))
    if (text := decode(data)) is None:
        raise BadInput(f"{name} holds {NOT_TEXT}")
    return text.strip()


def given(text: str) -> str:
    return read_text(text) if text == "-" else text


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} must be JSON (text goes in double quotes): {error}") from None
