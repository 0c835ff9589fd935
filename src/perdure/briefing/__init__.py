"""The briefing that starts an agent's next context, rendered from records with no model."""
