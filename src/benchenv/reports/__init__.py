"""Results in, text out. One module for each format."""
