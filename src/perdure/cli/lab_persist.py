"""`perdure lab persist`."""

from perdure.cli.invocation import Commands

commands = Commands()
