"""`perdure browser` and `perdure packet`."""

from perdure.cli.invocation import Commands

commands = Commands("browser", "See and steer the browser.")
packet_commands = Commands("packet", "Facts and files that an agent may put into forms.")
