"""Decides, for `skip-unchanged`, whether a case could run anything that has changed."""
