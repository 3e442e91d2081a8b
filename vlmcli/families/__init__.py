"""Header types, and what each projector family is. Nothing here reads a file."""
