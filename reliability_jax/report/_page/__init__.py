"""The report of an audit or a score: a page, and the same figures as JSON and CSV."""
