"""Follows a workload's lines, operators and allocations, for `benchenv explain`."""

from .watch import Watch

INSPECTION = Watch
