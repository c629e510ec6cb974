"""The copy of a dep's sources in which it is built, so that the user's tree is untouched."""

import os
from collections.abc import Sequence
from pathlib import Path

from benchenv.config.project import Project
from benchenv.environments.deps.dep_sources import DepSource
from benchenv.files import remove
from benchenv.sources import git, trees


def files_of(project: Project, source: DepSource) -> list[Path]:
    excluded = [project.data, project.home, project.locks_folder]
    excluded.append(project.root / project.data.name)  # where a snapshot has edited clones
    is_inside_package = (project.scenarios_folder.parent / "__init__.py").exists()
    if source.is_package and not is_inside_package:
        excluded.append(project.scenarios_folder)
    return trees.source_files(source.folder, excluded)


def make(files: Sequence[Path], folder: Path, copy: Path) -> list[Path]:
    """Replaces `copy` by a copy of these files of `folder`, and returns the new files."""
    remove(copy)
    if (folder / ".git").exists():  # many builds ask git for their version
        copy.parent.mkdir(parents=True, exist_ok=True)
        cloned = git.ask(folder, "clone", "--quiet", "--shared", "--no-checkout", ".", str(copy))
        if cloned is not None:
            git.ask(copy, "reset", "--quiet")
    copies = trees.copy(files, folder, copy)
    _clear_access_times(copies)
    return copies


def _clear_access_times(files: Sequence[Path]) -> None:
    for file in files:
        if not file.is_symlink():
            os.utime(file, ns=(0, file.stat().st_mtime_ns))


def read_among(copies: Sequence[Path], scratch: Path) -> list[Path] | None:
    """Returns the copies that were read, or None if the file system keeps no access times."""
    probe = scratch / "access-time"
    probe.write_text("read")
    _clear_access_times([probe])
    probe.read_text()
    return list(filter(_may_be_read, copies)) if _may_be_read(probe) else None


def _may_be_read(file: Path) -> bool:
    if file.is_symlink() or not file.exists():
        return True
    status = file.stat()
    return status.st_atime_ns != 0 or not status.st_size
