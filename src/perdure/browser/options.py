"""The table `[browser]` of the store's settings."""

from __future__ import annotations

import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from perdure.errors import BadInput
from perdure.loop import options
from perdure.system import clock, settings, values

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_VOLATILE = ("*csrf*", "*xsrf*", "*captcha*", "authenticity_token", "_token", "__requestverificationtoken")


def _has_no_screen() -> bool:
    return sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


@dataclass(frozen=True, kw_only=True)
class Options:
    enabled: bool = False
    chromium: str | None = None
    headless: bool = field(default_factory=_has_no_screen)
    sandbox: bool = field(default_factory=lambda: os.geteuid() != 0)  # Chromium has none for root
    timeout: float = 20
    wait: float = 120
    volatile: list[str] = field(default_factory=lambda: [*_VOLATILE])

    @classmethod
    def of_store(cls, folder: Path) -> Options:
        with settings.section(folder, "browser") as table:
            flags = dict.fromkeys(("enabled", "headless", "sandbox"), values.flag)
            others = {"chromium": options.text, "timeout": options.duration, "wait": clock.seconds}
            return cls(**options.read(table, "browser", {**flags, **others, "volatile": options.names}))

    def program(self) -> str:
        names = [os.path.expanduser(self.chromium)] if self.chromium else _PROGRAMS
        if found := next(filter(None, map(shutil.which, names)), None):
            return found
        raise BadInput(f"there is no program `{names[0]}`; install Chromium, or name it as `chromium` under [browser]")
