"""A batch on Ray. Only this package imports `ray`, and only when a cluster is asked for."""
