"""Why a browser call did nothing."""

from __future__ import annotations

from typing import Literal

from perdure.errors import Error
from perdure.records import Action

Code = Literal[
    "browser_off",
    "browser_gone",
    "no_page",
    "page_timeout",
    "page_unreachable",
    "stale_reference",
    "hidden_element",
    "wrong_element",
    "no_packet",
    "origin_denied",
    "missing_fact",
    "value_rejected",
    "file_changed",
    "handed_over",
    "disarmed",
    "would_submit",
    "form_incomplete",
    "needs_look",
    "already_there",
    "no_row",
    "check_unreadable",
]


class Refusal(Error):
    """`action` is the form's action, where the refusal left it blocked."""

    exit_code = 4

    def __init__(self, code: Code, message: str, action: Action | None = None) -> None:
        super().__init__(message)
        self.code, self.action = code, action
