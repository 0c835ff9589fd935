"""Agents as wholes: saving, resuming, listing and deleting them.

Not `agents`, which is the public function `perdure.agents`.
"""
