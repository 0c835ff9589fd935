"""What a proposer may do: allow, ask or deny, by tool, path and host. A policy is data, so a check can keep its own."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple

from perdure import system
from perdure.authority import Ground
from perdure.errors import BadInput
from perdure.structs import Record, field_names, replace
from perdure.system import globs, limits, sandbox, settings, user_folder, values, worktrees
from perdure.system.sandbox import Sandbox
from perdure.system.text import one_line, required, suggest

Rule = dict[str, str]  # any of tool, path and host
_ORDER = ("allow", "ask", "deny")
# A check that sends a POST may change things, a custom one runs the host's own code, an `mcp` one calls the
# operator's server, and a goal sets work for later.
_ONLY_BY_RULE = ("http_post", "custom", "mcp", "propose_goal")
PLUGIN_CHECK = "check:"  # before the kind of a plugin's check, which also needs a rule
# Git runs what these name the next time that the operator uses it, outside any sandbox.
_ALWAYS_PROTECTED = (".git/hooks", ".git/config")
_HISTORY = ".git"  # no checkpoint holds it


class Need(NamedTuple):
    """One thing that a call or a check must be allowed."""

    tool: str
    path: str | None = None
    writes: bool = False
    host: str | None = None  # with its port


class Decision(NamedTuple):
    verdict: Literal["allow", "ask", "deny"]
    why: str = ""


class Policy(Record):
    allow: list[Rule] = []
    ask: list[Rule] = []
    deny: list[Rule] = []
    sandbox: bool | None = None  # unset: on for a model, and off for a program
    network: bool | None = None
    protected: list[str] = []  # globs of pinned files, and of those that define the task
    allow_new: list[str] = []

    @classmethod
    def parse(cls, table: object) -> Policy:
        if not isinstance(table, Mapping):
            raise BadInput("`policy` must be a table; write [policy] before its settings")
        known = (*_ORDER, "sandbox", "network")
        if unknown := next((name for name in table if name not in known), None):
            raise BadInput(f"a policy has no setting `{unknown:.80}`; {suggest(unknown, known)}")
        given: dict[str, Any] = {name: _rules(table[name], name) for name in _ORDER if name in table}
        return cls(**given, **{name: values.flag(table[name], name) for name in known[3:] if name in table})  # type: ignore[arg-type]

    @classmethod
    def of_store(cls, folder: Path) -> Policy:
        with settings.section(folder, "policy") as table:
            return cls.parse(table)

    def as_data(self) -> dict[str, Any]:
        return {name: value for name in field_names(self) if (value := getattr(self, name)) not in (None, [])}

    def joined(self, other: Policy) -> Policy:
        """Both policies' rules. Where both set `sandbox` or `network`, the other's holds."""
        mine = self.as_data()
        theirs = {name: mine.get(name, []) + one if type(one) is list else one for name, one in other.as_data().items()}
        return replace(self, **theirs)

    def judge_all(self, needs: Iterable[Need], ground: Ground) -> Decision:
        decisions = (self.judge(need, ground) for need in needs)
        return max(decisions, key=lambda one: _ORDER.index(one.verdict), default=Decision("allow"))

    def judge(self, need: Need, ground: Ground) -> Decision:
        """Deny wins over ask, and ask over allow. Hosts, and paths outside the workspace, need a rule."""
        names = [] if need.path is None else _spellings(need.path, ground.workspace)
        what = one_line(need.path or need.host or need.tool, 200)
        if names and _is_in_a_store(os.path.join(ground.workspace, names[-1]), ground.store):
            return Decision("deny", f"{what} is part of perdure's store")
        if need.writes and names and _is_among_the_users_words(os.path.join(ground.workspace, names[-1])):
            return Decision("deny", f"{what} holds the user's own words")
        if need.writes and any(self.protects(name, ground) for name in names):
            return Decision("deny", f"{what} is pinned: it judges or defines the work, so only the operator edits it")
        if rule := _first(self.deny, need, names):
            return Decision("deny", f"the policy denies {_spelled(rule)}")
        if names and system.is_absolute(names[-1]):
            opening = [rule for rule in (*self.ask, *self.allow) if "path" in rule]
            if not _first(opening, need, names[-1:]):
                return Decision("deny", f"{what} is outside the workspace")
        if rule := _first(self.ask, need, names):
            return Decision("ask", f"the policy asks before {_spelled(rule)}")
        if need.writes and names and globs.matches(_HISTORY, names[-1]) and not self._opens_history:
            return Decision("ask", f"{what} is git's own, and no rule allows the path {_HISTORY}")
        if need.host is not None and not _first(self.allow, need, names):
            return Decision("ask", f"no rule allows the host {what}")
        if (need.tool in _ONLY_BY_RULE or need.tool.startswith(PLUGIN_CHECK)) and not _first(self.allow, need, names):
            return Decision("ask", f"no rule allows `{need.tool}`")
        if need.tool == "shell" and self.sandbox is not False and (why := sandbox.why_unavailable()):
            file = Path(ground.store or settings.STORE_FOLDER, settings.FILE_NAME)
            mend = f"the operator can allow that with `sandbox = false` under [policy] in {file}"
            return Decision("ask", f"{why}, so the command would run with no sandbox; {mend} (in a run, --no-sandbox)")
        return Decision("allow")

    def vouches_for(self, need: Need, ground: Ground) -> bool:
        """Whether an `allow` rule names this very tool, which is the operator's approval given in advance."""
        names = [] if need.path is None else _spellings(need.path, ground.workspace)[-1:]
        return (
            _first([rule for rule in self.allow if fnmatchcase(need.tool, rule.get("tool", ""))], need, names)
            is not None
        )

    def protects(self, path: str, ground: Ground) -> bool:
        if f"/{_HISTORY}/" in path and (tree := worktrees.linked(worktrees.checkout_of(ground.workspace))):
            # A linked worktree's settings and hooks are the main one's.
            path = path.removeprefix(f"{tree.main.as_posix()}/")
        return self.is_protected(path) and (not self.lets_be_new(path) or os.path.lexists(ground.workspace / path))

    def guards(self, path: str) -> bool:
        """Whether an `ask` or `deny` rule for paths keeps a command from changing this one."""
        rules = [rule for rule in (*self.deny, *self.ask) if "path" in rule]
        return any(globs.matches(glob, path) for glob in _globs(rules, "write"))

    @property
    def _opens_history(self) -> bool:
        return any(glob.removeprefix("**/") == _HISTORY for glob in _globs(self.allow, "write"))

    def is_protected(self, path: str) -> bool:
        is_cache = not globs.CACHES.isdisjoint(path.split("/"))  # a pin leaves caches out
        return any(globs.matches(glob, path) for glob in (*_ALWAYS_PROTECTED, *([] if is_cache else self.protected)))

    def lets_be_new(self, path: str) -> bool:
        return any(globs.matches(glob, path) for glob in self.allow_new)

    @property
    def has_sandbox(self) -> bool:
        return self.sandbox is not False and sandbox.why_unavailable() is None

    def enclose(self, ground: Ground, *, read_only: bool = False) -> Sandbox | None:
        """The sandbox that holds a command to the rules for paths. With `read_only` it can change nothing."""
        if not self.has_sandbox:
            return None
        home = os.path.realpath(ground.workspace)

        def paths(patterns: Iterable[str], *, to_files: bool = False) -> list[str]:
            found = (path for glob in patterns for path in globs.expand(glob, home, to_files=to_files))
            return list(dict.fromkeys(map(os.path.realpath, found)))

        def opened(access: str) -> list[str]:
            return paths(glob for glob in _globs(self.allow, access) if glob.startswith("/"))

        guarded = (*self.deny, *self.ask)
        stores = [
            os.path.join(home, settings.STORE_FOLDER),
            *([os.path.realpath(ground.store)] if ground.store else []),
        ]
        # A linked worktree keeps its history in the main one, and git cannot work without it.
        tree = worktrees.linked(worktrees.checkout_of(home))
        shows_history = self.judge(Need("read", _HISTORY), ground).verdict == "allow"
        history = [str(tree.main / _HISTORY)] if tree and shows_history and str(tree.root) == home else []
        return Sandbox(
            workspace=Path(home),
            writable=[] if read_only else [home, *opened("write")],
            readable=[home, *history, *opened("read"), *opened("write")],
            frozen=paths([*_ALWAYS_PROTECTED, *[_HISTORY] * (not self._opens_history), *_globs(guarded, "write")])
            + paths(self.protected, to_files=bool(self.allow_new)),
            hidden=list(dict.fromkeys([*stores, *paths(_globs(guarded, "read"))])),
            network=bool(self.network) and not read_only,
        )


def _rules(given: object, name: str) -> list[Rule]:
    example = f'{name} = ["shell", {{ tool = "write", path = "src" }}, {{ host = "*.example.com" }}]'
    rules = []
    for item in given if isinstance(given, list) else [given]:
        rule = {"tool": item} if isinstance(item, str) else item
        if not isinstance(rule, Mapping) or not rule or not set(rule) <= {"tool", "path", "host"}:
            raise BadInput(f"a rule in `{name}` is a tool's name, or a table of tool, path and host, as in {example}")
        rule = {part: required(text, f"a rule's `{part}`", limits.INTENT_CHARS).strip() for part, text in rule.items()}
        if (
            " " in rule.get("tool", "")
            or "/" in rule.get("tool", "") + rule.get("host", "")
            or len(rule.keys() - {"tool"}) > 1
        ):
            raise BadInput(f"a rule in `{name}` names a tool, and a path or a bare host, as in {example}")
        if "path" in rule:
            rule["path"] = _anchored(rule["path"])
        rules.append(rule)
    return rules


def _anchored(glob: str) -> str:
    """As in .gitignore, a name with no slash before its end matches at any depth."""
    whole = system.normal(os.path.expanduser(glob))
    if whole.startswith(".."):
        raise BadInput(f"the rule's path {glob} leaves the workspace; write it in full, from /")
    return (
        whole if "/" in system.slashed(glob).rstrip("/") or system.is_absolute(whole) or whole == "." else f"**/{whole}"
    )


def _spellings(path: str, workspace: Path) -> list[str]:
    """The path as written and, last, with its links followed. Each is relative if it is inside the workspace."""
    home = os.path.realpath(workspace)
    whole = os.path.join(home, path)
    return [system.below(home, one) or system.normal(one) for one in (whole, system.real(whole))]


def _is_in_a_store(path: str, store: Path | None) -> bool:
    return settings.STORE_FOLDER in Path(system.folded(path)).parts or _is_in(store, path)


def _is_among_the_users_words(path: str) -> bool:
    return _is_in(user_folder.find(), path)


def _is_in(folder: Path | None, path: str) -> bool:
    return folder is not None and system.below(os.path.realpath(folder), os.path.realpath(path)) is not None


def _first(rules: Iterable[Rule], need: Need, names: list[str]) -> Rule | None:
    """In a rule, `read` and `write` stand for any tool's reading or changing of a path."""
    tools = [need.tool, *([] if need.path is None else ["write" if need.writes else "read"])]
    hosts = [] if need.host is None else [need.host.lower(), need.host.lower().rpartition(":")[0]]
    for rule in rules:
        if (
            any(fnmatchcase(tool, rule.get("tool", "*")) for tool in tools)
            and ("path" not in rule or any(globs.matches(rule["path"], name) for name in names))
            and ("host" not in rule or any(fnmatchcase(host, rule["host"].lower()) for host in hosts))
        ):
            return rule
    return None


def _globs(rules: Iterable[Rule], access: str) -> Iterator[str]:
    for rule in rules:
        if "host" not in rule and (
            rule.get("tool") == access or ("path" in rule and rule.get("tool", "*") in ("*", "shell"))
        ):
            yield rule.get("path", ".")


def _spelled(rule: Rule) -> str:
    return " ".join(rule[part] for part in ("tool", "path", "host") if part in rule)
