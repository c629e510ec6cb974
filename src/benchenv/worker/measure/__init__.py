"""Times a workload."""
