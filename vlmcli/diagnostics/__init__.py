"""What `inspect` says of a model, and `doctor` of the machine."""
