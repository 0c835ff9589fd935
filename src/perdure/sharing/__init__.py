"""Memories as files that a team commits: writing them, and taking them in."""
