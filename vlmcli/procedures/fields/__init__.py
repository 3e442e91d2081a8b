"""`--fields`: named, typed values, each with a confidence."""
