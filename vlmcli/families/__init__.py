"""What a model is: its headers, the checks on them, and the profile that the engine gives."""
