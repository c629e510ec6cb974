"""Runs a plan: builds the sides, starts workers and records samples."""
