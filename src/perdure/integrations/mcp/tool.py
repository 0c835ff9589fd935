"""What a tool is, and how a function's signature becomes one."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_type_hints

from mcp import types
from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from perdure import Agent, BadInput
from perdure.system.text import suggest


class Result(BaseModel):
    def as_text(self) -> str:
        """For a host that does not show structured output to its model."""
        return self.model_dump_json(exclude_none=True)


class _Untitled(GenerateJsonSchema):
    """A title repeats its field's name, and a model pays for each."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@dataclass(frozen=True)
class Tool:
    listing: types.Tool
    parameters: type[BaseModel]
    function: Callable[..., Result]

    @property
    def name(self) -> str:
        return self.listing.name

    def call(self, agent: Agent, arguments: dict[str, Any]) -> Result:
        # Ignoring a misspelt `check` would leave the model sure of something that nothing has checked.
        known = self.parameters.model_fields
        if unknown := [name for name in arguments if name not in known]:
            mend = suggest(unknown[0], known) if known else "give none"
            raise BadInput(f"`{self.name}` has no argument `{unknown[0]:.80}`; {mend}")
        try:
            given = self.parameters.model_validate({name: one for name, one in arguments.items() if one is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            raise BadInput(f"`{fault['loc'][0]}` of `{self.name}`: {fault['msg']}") from None
        return self.function(agent, **dict(given))


def tool(
    title: str, *, read_only: bool, idempotent: bool, open_world: bool, destructive: bool = False
) -> Callable[[Callable[..., Result]], Tool]:
    """The docstring is the description, and the parameters after the agent are the model's."""

    def build(function: Callable[..., Result]) -> Tool:
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {
            one.name: (hints[one.name], ... if one.default is one.empty else one.default)
            for one in [*inspect.signature(function).parameters.values()][1:]
        }
        parameters = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)
        listing = types.Tool(
            name=function.__name__,
            title=title,
            description=" ".join((function.__doc__ or "").split()),
            input_schema=parameters.model_json_schema(schema_generator=_Untitled),
            output_schema=hints["return"].model_json_schema(schema_generator=_Untitled),
            annotations=types.ToolAnnotations(
                read_only_hint=read_only,
                destructive_hint=destructive,
                idempotent_hint=idempotent,
                open_world_hint=open_world,
            ),
        )
        return Tool(listing, parameters, function)

    return build
