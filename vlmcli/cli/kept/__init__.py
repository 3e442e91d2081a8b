"""`run --keep-alive`: a background process keeps the model, and runs later commands on their own streams."""
