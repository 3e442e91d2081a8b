"""Plan, run, retry, record: the one path that every front end uses."""
