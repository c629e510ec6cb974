"""Which way is fastest: the tables for `versus`, and the plots of sweeps."""
