"""A results file as one HTML page."""
