"""`perdure serve`. Its processes: the daemon > a watchdog > the nursery > a worker for each run > its commands."""
