"""What a host's shell command would write, and whether it runs one of the operator's commands.

The reading is good enough to stop a slip. It is no sandbox: a script can do anything.
"""

from __future__ import annotations

import os
import re
from itertools import pairwise

from perdure.integrations.hosts.events import Event
from perdure.integrations.hosts.shell_syntax import Simple, commands
from perdure.system.text import one_line

_CHANGE_ALL = ("rm", "rmdir", "unlink", "mv", "tee", "truncate", "shred", "touch")
_CHANGE_LAST = ("cp", "ln", "install", "rsync")
# `i` counts only after letters that take no value: `-pi` edits in place, and `-Mstrict` does not.
_IN_PLACE = {"sed": r"-[nErsuz]*i|--in-place", "perl": r"-[0-9lnpawsWtT]*i"}
_OPTIONS_WITH_A_VALUE = {
    **dict.fromkeys(("cp", "mv", "ln"), "-t"),
    "install": "-[tmog]",
    "rsync": "-e|--exclude|--include",
    "touch": "-[rdt]",
    "truncate": "-[rs]",
    "sed": "-[nErsuz]*[ef]|--expression|--file",
    "perl": "-[0-9lnpawsWtT]*[eE]",
}

AS_AGENT = "PERDURE_ROLE=agent"
# A host's shell gives `perdure` the operator's authority. These commands do the same with either.
HARMLESS = (
    *("status", "actions", "log", "why", "recall", "memories", "get", "wake", "sleep", "inbox", "checkpoint", "diff"),
    *("action", "stale", "report", "profile", "goal list", "identity show", "state list", "state get", "agent show"),
)
# These are an agent's too, but would be recorded as the operator's own word or check.
AS_AGENT_ONLY = (
    *("remember", "made", "verify", "retract", "recheck", "do", "settle", "send", "checkpoints"),
    *("goal add", "goal propose", "goal claim", "goal check", "identity edit", "state set", "agent save"),
)
_TAKE_A_VALUE = ("--store", "--agent", "--scope")


def _changed(simple: Simple) -> list[str]:
    """The paths, or globs, that it plainly writes or removes."""
    program, arguments = simple.program, simple.arguments
    if program == "git" and arguments[:1] in (["rm"], ["mv"]) and not {"--cached", "-n", "--dry-run"} & {*arguments}:
        program, arguments = arguments[0], arguments[1:]
    pairs = [*pairwise(["", *arguments])]
    valued = _OPTIONS_WITH_A_VALUE.get(program)
    taken = [word for flag, word in pairs if valued and re.fullmatch(valued, flag)]
    names = [word for word in arguments if word and not word.startswith("-") and word not in taken]
    if program in (*_CHANGE_LAST, "mv"):
        names += [word for flag, word in pairs if flag == "-t" and word in taken]
    if program in (*_CHANGE_LAST, "mv") and len(names) > 1:
        *sources, last = names
        into = [os.path.join(last, os.path.basename(one)) for one in sources]
        names = (sources if program == "mv" else []) + (into if os.path.isdir(simple.path(last)) else [last])
    elif program in _IN_PLACE and any(re.match(_IN_PLACE[program], word) for word in arguments):
        names = names if taken else names[1:]  # the first is the script, unless an option gave that
    elif program not in _CHANGE_ALL:
        names = []
    return [simple.path(name) for name in (*simple.outputs, *names) if name and "$" not in name]


def operators_command(event: Event) -> str | None:
    """Why the call is denied, if it runs a `perdure` command that is not on the agent's allow-list."""
    if "perdure" not in (event.command or ""):
        return None
    inherited = f"PERDURE_ROLE={os.environ.get('PERDURE_ROLE')}"  # the host gives its shell what it gives a hook
    for simple in commands(event.command or "", event.cwd):
        words = simple.arguments[: simple.arguments.index("--")] if "--" in simple.arguments else simple.arguments
        named = [word for flag, word in pairwise(["", *words]) if word[:1] != "-" and flag not in _TAKE_A_VALUE]
        roles = [variable for variable in simple.variables if variable.startswith("PERDURE_ROLE=")]
        if simple.program != "perdure" or not named or words[len(named) :] in (["--help"], ["-h"]):
            continue
        spellings = {named[0], " ".join(named[:2])}
        is_group = any(one.startswith(named[0] + " ") for one in (*HARMLESS, *AS_AGENT_ONLY))
        command = one_line(" ".join(named[: 1 + is_group]), 60)
        if spellings.intersection(AS_AGENT_ONLY):
            if (roles or [inherited])[-1] != AS_AGENT:
                return (
                    f"`perdure {command}` would run with the operator's authority here. "
                    f"The perdure MCP tools, or `{AS_AGENT} perdure {command} …`, have an agent's."
                )
        elif not spellings.intersection(HARMLESS):
            return f"`perdure {command}` is not among an agent's commands. The user runs it in their own terminal."
    return None


def written(event: Event) -> list[str]:
    """The paths, or globs, that the call would change."""
    if event.command is None:
        paths = [os.path.join(event.cwd, os.path.expanduser(edit.path)) for edit in event.edits]
    else:
        paths = [path for simple in commands(event.command, event.cwd) for path in _changed(simple)]
    return [path for path in paths if "\0" not in path and path != os.devnull]
