"""Results on the disk: JSON Lines, CSV and workbooks."""
