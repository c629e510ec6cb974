"""Copies of a project's sources, uncommitted edits included."""

import os
from pathlib import Path

from benchenv import trees
from benchenv.config.project import Project


def take(project: Project, destination: Path) -> tuple[str, str]:
    """Copies the sources. Returns their fingerprint, and where the project's root is among them."""
    scenarios = Path(os.path.normpath(project.root / project.scenarios_dir))
    # Each is listed by itself, since a baseline could not be run without it even if git ignores it.
    folders = {
        project.root,
        scenarios,
        *(Path(dep.path) for dep in project.deps.values() if dep.path),
    }
    base = Path(os.path.commonpath(list(folders)))
    files = set(filter(Path.exists, [project.place.file]))
    for folder in folders:
        files.update(trees.source_files(folder, without=[project.data, project.home]))
    copies = trees.copy(files, base, destination)
    return trees.fingerprint(copies, destination), str(project.root.relative_to(base))
