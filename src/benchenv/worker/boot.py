"""Starts one of the worker's programs: `python boot.py PROGRAM ARGUMENT...`.

The package is loaded from its folder, so that nothing else of the host becomes importable.
"""

import importlib
import os
import sys
import types

SCRIPT = os.path.abspath(__file__)
FOLDER = os.path.dirname(SCRIPT)
PACKAGE = "_benchenv_worker"  # the name of this package inside a toolchain

if __name__ == "__main__":
    sys.path[:] = [each for each in sys.path if os.path.realpath(each) != os.path.realpath(FOLDER)]
    package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    package.__path__ = [FOLDER]
    program, *arguments = sys.argv[1:]
    del sys.argv[1:]
    importlib.import_module(f"{PACKAGE}.process.{program}").main(*arguments)
