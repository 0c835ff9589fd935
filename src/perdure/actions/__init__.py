"""The life cycle of an action: intent, attempt, observation, verification, commit."""
