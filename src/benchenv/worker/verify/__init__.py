"""Checks that a workload is right, and is what its case says."""
