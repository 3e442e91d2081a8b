"""Memory terms, and the search for the most detail that fits. Pure functions: nothing here does I/O."""
