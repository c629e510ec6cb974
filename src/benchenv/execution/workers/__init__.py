"""Starts worker processes and talks to them."""
