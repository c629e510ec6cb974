"""Runs the shards of a run as Slurm jobs."""
