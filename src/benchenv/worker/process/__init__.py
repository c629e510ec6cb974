"""The worker's programs, and how they manage their child processes."""
