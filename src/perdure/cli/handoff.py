"""`perdure handoff`."""

from perdure.cli.invocation import Commands

commands = Commands("handoff", "Move an agent between two stores.")
