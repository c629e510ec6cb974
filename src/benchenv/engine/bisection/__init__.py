"""Finds the first bad version, by live comparisons."""
