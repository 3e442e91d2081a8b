"""Scripts for those who work on vlmcli."""
