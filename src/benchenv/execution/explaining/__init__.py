"""Compares what two arms were seen to do when they were inspected, for `benchenv explain`."""
