"""`read`: a page as blocks."""
