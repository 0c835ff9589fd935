"""The tools that one run offers its model."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from perdure.errors import BadInput, Forbidden
from perdure.loop.base import Proposal, Run
from perdure.loop.task import Task
from perdure.loop.tools import files, functions, memory, shell_http_sql
from perdure.loop.tools.base import Call, Toolset, ToolSpec
from perdure.system.text import choice, one_line, storable, suggest

_OF_ANY_RUN = (
    files.read,
    files.write,
    files.edit,
    files.delete,
    shell_http_sql.shell,
    shell_http_sql.http,
    shell_http_sql.sql,
    memory.remember,
    memory.recall,
)
_OF_A_TASK = (memory.sleep, memory.propose_goal, memory.ask)
BUILT_IN = {tool.name: tool for tool in (*_OF_ANY_RUN, *_OF_A_TASK)}


def _require_whole_characters(arguments: dict[str, Any]) -> None:
    """JSON can spell half of a surrogate pair, which no file, command or request can hold."""
    if storable(text := json.dumps(arguments, ensure_ascii=False, default=str)) != text:
        raise BadInput("it holds half of a character, a lone surrogate")


class Toolbox:
    def __init__(self, run: Run, task: Task | None, more: Sequence[Callable[..., Any]] = ()) -> None:
        self._sets = [one(run) for one in more if isinstance(one, type) and issubclass(one, Toolset)]
        more = [one for one in more if not (isinstance(one, type) and issubclass(one, Toolset))]
        of_sets = [tool for one in self._sets for tool in one.tools]
        known = [*BUILT_IN, *(tool.name for tool in of_sets)]
        chosen = [choice(name, "tools", known) for name in task.tools] if task and task.tools is not None else None
        offered = [*(BUILT_IN.values() if run.goal else _OF_ANY_RUN), *of_sets]
        self.tools = [tool for tool in offered if chosen is None or tool.name in chosen]
        self.tools.append(memory.done if run.goal else memory.say)
        own = [one for name in (task.functions if task else ()) for one in functions.load(run.ctx.workspace / name)]
        self.tools += map(functions.spec_of, [*own, *more])
        with ExitStack() as opened:
            for toolset in self._sets:
                opened.callback(toolset.close)
            for server in task.servers if task else ():
                from perdure.loop.tools.mcp_client import Connection  # it needs an extra

                connection = Connection(server, run, {tool.name for tool in self.tools})
                opened.callback(connection.close)
                self.tools += connection.tools
            names = [tool.name for tool in self.tools]
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise BadInput(f"two tools are named `{twice}`; rename yours, or leave the built-in one out of `tools`")
            self._by_name: dict[str, ToolSpec] = dict(zip(names, self.tools, strict=True))
            self.close = opened.pop_all().close

    def schemas(self) -> list[dict[str, Any]]:
        """Of the tools on offer now. A call of one that is withheld gets that tool's own refusal."""
        withheld = {name for one in self._sets for name in {tool.name for tool in one.tools} - {*one.offered()}}
        return [tool.schema for tool in self.tools if tool.name not in withheld]

    def has(self, name: str) -> bool:
        return name in self._by_name

    def propose(self, name: str, arguments: dict[str, Any], call: Call) -> Proposal:
        """A call that makes no sense is a proposal too, so that the model is told why."""
        shown = one_line(name, 60)
        if (tool := self._by_name.get(name)) is None:
            fault = f"There is no tool `{shown}`; {suggest(name, [one['name'] for one in self.schemas()])}"
        else:
            try:
                _require_whole_characters(arguments)
                return tool.plan(call, arguments)
            except (BadInput, Forbidden) as error:
                fault = f"Not attempted, `{shown}`: {error}"
        return Proposal(tool=shown if tool else "reply", intent=call.label(f"Call {shown}"), fault=fault)
