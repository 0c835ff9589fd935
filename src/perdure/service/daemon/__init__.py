"""`perdure serve`. Its processes: the daemon > a watchdog > the fork server > a worker for each run > its commands."""
