"""The `perdure` command."""

import gc
import sys


def main() -> None:
    words = sys.argv[1:]
    start = 0
    while start < len(words) and words[start].partition("=")[0] in ("--store", "--agent", "--scope", "--json"):
        start += 1 if words[start] == "--json" or "=" in words[start] else 2
    if words[start : start + 1] == ["hook"] and not {"-h", "--help"}.intersection(words):
        # A host runs this at every tool call, and takes typer's exit code for a misspelt option as a denial.
        gc.disable()  # the process is brief, and most of what it makes is modules
        from perdure.integrations.hosts import hook

        given: list[str] | None = words[:start] + words[start + 1 :]
        if given and "--here" in given:
            from perdure.integrations.hosts import project

            given = project.spelled_out(given)
        if given is None:  # a plugin's hooks run in every folder, and this one is no project
            if sys.stdin and not sys.stdin.isatty():
                sys.stdin.buffer.read()  # or the host could fail to write its event
            print("{}")
            return
        hook.main(given)

    gc.disable()  # until the command's modules are loaded
    from perdure.cli.app import main as run

    run()
