"""An ordinary MCP server, which knows nothing of perdure. Its world is wallets.json in the current folder.

Two files make the next top-up go wrong, once: `drop` loses it silently, and `stall` holds back its answer.
"""

import json
import time
from pathlib import Path

from mcp.server import MCPServer

WALLETS = Path("wallets.json")
server = MCPServer("wallet", log_level="WARNING")


def load() -> dict[str, int]:
    return json.loads(WALLETS.read_text()) if WALLETS.exists() else {}


def is_due(fault: str) -> bool:
    due = Path(fault).exists()
    Path(fault).unlink(missing_ok=True)
    return due


@server.tool()
def get_wallet(user: str) -> dict[str, str | int]:
    """A user's balance."""
    return {"user": user, "balance": load().get(user, 0)}


@server.tool()
def top_up(user: str, amount: int) -> str:
    """Add money to a user's wallet."""
    if not is_due("drop"):
        wallets = load()
        wallets[user] = wallets.get(user, 0) + amount
        (draft := WALLETS.with_suffix(".new")).write_text(json.dumps(wallets))
        draft.replace(WALLETS)
    if is_due("stall"):
        time.sleep(30)
    return f"Added {amount}."


if __name__ == "__main__":
    server.run()
