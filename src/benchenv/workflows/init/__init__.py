"""`benchenv init`: reads a project without running it, and writes what it lacks."""
