"""Copies of a project's sources, uncommitted edits included."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchenv import git
from benchenv.config.project import Project
from benchenv.files import digest, file_digest
from benchenv.results import journal

_NEVER = {"__pycache__", "node_modules"}


def _walk(folder: Path) -> Iterator[Path]:
    """Without git to say what is a source: all but hidden files, environments and runs."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name in _NEVER:
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not any((path / n).exists() for n in ("pyvenv.cfg", journal.NAME)):
            yield from _walk(path)


def source_files(folder: Path, project: Project) -> list[Path]:
    found = list(git.files(folder) if git.is_versioned(folder) else _walk(folder))
    runs = [path.parent for path in found if path.name == journal.NAME and path.parent != folder]
    generated = {project.data, project.home, *runs}
    return [
        path
        for path in found
        if generated.isdisjoint(path.parents) and _NEVER.isdisjoint(path.parts)
    ]


def fingerprint(files: list[Path], base: Path) -> str:
    return digest(
        [
            (path.relative_to(base), os.readlink(path) if path.is_symlink() else file_digest(path))
            for path in files
        ],
        length=32,
    )


def take(project: Project, destination: Path) -> tuple[str, str]:
    """Copies the sources. Returns their fingerprint, and where the project's root is among them."""
    scenarios = Path(os.path.normpath(project.root / project.scenarios_dir))
    base = Path(os.path.commonpath([project.root, scenarios]))
    files = set(source_files(project.root, project))
    # A baseline without its scenarios could not be run, even if git ignores their folder.
    files.update(source_files(scenarios, project), filter(Path.exists, [project.place.file]))
    copies = []
    for path in sorted(files):
        copy = destination / path.relative_to(base)
        if not any(parent.is_symlink() for parent in path.parents if base in parent.parents):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy, follow_symlinks=False)
            copies.append(copy)
    return fingerprint(copies, destination), str(project.root.relative_to(base))
