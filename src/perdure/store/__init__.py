"""All of perdure's SQL. `sqlite.py`, `folder.py`, `search.py` and the salvage are SQLite's; the rest is portable."""
