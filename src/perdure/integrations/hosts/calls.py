"""A tool call's two events, for a caller that has a context of its own."""

from perdure.integrations.hosts.hook import after, before

__all__ = ["after", "before"]
