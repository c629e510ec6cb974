"""The machine and its devices, as the host sees them."""
