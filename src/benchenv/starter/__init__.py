"""What `benchenv init` learns of a project, without running any of it, and what it writes."""
