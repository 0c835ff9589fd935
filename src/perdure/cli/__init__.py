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

        hook.main(words[:start] + words[start + 1 :])

    from perdure.cli.app import main as run

    run()
