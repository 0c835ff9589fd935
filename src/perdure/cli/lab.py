"""`perdure lab`."""

from perdure.cli.invocation import Commands

commands = Commands("lab", "Measure false memories and persistence.")
