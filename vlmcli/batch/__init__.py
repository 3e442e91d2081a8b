"""Many items: listing them, answering them here or on a cluster, and keeping the results."""
