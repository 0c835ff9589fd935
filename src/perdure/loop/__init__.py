"""Tasks, and the loop that carries them out with a written plan, a model or a program as its proposer."""

from perdure.loop.consolidation import Consolidation, consolidate
from perdure.loop.fact_extraction import extract_facts
from perdure.loop.models.scripted import Scripted
from perdure.loop.reports import RunReport, StepReport, TickReport, Usage
from perdure.loop.runner import run
from perdure.loop.tools.functions import tool
from perdure.review.account import Commit, ItemReport

__all__ = [
    "Commit",
    "Consolidation",
    "ItemReport",
    "RunReport",
    "Scripted",
    "StepReport",
    "TickReport",
    "Usage",
    "consolidate",
    "extract_facts",
    "run",
    "tool",
]
