"""Names the user's lines and torch's modules in a way that is the same on both sides."""

import linecache
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ... import boot
from ...spec import Spec

_LONGEST_TEXT = 200


class Place(NamedTuple):
    """Where something happened. A part that is not known is empty."""

    module: str = ""
    file: str = ""
    line: int = 0
    text: str = ""  # by which the line is found on a side where it has moved; it is never stored


class Files:
    """Tells the user's files, which include those of deps, from Python's and the toolchain's."""

    def __init__(self, spec: Spec) -> None:
        suite = spec.import_spec
        scenarios = os.path.dirname(spec.folder)
        roots = [suite["root"], suite["top"]] if suite else [spec.folder, scenarios, spec.root]
        self._roots = _as_prefixes(roots)
        self._installed = _as_prefixes(spec.own_folders)
        self._others = _as_prefixes([os.path.dirname(os.__file__), boot.FOLDER])
        self._deps = {name: _as_prefixes([home])[0] for name, home in spec.dep_modules.items()}
        self._names: dict[str, str] = {}
        self._places: dict[tuple[str, int], Place] = {}

    def name(self, path: str) -> str:
        """Returns a short name for a file of the user's, and "" for any other."""
        if path not in self._names:
            self._names[path] = self._name(os.path.realpath(path)) if os.path.isfile(path) else ""
        return self._names[path]

    def _name(self, path: str) -> str:
        for module, home in self._deps.items():
            if path.startswith((f"{home}{module}{os.sep}", f"{home}{module}.py")):
                return path.removeprefix(home)
        if path.startswith(self._installed + self._others):
            return ""
        inside = (path.removeprefix(root) for root in self._roots if path.startswith(root))
        return next(inside, os.path.basename(path))

    def package(self, path: str) -> str:
        """Returns the installed package that has this file, or ""."""
        site, found, inside = path.rpartition(f"-packages{os.sep}")
        return inside.partition(os.sep)[0].removesuffix(".py") if site and found else ""

    def place(self, path: str, line: int) -> Place:
        if (path, line) not in self._places:
            *before, text = [each.strip() for each in linecache.getlines(path)[:line]] or [""]
            text = f"{text[:_LONGEST_TEXT]} #{before.count(text)}"
            self._places[path, line] = Place("", self.name(path), line, text)
        return self._places[path, line]


def _as_prefixes(folders: Sequence[str]) -> tuple[str, ...]:
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


class Modules:
    """Names a module by its path in the outermost module that was running."""

    def __init__(self) -> None:
        self._paths: dict[int, dict[int, str]] = {}

    def name(self, running: Sequence[Any], kind: str) -> str:
        """`running` is outermost first, with None for a module that no longer exists."""
        for root in running[:-1]:
            if root is not None and (path := self._paths_in(root).get(id(running[-1]))):
                # The layers of a stack are counted together.
                path = re.sub(r"(?<![^.])\d+(?![^.])", "*", path)
                outer = type(getattr(root, "_orig_mod", root)).__name__
                start = f"{outer}." if path.startswith("*") else ""
                return f"{start}{path} ({kind})"
        return kind

    def _paths_in(self, root: Any) -> dict[int, str]:
        if id(root) not in self._paths:
            # torch.compile wraps a module, which only one side may do.
            named = root.named_modules()
            self._paths[id(root)] = {id(m): re.sub(r"_orig_mod\.?", "", p) for p, m in named}
        return self._paths[id(root)]
