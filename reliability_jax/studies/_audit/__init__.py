"""Which method can be trusted on a table, and where it stops being so."""
