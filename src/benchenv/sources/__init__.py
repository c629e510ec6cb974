"""A project's source files: git, copies, snapshots and digests."""
