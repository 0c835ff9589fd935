"""All of perdure's SQL.

`sqlite`, `folder`, `fts5`, `pages` and `salvage` are SQLite's own, and `postgres` is PostgreSQL's. The other modules
reach the database only through `Store`, in SQL that both engines share or that `postgres.dialect` translates.
"""
