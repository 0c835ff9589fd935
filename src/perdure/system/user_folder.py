"""The folder that holds what a person has told all their agents."""

from __future__ import annotations

import os
from pathlib import Path

from perdure import system

VARIABLES = ("PERDURE_USER_DIR", "XDG_CONFIG_HOME")
_HOME = "USERPROFILE" if system.WINDOWS else "HOME"  # there, only some shells set HOME


def find() -> Path | None:
    """None for a process with no home in its environment, such as a service. A relative path would be a project's."""
    own, config, home = (os.environ.get(name, "") for name in (*VARIABLES, _HOME))
    if own:
        return Path(own) if os.path.isabs(own := os.path.expanduser(own)) else None
    if os.path.isabs(config):
        return Path(config, "perdure", "told")
    return Path(home, ".config", "perdure", "told") if os.path.isabs(home) else None
