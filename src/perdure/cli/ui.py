"""`perdure ui` and `perdure token`."""

from perdure.cli.invocation import Commands

commands = Commands()
