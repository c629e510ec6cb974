"""Finds out which files each side uses, in calls that are not timed."""
