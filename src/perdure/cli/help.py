"""How `--help` reads: the commands under topics, and examples that are never folded, so that they can be copied.

The reference has the same examples, and a test parses every one.
"""

from typing import Any

from typer.core import TyperCommand, TyperGroup

EXAMPLES = {
    "run": [
        "perdure run PLAN.md --with claude-code",
        "perdure run release --var tag=7",
        "perdure run fix.toml -- ./my-agent --headless",
        "perdure run fix.toml --model anthropic:claude-sonnet-5-5 --max-rounds 20",
    ],
    "chat": ["perdure chat --model http://127.0.0.1:8080/v1"],
    "do": [
        """perdure do "Publish 42" --key publish-42 --expect 'file VERSION equals=42' -- ./publish.sh""",
        """perdure do "The site is up" --expect 'http http://127.0.0.1:8000/health within=5'""",
    ],
    "settle": ["perdure settle --key payout-7 --not-final", """perdure settle a41f09c2e --result '{"id": 7}'"""],
    "action": ["perdure action --key payout-7 --json"],
    "undo": ["perdure undo a41f09c2e -- ./publish.sh 41"],
    "approve": ["perdure approve a41f09c2e --expires-in 1h"],
    "deny": ["perdure deny a41f09c2e"],
    "resolve": ["perdure resolve a41f09c2e --did-not-happen"],
    "dismiss": ["perdure dismiss r6b1e07c4"],
    "repin": ["perdure repin a41f09c2e"],
    "status": ["perdure status --since 12h"],
    "actions": ["perdure actions --status unknown --json", "perdure actions --status unknown --all-scopes"],
    "log": ["perdure log -n 20 --since 1h"],
    "why": ["perdure why m8ae8d594", "perdure why"],
    "report": ["perdure report", "perdure report r5d1c9b20 --json"],
    "wake": ['perdure wake --budget 1000 --about "the release"'],
    "remember": ["""perdure remember "The site runs 42" --key site.version --check 'file VERSION equals=42'"""],
    "tell": ['perdure tell "Never deploy on a Friday"', 'perdure tell --user "Answer in British English"'],
    "share": ["perdure share m8ae8d594", "perdure share --dry-run"],
    "made": ['perdure made report.pdf "The report for March"'],
    "recall": ['perdure recall "when do we deploy" -n 5', 'perdure recall "delivery address" --scope alice'],
    "memories": ["perdure memories --status pending"],
    "profile": ["perdure profile --scope alice"],
    "consolidate": ["perdure consolidate --model http://127.0.0.1:8080/v1 --budget 50000 --all-scopes"],
    "get": ["perdure get site.version --as-of 2026-03-01"],
    "verify": ["perdure verify m8ae8d594 --check 'file db.toml at=port equals=5432'"],
    "recheck": ["perdure recheck --commands"],
    "stale": ["perdure stale", "perdure stale docs/design.md"],
    "retract": ["perdure retract m8ae8d594"],
    "forget": ["perdure forget m8ae8d594", "perdure forget --scope alice"],
    "prune": ["perdure prune --older-than 90d --all-scopes"],
    "reindex": ["perdure reindex --agent support"],
    "grant": ["perdure grant billing --agent support --scope alice"],
    "sleep": ['perdure sleep "The release is built" --next "Publish it"'],
    "send": ['perdure send "The freeze is over"', 'perdure send "Release 42 is live" --to support'],
    "inbox": ["perdure inbox --history"],
    "packet set": [
        'perdure packet set ada --origin https://jobs.example.com --fact "name=Ada Example" --confirmation "Thank you"',
        "perdure packet set ada --file cv=cv.pdf --env passport=PASSPORT",
        "perdure packet set stock --origin https://shop.example.com --look https://shop.example.com --rows stock.csv",
    ],
    "packet list": ["perdure packet list"],
    "packet show": ["perdure packet show ada"],
    "packet answer": ["perdure packet answer d3c1f09a2 50000 --sensitive"],
    "packet revoke": ["perdure packet revoke ada"],
    "packet forget": ["perdure packet forget ada"],
    "browser status": ["perdure browser status"],
    "browser arm": ["perdure browser arm --expires-in 2h"],
    "browser disarm": ["perdure browser disarm"],
    "browser approve-rows": ["perdure browser approve-rows b3c1f09a2d4e5"],
    "browser login": [
        "perdure browser login https://shop.example.com",
        "perdure browser login https://shop.example.com/admin/ --user clerk",
        "perdure browser login https://shop.example.com --state storage_state.json",
    ],
    "browser logout": ["perdure browser logout https://shop.example.com"],
    "browser handoff": ["perdure browser handoff"],
    "browser resume": ["perdure browser resume"],
    "browser release": ["perdure browser release"],
    "browser receipts": ["perdure browser receipts --json"],
    "browser save": ["perdure browser save d3c1f09a2 page.png"],
    "checkpoint": ['perdure checkpoint "before the upgrade"'],
    "checkpoints": ["perdure checkpoints", "perdure checkpoints --keep 10 --older-than 30d"],
    "diff": ["perdure diff c7d02b1f4 src"],
    "restore": ["perdure restore c7d02b1f4", "perdure restore c7d02b1f4 src/app.py"],
    "export": ["perdure export bot.bundle", "perdure export notes --markdown"],
    "import": ["perdure import memories.json --from mem0 --dry-run", "perdure import bot.bundle"],
    "backup": ["perdure backup ../backups/monday"],
    "doctor": ["perdure doctor --store release/.perdure"],
    "migrate": ["perdure migrate --to postgresql://bot@db.example.com/agents"],
    "mcp": ["perdure mcp --agent coder", "perdure mcp --http --port 8900 --token-file token.txt"],
    "proxy": [
        "perdure proxy -- npx -y @modelcontextprotocol/server-memory",
        "perdure proxy --explain --url https://mcp.example.com/mcp",
        "perdure proxy --plan shop.toml --in-flight 30 -- python shop.py",
    ],
    "install": ["perdure install claude-code", "perdure install codex --portable --dry-run"],
    "hook": ["perdure hook claude-code"],
    "serve": ["perdure serve backup reports/daily.toml --notify 'mail -s perdure me@example.com'"],
    "ps": ["perdure ps --json"],
    "start": ["perdure start backup --fresh"],
    "stop": ["perdure stop backup", "perdure stop"],
    "logs": ["perdure logs backup -f"],
    "ui": ["perdure ui --open"],
    "identity show": ["perdure identity show --version 1"],
    "identity edit": ["perdure identity edit --file identity.md"],
    "state list": ["perdure state list"],
    "state get": ["perdure state get cursor"],
    "state set": ["""perdure state set cursor '{"page": 3}' --if-version 2"""],
    "goal add": [
        """perdure goal add "The tests pass" --done 'command "pytest -q" pins=tests allow_new=tests/**/test_*.py'"""
    ],
    "goal propose": ["""perdure goal propose "Hours parse" --after parse --done 'command "pytest -q -k hours"'"""],
    "goal claim": ["perdure goal claim write-the-changelog"],
    "goal list": ["perdure goal list"],
    "goal check": ["perdure goal check"],
    "goal abandon": ['perdure goal abandon g5be07a31 --reason "The client withdrew"'],
    "goal repin": ["perdure goal repin g5be07a31"],
    "agent list": ["perdure agent list --archived"],
    "agent show": ["perdure agent show support"],
    "agent save": ['perdure agent save support --label "end of day"'],
    "agent open": ["perdure agent open support"],
    "agent archive": ["perdure agent archive support"],
    "agent unarchive": ["perdure agent unarchive support"],
    "agent delete": ["perdure agent delete support"],
    "token create": ["perdure token create dashboard --operator --read-only --expires-in 30d"],
    "token list": ["perdure token list"],
    "token revoke": ["perdure token revoke t09c3f7d2"],
    "fleet worker": ["perdure fleet worker --temporal temporal.example.com:7233 --slots 8"],
    "fleet submit": ["perdure fleet submit release --var tag=7 --wait"],
    "fleet status": ["perdure fleet status"],
    "fleet stop": ["perdure fleet stop --agent release-bot"],
    "fleet fetch": ["perdure fleet fetch results --agent release-bot"],
    "fleet withdraw": ["perdure fleet withdraw release"],
    "handoff invite": ["perdure handoff invite fleet.invitation"],
    "handoff send": ["perdure handoff send bot.envelope --to fleet.invitation"],
    "handoff return": ["perdure handoff return bot.return"],
    "handoff receive": ["perdure handoff receive bot.envelope --workspace bot"],
    "handoff status": ["perdure handoff status"],
    "handoff reclaim": ["perdure handoff reclaim"],
    "handoff keep-local": ["perdure handoff keep-local m8ae8d594"],
    "lab truth": ["perdure lab truth --out truth-run"],
    "lab recall": ["perdure lab recall locomo.json --out recall-run"],
    "lab audit": ["perdure lab audit truth-run --strict"],
    "lab agreement": ["perdure lab agreement origin-run first.csv second.csv"],
    "lab persist": ["perdure lab persist restart --out restart-run"],
}
TOPICS = {
    "Work": "run do settle undo chat goal",
    "Look": "status actions action why report log",
    "Decide": "approve deny resolve dismiss repin",
    "Memory": "remember tell made recall memories get verify recheck retract forget grant share import reindex stale",
    "Chats": "profile consolidate",
    "Between contexts": "wake sleep identity state send inbox",
    "Workspace": "checkpoint checkpoints diff restore",
    "Web forms": "packet browser",
    "Connect": "proxy install hook mcp",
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
