"""Every file that benchenv stores, with the version of its format."""
