"""Lists the files that differ between the working tree and the reference side."""

import functools
import os
from collections.abc import Collection
from pathlib import Path

from benchenv.planning.plan import Plan, Reference
from benchenv.sources import trees
from benchenv.sources.path_maps import PathMap

_NOT_INPUTS = {"tests", "test", "docs", "doc", "examples"}  # folders that nothing is made from


class SourceChanges:
    def __init__(self, plan: Plan, reference: Reference) -> None:
        assert reference.snapshot
        self._plan = plan
        self._is_baseline = reference.has_changed is not None
        self._back = PathMap(reference.project, plan.project)
        self._forth = PathMap(plan.project, reference.project)
        pairs = ((self._back.of(path), path) for path in reference.snapshot.without_locks())
        self._theirs = {ours: theirs for ours, theirs in pairs if ours}
        self._ours = set(plan.sources.without_locks())

    def could_include(self, path: Path) -> bool:
        """False for ignored files and untracked data, which the sides are meant to share."""
        return path in self._ours and (path in self._plan.sources.tracked or trees.is_code(path))

    @functools.cached_property
    def all(self) -> list[Path]:
        # A baseline has no copy of the untracked files that its run did not use.
        ours = self._plan.sources.tracked & self._ours if self._is_baseline else self._ours
        names = {path for path in ours if self.could_include(path) and self._forth.of(path)}
        return [
            path
            for path in sorted({*names, *self._theirs})
            if path not in self._theirs or not trees.have_same_content(path, self._theirs[path])
        ]

    def has_untracked_among(self, read: set[Path]) -> bool:
        """Whether today's side read a file that git would list as new."""
        return bool((read & self._ours) - self._theirs.keys())

    def unused(self, read: Collection[Path]) -> list[Path]:
        """The changed files that the reference side did not read, and that a build could use."""
        used = set(filter(None, map(self._back.of, read)))
        used.update(path for path in read if path not in self._theirs)
        chosen = {planned.scenario.name for planned in self._plan.cases}
        scenarios = (each for found in self._plan.project.scenarios.values() for each in found)
        others = {each.folder.resolve() for each in scenarios if each.name not in chosen}
        return [
            path
            for path in self.all
            if path not in used and others.isdisjoint(path.parents) and self._may_be_an_input(path)
        ]

    def _may_be_an_input(self, path: Path) -> bool:
        parts = Path(os.path.relpath(path, self._plan.project.root.resolve())).parts
        is_aside = any(p in _NOT_INPUTS or (p.startswith(".") and p != "..") for p in parts)
        return not (is_aside or trees.is_prose(path) or path in self._plan.sources.definitions)
