"""What `perdure` alone prints: where to start, and what is used every day."""

WAYS = {
    "Guard the tools that you have": {
        "perdure proxy -- SERVER": "check each write of an MCP server",
    },
    "Give a coding agent a memory that stays true": {
        "perdure stale": "list the notes whose code has changed",
        "perdure install claude-code": "add the memory to this project",
    },
    "Work through a backlog overnight": {
        "perdure run PLAN.md --with claude-code": "go on until each item's check holds",
    },
}
EVERYDAY = {
    "status": "What needs you, and what the agent did and believes.",
    "why": "What the latest run did, or the evidence for one record.",
    "report": "The latest run as Markdown.",
    "approve": "Allow an action that waits for you.",
    "deny": "Refuse it.",
    "resolve": "Say whether an action of unknown outcome happened.",
    "do": "Run a command, and let checks give the verdict.",
    "tell": "Give the agent a standing instruction.",
    "remember": "Store a claim, which is verified if its check holds.",
    "recall": "Search the memories.",
    "forget": "Erase a memory.",
    "wake": "Print the briefing for the agent's next context.",
}


def text() -> str:
    lines = ["perdure lets an agent remember as fact only what was checked against the world."]
    for way, commands in WAYS.items():
        lines += ["", f"{way}:", *(f"  {command:<40}{does}" for command, does in commands.items())]
    lines += ["", "Every day:", *(f"  {name:<10}{does}" for name, does in EVERYDAY.items())]
    return "\n".join([*lines, "", "`perdure --help` lists every command; `perdure COMMAND --help` explains one."])
