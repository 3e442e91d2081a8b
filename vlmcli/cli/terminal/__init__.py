"""What a terminal shows: messages, progress and plans."""
