"""Sagas: steps that are undone in reverse if a later one fails."""
