"""Resolves toolchains into locks, and reads and writes the lock files."""
