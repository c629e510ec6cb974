"""Backends that try several candidates for each graph, and keep the fastest."""
