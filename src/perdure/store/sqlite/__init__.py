"""A store in a folder, as one SQLite database."""
