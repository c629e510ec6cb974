"""Imports a scenario, with its own folder and the scenarios folder on the path."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib import machinery
from types import CodeType, ModuleType


class _FreshLoader(machinery.SourceFileLoader):
    """Never reads or writes bytecode, whose check misses an edit made within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def load_afresh(folder: str, but: Sequence[str] = ()) -> None:
    """Has all that is imported from within a folder compiled from its source."""
    exempt = tuple(name + os.sep for name in (sys.prefix, *but))

    def finder(path: str) -> machinery.FileFinder:
        if not (path + os.sep).startswith(folder + os.sep) or (path + os.sep).startswith(exempt):
            raise ImportError
        return machinery.FileFinder(
            path,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_FreshLoader, machinery.SOURCE_SUFFIXES),
        )

    sys.path_hooks.insert(0, finder)


def load_scenario(folder: str) -> ModuleType:
    load_afresh(scenarios := os.path.dirname(folder))
    sys.path.insert(0, folder)
    # Last, so that a scenario called `json` or `transformers` hides nothing.
    sys.path.append(scenarios)
    file = os.path.join(folder, "scenario.py")
    loader = _FreshLoader("scenario", file)
    spec = importlib.util.spec_from_file_location("scenario", file, loader=loader)
    assert spec is not None
    module = sys.modules["scenario"] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
