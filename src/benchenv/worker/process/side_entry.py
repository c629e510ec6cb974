"""Turns a fork of a shared parent into a process of one side."""

import importlib
import os
import site
import sys


def enter(root: str, variables: dict[str, str], python: str | None, packages: str | None) -> None:
    """Afterwards the process looks as if `python` had started it. `packages` holds its deps."""
    os.chdir(root)
    os.environ.update(variables)
    if not (python and packages):
        return
    toolchain = site.getsitepackages()
    sys.path.insert(min(sys.path.index(each) for each in toolchain if each in sys.path), packages)
    sys.executable = python
    sys.prefix = sys.exec_prefix = os.path.dirname(os.path.dirname(python))
    site.PREFIXES[:] = [sys.prefix]
    # These two copy those values when they are imported.
    if sysconfig := sys.modules.get("sysconfig"):
        importlib.reload(sysconfig)
    if spawn := sys.modules.get("multiprocessing.spawn"):
        spawn.set_executable(python)
