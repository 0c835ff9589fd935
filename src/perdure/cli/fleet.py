"""`perdure fleet`."""

from perdure.cli.invocation import Commands

commands = Commands("fleet", "Run tasks on many hosts, with Temporal.")
