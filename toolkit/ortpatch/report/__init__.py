"""Statistics, verdicts and their presentation."""
