"""`perdure mcp`."""

from perdure.cli.invocation import Commands

commands = Commands()
