"""Memories: how they are admitted, kept true and found."""
