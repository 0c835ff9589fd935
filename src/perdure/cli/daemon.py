"""`perdure serve`, and the commands that steer it."""

from perdure.cli.invocation import Commands

commands = Commands()
