"""A Nox-driven, reproducible benchmark runner for PyTorch projects."""

from benchenv.worker.backends import Compiled
from benchenv.worker.context import Context
from benchenv.worker.workload import Workload

__all__ = ["Compiled", "Context", "Workload", "__version__"]
__version__ = "0.1.0"
