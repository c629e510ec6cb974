"""A Nox-driven, reproducible benchmark runner for PyTorch projects."""

import sys

# Every entry point comes through here, and the imports below already fail on Windows.
if sys.platform == "win32":
    print("benchenv: error: Windows is not supported; run benchenv in WSL", file=sys.stderr)
    raise SystemExit(4)  # Exit.ENVIRONMENT

from benchenv.worker.backends import Compiled
from benchenv.worker.context import Context
from benchenv.worker.workload import Workload

__all__ = ["Compiled", "Context", "Workload", "__version__"]
__version__ = "0.1.0"
