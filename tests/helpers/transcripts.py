"""Runs the console blocks of a page."""

import re

from support import run


def play(text, folder, env):
    """`…` stands for any text, an id for any id, and ID for the one that an earlier output had in its place."""
    functions, known = [], "ID"
    sessions = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    for command, _, shown in (turn.partition("\n") for turn in re.split(r"(?m)^\$ ", sessions)[1:]):
        ran = run(["bash", "-c", "\n".join(["exec 2>&1", *functions, command.replace("ID", known), ":"])], folder, env)
        pattern = r"\w+".join(map(re.escape, re.split(r"\b[0-9a-f]{7,9}\b", shown)))
        matched = re.fullmatch(pattern.replace("…", ".*").replace("ID", r"(\w+)"), ran.out, re.DOTALL)
        assert matched, ran.out
        functions += [command] * ("() {" in command)
        known = matched[1] if matched.groups() else known
