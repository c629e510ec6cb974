"""A Nox-driven, reproducible benchmark runner for PyTorch projects."""

from benchenv.worker.context import Context

__all__ = ["Context", "__version__"]
__version__ = "0.1.0"
