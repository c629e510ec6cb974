"""Maps a file of one copy of a project to the same file in another."""

import functools
import os
from pathlib import Path

from benchenv.config.project import Project
from benchenv.sources import git


def tree_of(project: Project) -> Path:
    """The folder that holds the project with the rest of its repository."""
    return project.replica.scratch / "tree" if project.replica else top_of(project.root)


top_of = functools.cache(git.top_of)


class PathMap:
    def __init__(self, source: Project, target: Project) -> None:
        self._roots = source.root.resolve(), target.root.resolve()
        self._trees = tree_of(source), tree_of(target)
        self._deps = []
        for name, dep in source.deps.items():
            other = target.deps.get(name)
            if dep.path and other and other.path:
                own, theirs = Path(dep.path).resolve(), Path(other.path).resolve()
                if own != theirs:
                    self._deps.append((own, theirs))

    def of(self, path: Path) -> Path | None:
        """Returns the matching path, which need not exist. None if it is outside the sources."""
        for own, theirs in self._deps:
            if path.is_relative_to(own):
                return theirs / path.relative_to(own)
        if not path.is_relative_to(self._trees[0]):
            return None
        twin = Path(os.path.normpath(self._roots[1] / os.path.relpath(path, self._roots[0])))
        return twin if twin.is_relative_to(self._trees[1]) else None
