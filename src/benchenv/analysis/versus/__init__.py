"""Compares the ways to do one piece of work: the values of `versus`, and the backends."""
