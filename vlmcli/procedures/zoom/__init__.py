"""`--fit auto` and `--fit zoom`: going back for what shrinking has hidden."""
