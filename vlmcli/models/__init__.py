"""Read, check, pair, find, pull and convert model files."""
