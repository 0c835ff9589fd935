"""A server on the official SDK, with resources, prompts, notifications and questions. `sdk_server.py [PORT_FILE]`."""

import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel
from starlette.responses import Response

TOKEN = "the-token-of-the-server"
server = MCPServer("pets", instructions="Pets and their names.")


class Pet(BaseModel):
    id: int
    name: str


pets: list[Pet] = []


@server.tool()
def list_pets() -> list[Pet]:
    return pets


@server.tool()
async def add_pet(name: str, ctx: Context) -> Pet:
    await ctx.report_progress(1, 2)
    pets.append(Pet(id=len(pets) + 1, name=name))
    if name == "Late":
        raise ToolError("the registry timed out")
    return pets[-1]


@server.tool()
def adopt_pet(pet_id: int) -> str:
    raise ToolError("nobody is at home")


@server.resource("pets://count")
def count() -> str:
    return str(len(pets))


@server.prompt()
def greet(name: str) -> str:
    return f"Say hello to {name}"


def guarded(inner):
    async def application(scope, receive, send):
        is_let_in = scope["type"] != "http" or (b"authorization", f"Bearer {TOKEN}".encode()) in scope["headers"]
        await (inner if is_let_in else Response(status_code=401))(scope, receive, send)

    return application


if __name__ == "__main__" and sys.argv[1:]:
    listener = socket.create_server(("127.0.0.1", 0))
    Path(sys.argv[1]).write_text(f"{listener.getsockname()[1]}\n")
    uvicorn.Server(uvicorn.Config(guarded(server.streamable_http_app()), log_level="error")).run([listener])
elif __name__ == "__main__":
    server.run()
