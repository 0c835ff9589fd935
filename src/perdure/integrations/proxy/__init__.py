"""`perdure proxy`: someone else's MCP server as it is, with each write an action that its own reads check."""
