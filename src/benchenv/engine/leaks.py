"""Notices when a past side runs code of the working tree, which would hide any change to it."""

import os
from collections.abc import Iterable
from pathlib import Path

from benchenv import git
from benchenv.config.project import Project
from benchenv.environments.environment import Environment
from benchenv.files import shown

_EDITABLE = ("*.pth", "*.egg-link", "__editable__*.py")


class Leaks:
    def __init__(self, replica: Project, environment: Environment) -> None:
        self._environment = environment
        self._tree = git.top_of(replica.host.root)
        self._copies = (replica.data.resolve(), replica.home.resolve())

    def _is_todays(self, path: Path) -> bool:
        return path.is_relative_to(self._tree) and not any(map(path.is_relative_to, self._copies))

    def among(self, modules: Iterable[str]) -> str | None:
        return next((shown(path) for path in map(Path, modules) if self._is_todays(path)), None)

    def open_to_commands(self) -> str | None:
        """A command's imports cannot be watched, so a way to the working tree counts as taken."""
        environment = self._environment
        paths = environment.variables.get("PYTHONPATH", "").split(os.pathsep)
        if any(map(self._is_todays, map(Path, paths))):
            return "PYTHONPATH"
        if not environment.toolchain.interpreter or environment.deps:
            return None  # a dep comes before an editable install
        sites = map(Path, environment.inventory.sites)
        for file in (file for site in sites for name in _EDITABLE for file in site.glob(name)):
            if bytes(self._tree) in file.read_bytes():
                return f"the editable install {file.name}"
        return None
