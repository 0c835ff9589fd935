"""perdure for LangGraph: a store, verified tools and the memory tools."""

from perdure.system.extras import needing

with needing("langgraph"):
    from perdure.integrations.langgraph.store import Store
    from perdure.integrations.langgraph.tools import memory_tools, verified

__all__ = ["Store", "memory_tools", "verified"]
