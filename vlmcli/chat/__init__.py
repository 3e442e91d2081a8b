"""A chat: its history, and the lines that are typed into it."""
