"""`perdure install` and `perdure hook`."""

from perdure.cli.invocation import Commands

commands = Commands()
