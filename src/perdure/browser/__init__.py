"""Browser tools that take values only from packets that the operator approved, and submit a form at most once."""

from perdure.browser.loop_tools import Tools

__all__ = ["Tools"]
