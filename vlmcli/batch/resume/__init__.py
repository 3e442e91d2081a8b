"""Which stored answers still hold."""
