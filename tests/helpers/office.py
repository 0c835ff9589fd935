"""A back office in one JSON file, as Python functions and, when it is run, as an MCP server that needs no library.

`Office.fault` makes the next write go wrong in one way. `effects` counts what really happened.
"""

import inspect
import json
import os
import signal
import sys
import threading
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

READS = ["get_order", "get_user", "list_tickets", "get_ticket"]
WRITES = ["cancel_order", "set_cabin", "ship", "top_up", "create_ticket", "delete_ticket", "send_mail"]


class Office:
    def __init__(self, folder):
        self.path = Path(folder) / "office.json"
        if not self.path.exists():
            orders = {f"o{n}": {"id": f"o{n}", "status": "open", "cabin": "basic", "note": ""} for n in range(20)}
            users = {"ana": {"id": "ana", "balance": 100, "city": "Lisbon"}}
            self.save({"orders": orders, "users": users, "tickets": [], "effects": [], "made": 0})

    def load(self):
        return json.loads(self.path.read_text())

    def save(self, world):
        (draft := self.path.with_name(f"draft-{uuid.uuid4().hex}")).write_text(json.dumps(world))
        draft.replace(self.path)

    def set(self, **changes):
        self.save(self.load() | changes)

    def fault(self, name):
        self.set(fault=name)

    def edit(self, order, **fields):
        """As a writer outside perdure does."""
        world = self.load()
        world["orders"][order] |= fields
        self.save(world)

    def land(self):
        """Apply the write that the fault `late` held back."""
        self.save(self.load()["held"])

    @property
    def effects(self):
        return self.load()["effects"]

    @property
    def tools(self):
        return [getattr(self, name) for name in READS + WRITES]

    def die(self):
        os.kill(self.load().get("victim") or os.getpid(), signal.SIGKILL)
        time.sleep(60)

    def _write(self, name, change):
        world = self.load()
        if fault := world.pop("fault", None):
            self.save(world)
        if fault == "kill_before":
            self.die()
        if fault == "hang":
            time.sleep(60)
        if fault == "timeout_before":
            raise TimeoutError("timed out")
        if fault == "refuse":
            raise ValueError("this order cannot be cancelled today")
        if fault == "refuse_in_words":
            return "Error: the office is closed"
        before = self.load()
        result = change(world, fault)
        world["effects"].append(name)
        if fault == "late":
            self.save(before | {"held": world})
        elif fault == "noop_beside_another":
            before["orders"]["o9"]["note"] = "rush"
            before["tickets"].append({"id": 99, "title": "Someone else's", "priority": "high"})
            self.save(before)
        elif fault != "noop":
            self.save(world)
        if fault == "kill_after":
            self.die()
        if fault == "timeout_after":
            raise TimeoutError("timed out")
        if fault == "fail_after":
            raise ValueError("the receipt could not be printed")
        return result

    def _read(self, record):
        world = self.load()
        if world.get("down"):
            raise ConnectionError("the office is down")
        noise = {
            "fine": {"stamp": time.time_ns(), "nonce_of_reply": uuid.uuid4().hex},
            "seconds": {"seen": datetime.now(UTC).isoformat(timespec="seconds")},
        }
        return record(world) | noise.get(world.get("clock"), {})

    def get_order(self, order_id: str) -> dict:
        """One order."""
        return self._read(lambda world: world["orders"][order_id])

    def get_user(self, user_id: str) -> dict:
        """One user."""
        return self._read(lambda world: world["users"][user_id])

    def list_tickets(self) -> dict:
        """The tickets."""
        return self._read(lambda world: {"tickets": world["tickets"][: world.get("page")]})

    def get_ticket(self, ticket_id: int) -> dict:
        """One ticket."""
        return self._read(lambda world: {one["id"]: one for one in world["tickets"]}[ticket_id])

    def _set(self, name, order_id, fields):
        def change(world, fault):
            world["orders"][order_id] |= fields | ({"cabin": "business"} if fault == "wrong" else {})
            return "done"

        return self._write(name, change)

    def cancel_order(self, order_id: str, reason: str) -> str:
        """Cancel an order."""
        return self._set("cancel_order", order_id, {"status": "cancelled", "cancel_reason": reason})

    def set_cabin(self, order_id: str, cabin: str) -> str:
        """Change an order's cabin."""
        return self._set("set_cabin", order_id, {"cabin": cabin})

    def ship(self, order_id: str) -> str:
        """Send an order on its way. Nothing in the record then has this tool's name or values."""
        return self._set("ship", order_id, {"status": "on the road"})

    def top_up(self, user_id: str, amount: int) -> int:
        """Add to a balance."""

        def change(world, _):
            world["users"][user_id]["balance"] += amount
            return world["users"][user_id]["balance"]

        return self._write("top_up", change)

    def create_ticket(self, title: str, priority: str = "high") -> dict:
        """Open a ticket."""

        def change(world, _):
            world["made"] += 1
            world["tickets"].append({"id": world["made"], "title": title, "priority": priority})
            return {"id": world["made"]}

        return self._write("create_ticket", change)

    def delete_ticket(self, ticket_id: int) -> str:
        """Remove a ticket."""

        def change(world, _):
            world["tickets"] = [one for one in world["tickets"] if one["id"] != ticket_id]
            return "deleted"

        return self._write("delete_ticket", change)

    def send_mail(self, user_id: str, text: str) -> str:
        """No read shows it."""
        return self._write("send_mail", lambda *_: "sent")


def listed(office):
    for tool in office.tools:
        given = inspect.signature(tool).parameters.values()
        properties = {one.name: {"type": {str: "string", int: "integer"}[one.annotation]} for one in given}
        properties |= office.load().get("more_parameters", {}).get(tool.__name__, {})
        required = [one.name for one in given if one.default is one.empty]
        yield {"name": tool.__name__, "inputSchema": {"type": "object", "properties": properties, "required": required}}


def result_of(office, method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "office", "version": "1"},
        }
    if method == "tools/list":
        tools, start = [*listed(office)], int(params.get("cursor", 0))
        return {"tools": tools[start : start + 6]} | ({"nextCursor": str(start + 6)} if tools[start + 6 :] else {})
    if method != "tools/call":
        return None
    try:
        value = office.load().get("reply") or getattr(office, params["name"])(**params["arguments"])
    except Exception as error:
        text = f"{error} was not found" if isinstance(error, KeyError) else str(error)
        return {"content": [{"type": "text", "text": text}], "isError": True}
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def serve(office):
    def answer(request):
        result = result_of(office, request["method"], request.get("params") or {})
        body = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
        line = json.dumps({"jsonrpc": "2.0", "id": request["id"], **body})
        is_garbled = office.load().get("garble") == (request.get("params") or {}).get("name", 0)
        os.write(1, f"{line[:40] if is_garbled else line}\n".encode())

    office.path.with_name("server.pid").write_text(str(os.getpid()))
    print("The office is open", flush=True)  # as many servers do, to the wrong stream
    for line in sys.stdin:
        if "id" in (request := json.loads(line)) and "method" in request:
            threading.Thread(target=answer, args=(request,), daemon=True).start()


if __name__ == "__main__":
    serve(Office(sys.argv[1]))
