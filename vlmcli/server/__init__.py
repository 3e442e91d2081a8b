"""An OpenAI-compatible HTTP front end."""
