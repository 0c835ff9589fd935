"""What a command is for (test, lint, build or run), and how much of the project it takes in."""

from __future__ import annotations

import os

from perdure import system
from perdure.integrations.hosts.shell_syntax import Simple

_PROGRAMS = {
    "test": ("pytest", "py.test", "unittest", "jest", "vitest", "mocha", "tox", "nox", "rspec", "phpunit", "ctest"),
    "lint": ("ruff", "flake8", "pylint", "mypy", "pyright", "eslint", "biome", "golangci-lint", "rubocop"),
    "build": ("tsc", "webpack", "ninja"),
    "run": ("uvicorn", "gunicorn", "http.server", "vite", "nodemon"),
}
# These take the name of a task first.
_TASK_RUNNERS = (
    *("make", "just", "task", "npm", "pnpm", "yarn", "bun", "deno", "cargo", "go", "mvn", "mvnw", "gradle", "gradlew"),
    *("dotnet", "mix", "rake", "swift", "manage.py", "next", "vite", "flask"),
)
_TASKS = {
    "test": ("test", "tests", "t", "nextest"),
    "lint": ("lint", "clippy", "vet", "typecheck", "check"),
    "build": ("build", "compile", "package"),
    "run": ("run", "start", "dev", "serve", "runserver"),
}
# They show or move what is there, so a report in their output is an old one, and their failure is no news.
_ONLY_LOOK = (
    *("", "cd", "pushd", "popd", "export", "source", ".", "set", "echo", "printf", "true", "false", "test", "sleep"),
    *("cat", "head", "tail", "less", "grep", "rg", "sed", "awk", "ls", "find", "wc", "sort", "tee", "diff", "jq"),
    *("which", "command", "pwd", "cut", "nl", "stat", "uniq", "tr"),
)
_LOOKING_TASKS = ("log", "show", "diff", "grep", "status", "blame", "view")
_FILTERS = (
    *("-k", "-m", "-t", "-g", "-run", "-skip", "-short", "--lf", "--last-failed", "--sw", "--deselect", "--ignore"),
    *("--ignore-glob", "--testNamePattern", "--testPathPattern", "--testPathPatterns", "--onlyChanged", "--changed"),
    *("--grep", "--filter", "--project", "--shard", "--package", "--lib", "--doc", "--test", "--bin", "--exclude"),
)
_TAKE_A_VALUE = (
    *("-n", "-p", "-c", "-o", "-W", "-j", "--tb", "--maxfail", "--timeout", "--durations", "--cov", "--cov-report"),
    *("--color", "--config", "--reporter", "--features", "-count", "-timeout", "-tags", "--max-workers"),
)
_DO_NOTHING = ("--help", "-h", "--version", "--collect-only", "--co", "--list", "--listTests", "--no-run", "--dry-run")


class Task:
    """A command with a known purpose."""

    def __init__(self, simple: Simple, purpose: str, tool: str, rest: list[str]) -> None:
        self.simple, self.purpose = simple, purpose
        self.tool = tool  # such as `pytest`, or `npm test:unit`
        self.filters: list[str] = []  # the words that pick some tests by something other than their place
        self.targets: list[str] = []  # whole paths, perhaps with `::` and a test
        words = iter(rest)
        for word in words:
            if word.partition("=")[0] in _FILTERS or (word == "-p" and simple.program == "cargo"):
                self.filters.append(word)
            elif word in _TAKE_A_VALUE:
                next(words, None)
            elif word[:1] != "-" and word not in ("run", "discover", "check", "watch"):
                path = system.normal(simple.path(word.removesuffix("...") or "."))
                if not self.filters and os.path.exists(path.partition("::")[0]):
                    self.targets.append(path)
                else:
                    self.filters.append(word)
        if tool == "go test" and not any(word.endswith("...") for word in rest):
            self.filters += ["one package", *self.targets]
        self.targets = self.targets or [system.normal(simple.cwd)]

    @property
    def is_whole(self) -> bool:
        return not self.filters and all(map(os.path.isdir, self.targets))


def task_of(simple: Simple) -> Task | None:
    program, words = simple.program, simple.arguments
    if any(word in _DO_NOTHING for word in words):
        return None
    if program.startswith("python") and words[:1] == ["manage.py"]:
        program, words = words[0], words[1:]
    if program in _TASK_RUNNERS:
        if words[:1] == ["run"] and program in ("npm", "pnpm", "yarn", "bun"):
            words = words[1:]
        name = next((word for word in words if word[:1] != "-" and not word.isdigit()), "")
        stem = name.replace("-", ":").replace("_", ":").partition(":")[0]
        if purpose := next((purpose for purpose, names in _TASKS.items() if stem in names), None):
            return Task(simple, purpose, f"{program} {name}", words[words.index(name) + 1 :])
        if name in _PROGRAMS["test"]:
            return Task(simple, "test", name, words[words.index(name) + 1 :])
        if program == "make" and not name:
            return Task(simple, "build", program, [])
    purpose = next((purpose for purpose, names in _PROGRAMS.items() if program in names), None)
    return Task(simple, purpose, program, words) if purpose else None


def only_looks(simple: Simple) -> bool:
    if simple.program in ("git", "gh"):
        return any(word in _LOOKING_TASKS for word in simple.arguments[:3])
    return simple.program in _ONLY_LOOK
