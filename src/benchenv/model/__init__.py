"""The values that the other parts pass to each other."""
