"""How `--help` reads: the commands under topics, and examples that are never folded, so that they can be copied."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

from perdure.cli.examples import EXAMPLES

TOPICS = {
    "Work": "run do undo chat goal",
    "Look": "status actions why log",
    "Decide": "approve deny resolve repin",
    "Memory": "remember tell made recall memories get verify recheck retract forget grant import reindex",
    "Between contexts": "wake sleep identity state send inbox",
    "Workspace": "checkpoint checkpoints diff restore",
    "Web forms": "packet browser",
    "Connect": "install hook mcp",
    "Keep running": "serve ps start stop logs ui token fleet",
    "Agents and stores": "agent export handoff backup migrate prune doctor",
}
_OTHER = "More"


def _write_examples(formatter: Any, examples: list[str]) -> None:
    with formatter.section("Examples"):
        for example in examples:
            formatter.write(f"  {example}\n")


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Arguments as their metavars spell them, without typer's own braces and brackets."""
        arguments = [one for one in self.params if one.param_type_name == "argument"]
        return ["[OPTIONS]", *(one.metavar or str(one.name).upper() for one in arguments)]

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, EXAMPLES.get(ctx.command_path.partition(" ")[2], []))


class Group(TyperGroup):
    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, [lines[0] for name, lines in EXAMPLES.items() if name.startswith(f"{self.name} ")])


class Root(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        placed = " ".join(TOPICS.values()).split()
        topics = TOPICS | {_OTHER: " ".join(name for name in self.commands if name not in placed)}
        width = max(map(len, self.commands))
        for topic, names in topics.items():
            if rows := [(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names.split()]:
                with formatter.section(topic):
                    formatter.write_dl(rows)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, [EXAMPLES[name][0] for name in ("do", "status", "run")])
        super().format_epilog(ctx, formatter)
