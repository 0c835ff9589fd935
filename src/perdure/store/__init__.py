"""All of perdure's SQL.

`sqlite` and `postgres` each have what is that engine's own. The other modules reach the database only through `Store`,
in SQL that both engines share or that `postgres.dialect` translates.
"""
