"""Checks that nobody writes: each write of a set of tools is paired with the reads that may show its effect."""
