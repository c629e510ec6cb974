"""Decides which arm is timed when."""
