"""A batch of pages, written as documents."""
