"""Runs child processes with deadlines and capped logs, and leaves no descendants behind."""
