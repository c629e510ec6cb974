"""Compares the outputs of two sides."""
