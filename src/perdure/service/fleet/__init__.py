"""`perdure fleet`. PostgreSQL has all that is known of a task. Temporal has its id, and says when and where it runs."""
