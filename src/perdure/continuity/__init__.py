"""What carries work across a context reset: goals, the briefing, and the trail of evidence."""
