"""Tasks: their files, and the runs that carry them out."""
