"""What the proxy adds to a call. `proxy_cost.py`.

The official SDK's client calls a server on the same SDK, directly and through `perdure proxy`, in interleaved rounds.
Its records are of about 1 kB, and its tools do nothing else. A proven write through the proxy makes two reads.
"""

import asyncio
import contextlib
import itertools
import statistics
import sys
import tempfile
import time

ROUNDS, CALLS = 31, 10


def serve():
    from mcp.server import MCPServer

    server, addresses = MCPServer("shop"), {}

    @server.tool()
    def get_order(order_id: str) -> dict:
        items = [{"item_id": f"item-{n}", "name": f"A thing of size {n}", "price": 10.5 + n} for n in range(12)]
        return {"order_id": order_id, "status": "pending", "address": addresses.get(order_id, "none"), "items": items}

    @server.tool()
    def set_address(order_id: str, address: str) -> str:
        addresses[order_id] = address
        return "saved"

    server.run()


async def measure(home):
    import mcp

    import harness

    numbers, command = itertools.count(), [sys.executable, __file__, "--serve"]
    commands = {"direct": command, "proxied": [sys.executable, "-m", "perdure", "proxy", "--", *command]}
    calls = {
        "read": lambda n: ("get_order", {"order_id": f"order-{n}"}),
        "write": lambda n: ("set_address", {"order_id": f"order-{n}", "address": f"{n} High Street"}),
    }
    times = {(way, kind): [] for way in commands for kind in calls}
    async with contextlib.AsyncExitStack() as opened:
        clients = {}
        for way, (program, *words) in commands.items():
            target = mcp.StdioServerParameters(command=program, args=words, cwd=home)
            clients[way] = await opened.enter_async_context(mcp.Client(target))
        for _ in range(ROUNDS):
            for way, kind in times:
                began = time.perf_counter()
                for _ in range(CALLS):
                    result = await clients[way].call_tool(*calls[kind](next(numbers)))
                times[way, kind].append((time.perf_counter() - began) / CALLS * 1000)
                assert (way, kind) != ("proxied", "write") or result.meta["perdure"]["status"] == "verified"
    harness.heading(f"A call through the proxy: medians of {ROUNDS} rounds of {CALLS}")
    ms = {name: statistics.median(some) for name, some in times.items()}
    for kind in calls:
        print(f"a {kind}: {ms['direct', kind]:.2f} ms directly, {ms['proxied', kind]:.2f} ms through the proxy")
    print(f"A read, beside the direct call: {ms['proxied', 'read'] / ms['direct', 'read']:.2f}x")
    more = ms["proxied", "write"] - ms["direct", "write"] - 2 * ms["direct", "read"]
    print(f"A write, beyond its own time and its two reads: {more:.2f} ms")


if __name__ == "__main__":
    if "--serve" in sys.argv:
        serve()
    else:
        with tempfile.TemporaryDirectory(dir=".") as folder:  # not /tmp, which may be memory
            asyncio.run(measure(folder))
