"""What a model will take, measured on graphs that are built and never run."""
