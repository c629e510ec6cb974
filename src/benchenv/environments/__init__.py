"""Turns a toolchain into a lock, and a lock into an environment."""
