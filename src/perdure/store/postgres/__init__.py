"""A store in one schema of a PostgreSQL database. `keywords` and `dialect` import no driver."""
