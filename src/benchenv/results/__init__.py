"""What a run records, and what is derived from it."""
