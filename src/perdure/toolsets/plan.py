"""The operator's word on a toolset, as TOML: which tools read, which read shows each write, keys and approvals."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perdure.checks import base, tables
from perdure.errors import BadInput, TooLarge
from perdure.system import limits, values
from perdure.system.text import NOT_TEXT, choice, decode, os_faults, suggest
from perdure.toolsets.pairing import Pairing, ToolInfo

PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")


@dataclass(frozen=True, kw_only=True)
class Entry:
    kind: str | None = None
    pairings: list[Pairing] | None = None  # in place of those that perdure would find
    key: str | None = None
    approve: bool = False


Plan = Mapping[str, Entry]


def load(path: Path) -> Plan:
    with os_faults(f"cannot read the plan {path}"), open(path, "rb") as file:
        data = file.read(limits.TASK_BYTES + 1)
    if len(data) > limits.TASK_BYTES:
        raise TooLarge(f"the plan {path} is over the limit of {limits.TASK_BYTES // limits.MIB} MiB")
    try:
        if (text := decode(data)) is None:
            raise BadInput(f"it is {NOT_TEXT}")
        return parse(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the plan {path}: {error}") from None


def parse(document: object) -> Plan:
    tools = tables.read(document, "plan", {"tools": _table}).get("tools", {})
    readers: dict[str, tables.Reader] = {"kind": lambda value, name: choice(value, name, ("read", "write"))}
    readers |= {"pairings": _pairings, "key": tables.text, "approve": values.flag}
    return {name: Entry(**tables.read(table, f"tools.{name}", readers)) for name, table in tools.items()}


def _table(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise BadInput(f"`{name}` must be a table")
    return dict(value)


def _pairings(value: Any, name: str) -> list[Pairing]:
    readers: dict[str, tables.Reader] = {"read": base.text, "proven": values.flag}
    readers |= {"args": lambda given, what: base.data(_table(given, what), what)}
    found = [tables.read(one, name, readers) for one in (value if isinstance(value, list) else [value])]
    if not all("read" in one for one in found):
        raise BadInput("each of `pairings` needs `read`, the name of a tool")
    return [Pairing(one["read"], one.get("args", {}), one.get("proven", False)) for one in found]


def validate(plan: Plan, tools: Mapping[str, ToolInfo], reads: Mapping[str, ToolInfo]) -> None:
    for name, entry in plan.items():
        for one in (name, *(pairing.read for pairing in entry.pairings or ())):
            if one not in tools:
                raise BadInput(f"the plan names the tool `{one:.80}`, and there is none; {suggest(one, tools):.300}")
        if name in reads and (entry.pairings or entry.key or entry.approve):
            raise BadInput(f'`{name}` is taken for a read, so its plan would do nothing; add kind = "write"')
        if {"{", "}"} & {*PLACEHOLDER.sub("", entry.key or "")}:  # or all its calls would share one key
            raise BadInput(f"the key of `{name}` has a brace that is not around an argument's name, as in {{order_id}}")
        _require_arguments(entry.key, tools[name], may_use_result=False)
        for pairing in entry.pairings or ():
            if (read := reads.get(pairing.read)) is None:
                raise BadInput(
                    f'the plan reads with `{pairing.read}`, which may write; if it does not, give it kind = "read"'
                )
            if unknown := next((one for one in pairing.args if one not in read.parameters), None):
                raise BadInput(f"`{read.name}` has no argument `{unknown:.80}`; {suggest(unknown, read.parameters)}")
            if lacking := next((one for one in read.required if one not in pairing.args), None):
                raise BadInput(f"the plan for `{name}` must give `{read.name}` its `{lacking}` in `args`")
            for template in pairing.args.values():
                _require_arguments(template, tools[name], may_use_result=True)


def _require_arguments(template: Any, write: ToolInfo, *, may_use_result: bool) -> None:
    for path in PLACEHOLDER.findall(template) if isinstance(template, str) else ():
        name = path.partition(".")[0]
        if name not in write.parameters and not (may_use_result and name == "result" and template == f"{{{path}}}"):
            raise BadInput(f"`{write.name}` has no argument `{name:.80}`; {suggest(name, write.parameters)}")
