"""Calls wallet.py through `perdure proxy`, which catches a silent failure and survives a SIGKILL.

Needs the `mcp` extra.
"""

import asyncio
import json
import os
import sys
import tempfile
import textwrap
from pathlib import Path

import mcp
from mcp.types import TextContent

SERVER = [sys.executable, str(Path(__file__).resolve().with_name("wallet.py"))]
PROXY = ["proxy", "--store", ".perdure", "--", *SERVER]
# The SDK does not tell its child's process id, so this notes its own and then is `python -m perdure`.
PERDURE = """
import os, pathlib, runpy
pathlib.Path("proxy.pid").write_text(str(os.getpid()))
runpy.run_module("perdure", run_name="__main__")
"""


def connect(folder: Path) -> mcp.Client:
    return mcp.Client(mcp.StdioServerParameters(command=sys.executable, args=["-c", PERDURE, *PROXY], cwd=folder))


def balance(folder: Path) -> int:
    """From the server's file, past the proxy."""
    return int(json.loads((folder / "wallets.json").read_text())["ana"])


async def top_up(client: mcp.Client, folder: Path, amount: int) -> str:
    """Prints what a model would be told, and returns perdure's verdict."""
    result = await client.call_tool("top_up", {"user": "ana", "amount": amount})
    status: str = (result.meta or {})["perdure"]["status"]
    print(f"  top_up(ana, {amount}): {status}{', as an error' * result.is_error}. The file has {balance(folder)}.")
    for line in "\n".join(block.text for block in result.content if isinstance(block, TextContent)).splitlines():
        print(textwrap.fill(line, 100, initial_indent="    > ", subsequent_indent="    > "))
    return status


async def kill_during_top_up(client: mcp.Client, folder: Path, amount: int) -> bool:
    """Kills the proxy once the money is in the file. Returns whether the client was left without an answer."""
    before = balance(folder)
    (folder / "stall").touch()
    call = asyncio.create_task(client.call_tool("top_up", {"user": "ana", "amount": amount}))
    async with asyncio.timeout(30):
        while balance(folder) == before:
            await asyncio.sleep(0.02)
    os.kill(int((folder / "proxy.pid").read_text()), 9)  # SIGKILL, which has no name on Windows
    try:
        await call
    except mcp.MCPError as error:
        print(f"  top_up(ana, {amount}): no answer ({error}). The file has {balance(folder)}.")
        return True
    return False


async def main(folder: Path) -> bool:
    print("A wallet server is behind `perdure proxy`, and nobody has written a check.")
    print("Lines with > are what a model would be told.")
    async with connect(folder) as client:
        print("\n1. Three ordinary calls prove to perdure that get_wallet shows what top_up does.")
        verdicts = [await top_up(client, folder, amount) for amount in (10, 20, 30)]

        print("\n2. A silent failure: the server says that it added 40, and adds nothing.")
        (folder / "drop").touch()
        verdicts.append(await top_up(client, folder, 40))
        print("  The client calls once more.")
        verdicts.append(await top_up(client, folder, 40))

        print("\n3. A crash: the proxy gets SIGKILL after the server has added 50, and before it answers.")
        was_cut_off = await kill_during_top_up(client, folder, 50)
    print("  The client starts a new proxy and repeats the call. Without perdure, that would add 50 again.")
    async with connect(folder) as client:
        verdicts.append(await top_up(client, folder, 50))

    print(f"\nAna was to get 10 + 20 + 30 + 40 + 50 = 150, and has {balance(folder)}.")
    return was_cut_off and verdicts == ["verified"] * 3 + ["refuted", "verified", "verified"] and balance(folder) == 150


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not asyncio.run(main(Path(temporary))))
