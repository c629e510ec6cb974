"""Reads the TOML configuration into frozen values. Nothing here imports torch or a scenario."""
