"""Checks that a workload's outputs are right, and that it matches its case's settings."""
