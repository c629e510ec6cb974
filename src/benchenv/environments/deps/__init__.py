"""Clones deps and builds them from source."""
