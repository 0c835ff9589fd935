"""`command`: a command's exit status, and its output if a matcher asks about it."""

from __future__ import annotations

import errno
import re
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from perdure.authority.policy import Need
from perdure.checks import base, pins, reading, references
from perdure.checks.base import Check, Options, PathLike
from perdure.checks.reading import Place, Reading, Unreadable
from perdure.errors import BadInput
from perdure.system import children, limits, values

_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
# How the usual clients say that they could not ask. In a pipe, that leaves no mark on the exit status.
_NO_ANSWER = (
    rb"(?m)^(?:curl: \((?:5|6|7|18|28|35|52|55|56|60)\)|curl: \(22\).* (?:40[137]|429|5\d\d)|wget: unable to resolve|"
    rb"psql: error: (?:connection|could not)|ERROR 200[2356] \(|ssh: (?:connect to|Could not resolve)|"
    rb"fatal: (?:unable to access|Could not read from remote)|Could not connect to (?:Redis|Valkey|the endpoint)|"
    rb"Cannot connect to the Docker daemon|Unable to connect to the server|The connection to the server .* was refused|"
    rb"error connecting to |Unable to locate credentials).*"
)
_CURL_NO_ANSWER = (5, 6, 7, 18, 28, 35, 52, 55, 56, 60)  # `curl -s` gives these with no words
_CANNOT_WRITE = rb"(?i)read-only file system"
_FEW_WORDS_BYTES = 1_000  # more on stderr is a test suite or a build, which may print anything


def _variables(value: Any, name: str) -> dict[str, Any]:
    variables = base.data(value, name)
    if not isinstance(variables, dict) or not all(
        key.isidentifier() and (references.is_env(item) or (isinstance(item, str) and "\0" not in item))
        for key, item in variables.items()
    ):
        raise BadInput(f"`{name}` must be a table of variable names and their text")
    return variables


class Command(Check):
    """Runs `command`: a list directly, a string by `sh`. `pins` are globs for the files that it relies on."""

    kind = "command"
    own_options = {
        "exit": lambda value, name: values.whole(value, name, 0, 255),
        "pins": pins.globs,
        "allow_new": pins.globs,
        "variables": _variables,
    }
    judging_options = ("exit", "pins", "allow_new")
    env_options = ("command", "variables")
    runs_code = True
    starts_processes = True
    default_timeout = limits.CHECK_COMMAND_SECONDS

    def __init__(
        self,
        command: str | Sequence[PathLike | references.Env],
        /,
        *,
        exit: int | None = None,
        pins: str | Sequence[str] | None = None,
        allow_new: str | Sequence[str] | None = None,
        variables: Mapping[str, str | references.Env] | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(command, exit=exit, pins=pins, allow_new=allow_new, variables=variables, **options)

    def valid_target(self, target: Any) -> Any:
        command = base.data(target, self.kind)
        children.command_line(
            references.replace_env(command, _name_of) if type(command) is list else command, "`command`"
        )
        return command

    def validate(self) -> None:
        if "allow_new" in self.spec and "pins" not in self.spec:
            raise BadInput("`allow_new` says which new files do not break `pins`, and this check has no `pins`")

    def describe_target(self) -> str:
        return children.shown(references.replace_env(self.target, _name_of))

    @property
    def paths(self) -> list[str]:
        return []

    def needs(self) -> list[Need]:
        return [Need("shell"), *(Need("read", glob) for glob in self.spec.get("pins", ()))]

    def own_expectations(self) -> list[str]:
        return [f"exit {self.spec.get('exit', 0)}"] if "exit" in self.spec or not self.matchers else []

    def probe_identity(self, workspace: str) -> dict[str, Any]:
        return {"workspace": workspace, "output": self._reads_output}

    @property
    def _reads_output(self) -> bool:
        return bool(self.matchers) or self.reads_a_document

    def read(self, place: Place) -> Reading:
        try:
            done = self._run(place)
        except children.NotStarted as error:
            if error.errno != errno.ENOENT:
                raise
            done = children.Captured(_NOT_FOUND, b"", b"command not found", overflowed=False)
        wanted = self.spec.get("exit", 0)
        status = children.exit_text(done.code)
        if done.code != wanted and (words := done.last_words()):
            status += f" ({words})"
        if done.code < 0 or done.code == _NOT_EXECUTABLE != wanted:
            raise Unreadable(status)
        if (
            len(done.stderr) < _FEW_WORDS_BYTES
            and (said := re.search(_NO_ANSWER, done.stderr))
            and not (done.code == wanted != 0)
        ):
            raise Unreadable(said[0].decode(errors="replace"))
        is_walled_in = place.sandbox and place.sandbox.is_read_only
        if done.code != wanted and is_walled_in and re.search(_CANNOT_WRITE, done.stderr + done.stdout):
            raise Unreadable(f"it tried to write, which the policy does not let a model's check do: {status}")
        if wanted != done.code in _CURL_NO_ANSWER and re.match(r"curl [^|;&]*$", self.describe_target()):
            raise Unreadable(f"curl got no answer: {status}")
        if done.code == wanted and (program := self._missing_from_a_pipe(done.stderr)):
            raise Unreadable(f"`{program}` was not found, so the rest of its pipe had nothing to read")
        if not self._reads_output:
            return Reading(value=str(done.code), flawed=done.code != wanted, shown=status)
        if done.overflowed:
            raise Unreadable(reading.too_large("its output"))
        output = reading.of_bytes(done.stdout)
        output.state = done.code or None
        if done.code != wanted:
            output.flawed, output.shown = True, status
        return output

    def _missing_from_a_pipe(self, stderr: bytes) -> str | None:
        for found in re.finditer(rb"(?m)([^\s:]+): (?:command )?not found$", stderr[:_FEW_WORDS_BYTES]):
            program = found[1].decode(errors="replace")
            if re.search(rf"(?<![\w/-]){re.escape(program)}(?:\s[^|;&\n]*)?\|(?!\|)", self.describe_target()):
                return program
        return None

    def _run(self, place: Place) -> children.Captured:
        import tempfile

        # Python trusts bytecode whose source has the same size and second; an empty cache folder gives it none.
        with tempfile.TemporaryDirectory(prefix="perdure-") as empty:
            fresh = {"PYTHONPYCACHEPREFIX": empty, "PYTHONDONTWRITEBYTECODE": "1"}
            env = place.env | self.spec.get("variables", {}) | fresh
            return place.capture(self.target, env, self.timeout)


def _name_of(reference: dict[str, str]) -> str:
    return "$" + reference["env"]
