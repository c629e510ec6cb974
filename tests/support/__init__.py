"""Real projects, wheels and indexes for the tests to work on."""
