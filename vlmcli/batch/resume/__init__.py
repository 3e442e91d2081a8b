"""Which stored answers are still valid."""
