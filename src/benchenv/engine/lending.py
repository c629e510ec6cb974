"""Gives a copy of a project the files that git has not brought along, such as data sets."""

import contextlib
import functools
import os
from collections.abc import Iterable
from pathlib import Path

from benchenv import git, trees
from benchenv.engine import lent_benchmarks
from benchenv.engine.stations import Station
from benchenv.engine.twins import Twins, tree_of
from benchenv.processes.traces import Uses


def _paths(names: Iterable[str]) -> set[Path]:
    return {Path(each) for name in names for each in (name, os.path.realpath(name))}


class Lender:
    """A file is lent as a link, and only after the side has had the chance to generate it."""

    def __init__(self, station: Station) -> None:
        project, host = station.project, station.project.host
        assert project.hosting
        self._station = station
        self._scratch = project.hosting.scratch
        self._to_copy, self._to_host = Twins(host, project), Twins(project, host)
        deps = (Path(dep.path).resolve() for dep in host.deps.values() if dep.path)
        self._tops = {tree_of(host), *(git.top_of(folder) for folder in deps if folder.is_dir())}
        self._ignored: set[Path] = set()
        self._links: dict[Path, list[Path]] = {}  # by the original
        self._needed: set[Path] = set()  # by earlier work, so that they must stay

    @property
    def has_lent(self) -> bool:
        return bool(self._links)

    def take_back(self, today: Uses) -> None:
        """Removes the links that came along with other files, if the next work may make its own."""
        for path in _paths(today.read | today.written) - self._needed:
            for linked in self._links.keys() & {path, *path.parents}:
                self._unlink(linked)
                for needed in (each for each in self._needed if each.is_relative_to(linked)):
                    self._link(needed)

    def lend(self, today: Uses, own: Uses, has_failed: bool) -> bool:
        """Returns whether the side has gained a file that it seems to need."""
        asked_for = (self._to_host.of(self._in_main_copy(Path(path))) for path in own.missing)
        wanted = filter(self._to_copy.of, {*_paths(today.read), *filter(None, asked_for)})
        wanted_here = sorted(filter(self._may_be_lent, wanted))
        if lacking := list(filter(self._lacks, wanted_here)):
            self._ignored = {path for top in self._tops for path in git.ignored(top)}
        for path in lacking:
            self._lend(path, has_failed)
        self._needed.update(p for p in wanted_here if self._links.keys() & {p, *p.parents})
        return not all(map(self._lacks, lacking))

    def lend_all(self) -> list[Path]:
        """For a side that still fails, perhaps as it looks for a file and does not open it."""
        ignored = (path for top in self._tops for path in git.ignored(top))
        found = [p for p in ignored if p.name[0] != "." and self._may_be_lent(p) and self._lacks(p)]
        for path in found:
            self._link(path)
        return [path for path in found if path in self._links]

    def give_up(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._unlink(path)

    def _lacks(self, path: Path) -> bool:
        twin = self._to_copy.of(path)
        return twin is not None and not os.path.lexists(twin)

    def _in_main_copy(self, path: Path) -> Path:
        second = lent_benchmarks.tree_for(self._station.project)
        is_there = path.is_relative_to(second)
        return tree_of(self._station.project) / path.relative_to(second) if is_there else path

    def _lend(self, path: Path, has_failed: bool) -> None:
        outermost_first = (*path.parents[::-1], path)
        if ignored := next((each for each in outermost_first if each in self._ignored), None):
            for each in self._with_neighbours(path, ignored) if self._lacks(path) else ():
                self._link(each)
        elif has_failed and path.is_file() and self._is_no_part_of_the_change(path):
            self._link(path)

    def _is_no_part_of_the_change(self, path: Path) -> bool:
        """Untracked data hardly ever is. Untracked code is, unless it is older than a baseline."""
        reference = self._station.plan.reference
        if path in self._tracked:
            return False
        if reference and reference.has_changed and self._station.side.is_past:
            return not (trees.is_code(path) and reference.has_changed(path))
        return not trees.is_code(path)

    @functools.cached_property
    def _tracked(self) -> set[Path]:
        hidden = {path for top in self._tops for path in git.hidden_edits(top)}
        return {path for top in self._tops for path in git.tracked(top)} - hidden

    def _may_be_lent(self, path: Path) -> bool:
        is_ours = self._station.is_machinery(path)
        return not is_ours and "__pycache__" not in path.parts and path.exists()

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
                self._links.setdefault(path, []).append(link)

    def _unlink(self, path: Path) -> None:
        for link in filter(Path.is_symlink, self._links.pop(path, ())):
            link.unlink()
