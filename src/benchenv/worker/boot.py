"""Starts one of the worker's programs: `python boot.py PROGRAM ARGUMENT...`.

The package is loaded from its folder, so that nothing else of the host becomes importable.
"""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    package = sys.modules["_benchenv_worker"] = types.ModuleType("_benchenv_worker")
    package.__path__ = [here]
    program, *arguments = sys.argv[1:]
    del sys.argv[1:]
    importlib.import_module(f"{package.__name__}.{program}").main(*arguments)
