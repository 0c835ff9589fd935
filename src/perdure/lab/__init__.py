"""Experiments on whether memory tells the truth, and on what survives a restart."""
