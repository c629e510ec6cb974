"""TOML in, frozen values out. Nothing here imports torch or a scenario."""
