"""Ways in for agents that people already run: MCP, hooks, frameworks and imports."""
