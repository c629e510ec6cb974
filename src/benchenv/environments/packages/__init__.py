"""Where packages come from: indexes, wheel folders and nightly builds."""
