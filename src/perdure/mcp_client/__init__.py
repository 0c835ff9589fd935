"""Talking to someone else's MCP server: for the proxy, for `mcp` checks and for the loop's tools.

Messages stay the JSON that they came as, so that the proxy passes on whatever it does not know.
"""
