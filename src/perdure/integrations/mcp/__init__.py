"""perdure as an MCP server."""

from perdure.system.extras import needing

with needing("mcp"):
    from perdure.integrations.mcp.app import server

__all__ = ["server"]
