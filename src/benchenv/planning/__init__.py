"""Turns a request and a project into a frozen plan. It starts no worker."""
