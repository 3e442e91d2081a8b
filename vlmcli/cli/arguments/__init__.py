"""Options and arguments that commands share, with their help and completion."""
