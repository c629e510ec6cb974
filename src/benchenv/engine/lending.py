"""Gives a copy of a project the files that git has not brought along, such as data sets."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from benchenv import git, trees
from benchenv.engine import lent_benchmarks
from benchenv.engine.stations import Station
from benchenv.engine.twins import Twins, tree_of
from benchenv.processes.traces import Uses


class Lender:
    """Make it after the side has tried by itself, since it may generate such files."""

    def __init__(self, station: Station) -> None:
        project, host = station.project, station.project.host
        assert project.hosting
        self._station = station
        self._scratch = project.hosting.scratch
        self._to_copy, self._to_host = Twins(host, project), Twins(project, host)
        deps = (Path(dep.path).resolve() for dep in host.deps.values() if dep.path)
        tops = {tree_of(host), *(git.top_of(folder) for folder in deps if folder.is_dir())}
        self._ignored = {path for top in tops for path in git.ignored(top)}
        self._untracked = {path for top in tops for path in git.untracked_and_ignored(top)}
        self._is_versioned = git.is_versioned(host.root)
        self._linked: set[Path] = set()

    def lend(self, today: Uses, own: Uses, has_failed: bool) -> bool:
        """Returns whether the side now has a file that it lacked, and seems to need."""
        asked_for = (self._to_host.of(self._in_main_copy(Path(path))) for path in own.missing)
        wanted = {Path(name) for path in today.read for name in (path, os.path.realpath(path))}
        found = [
            self._lend(path, has_failed) for path in sorted({*wanted, *filter(None, asked_for)})
        ]
        return any(found)

    def _in_main_copy(self, path: Path) -> Path:
        second = lent_benchmarks.tree_for(self._station.project)
        is_there = path.is_relative_to(second)
        return tree_of(self._station.project) / path.relative_to(second) if is_there else path

    def _lend(self, path: Path, has_failed: bool) -> bool:
        if not (twin := self._to_copy.of(path)) or not self._may_be_lent(path):
            return False
        if not self._linked.isdisjoint([path, *path.parents]):
            return True
        if os.path.lexists(twin):
            return False
        ignored = next(
            (each for each in (*path.parents[::-1], path) if each in self._ignored), None
        )
        if ignored:
            for each in self._with_neighbours(path, ignored):
                self._link(each)
        elif has_failed and self._is_untracked_data(path):
            self._link(path)
        return os.path.lexists(twin)

    def _is_untracked_data(self, path: Path) -> bool:
        """Untracked code is a part of the change, and untracked data hardly ever is."""
        return not trees.is_code(path) and (path in self._untracked or not self._is_versioned)

    def _may_be_lent(self, path: Path) -> bool:
        is_ours = self._station.is_machinery(path)
        return path.exists() and not is_ours and "__pycache__" not in path.parts

    def _with_neighbours(self, path: Path, ignored: Path) -> Iterable[Path]:
        """Later calls may read other files of a data set than the traced ones did."""
        if ignored.is_file():
            alike = (
                p for p in self._ignored if p.parent == path.parent and p.suffix == path.suffix
            )
            return [path, *filter(Path.is_file, alike)]
        found, folder = [], ignored
        while folder.is_dir() and not folder.is_symlink():
            steps = path.relative_to(folder).parts
            inner = folder / steps[0] if steps else None
            found += [child for child in folder.iterdir() if child != inner]
            if not inner:
                return found
            folder = inner
        return [*found, folder]

    def _link(self, path: Path) -> None:
        if not (twin := self._to_copy.of(path)) or not self._may_be_lent(path):
            return
        project, links = self._station.project, [twin]
        second = lent_benchmarks.tree_for(project)
        if second.exists() and twin.is_relative_to(tree_of(project)):
            links.append(second / twin.relative_to(tree_of(project)))
        for link in links:
            # Behind a link that leaves the copy lie the user's own files.
            if os.path.lexists(link) or not link.parent.resolve().is_relative_to(self._scratch):
                continue
            with contextlib.suppress(FileExistsError, NotADirectoryError):  # a file is in the way
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
                self._linked.add(path)
