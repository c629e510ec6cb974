"""A Nox-driven, reproducible benchmark runner for PyTorch projects."""

import sys

from benchenv.errors import PREFIX, Exit

# Every entry point comes through here, and the imports below already fail on Windows.
if sys.platform == "win32":
    print(f"{PREFIX}Windows is not supported; run benchenv in WSL (wsl --install)", file=sys.stderr)
    raise SystemExit(Exit.ENVIRONMENT)

from benchenv.worker.backends import Compiled
from benchenv.worker.context import Context
from benchenv.worker.workload import Workload

__all__ = ["Compiled", "Context", "Workload", "__version__"]
__version__ = "0.1.0"
