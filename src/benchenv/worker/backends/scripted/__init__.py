"""Backends that use TorchScript."""
