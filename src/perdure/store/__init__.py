"""All of perdure's SQL.

`sqlite`, `folder`, `search`, `backup`, `pages` and `salvage` are SQLite's own. The other modules reach the database
only through `Store`, and keep to SQL that PostgreSQL shares, but for `json_each`, `instr` and `LIMIT -1`.
"""
