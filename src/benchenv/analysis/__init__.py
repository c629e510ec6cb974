"""Turns samples into estimates and verdicts. It starts no process."""
