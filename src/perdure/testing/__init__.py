"""Testing your own agent against real kills."""

from perdure.testing.crashes import Trial, crash_test

__all__ = ["Trial", "crash_test"]
