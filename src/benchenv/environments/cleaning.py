"""Removes what can be rebuilt. Runs, baselines and clones are the user's, and stay."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from benchenv.config.project import Project
from benchenv.environments import guards
from benchenv.environments.variables import shortcuts
from benchenv.errors import UsageError
from benchenv.files import remove, shown

_REBUILDABLE = ("envs", "builds", "cache", "logs", "wheels")


def rebuildable(project: Project) -> list[Path]:
    return [project.home / name for name in _REBUILDABLE]


def clean(project: Project) -> Iterator[str]:
    """Removes the rebuildable folders, and yields a line for each. Raises UsageError."""
    home = project.home
    if home.is_symlink():
        raise UsageError(
            f"{shown(home)} is a link to {home.readlink()}, and clean follows no link; delete "
            f"{', '.join(_REBUILDABLE)} there yourself, or move them with BENCHENV_HOME instead"
        )
    with guards.everything(project):
        for folder in rebuildable(project):
            if folder.is_symlink() or folder.is_file():
                yield f"left {shown(folder)}, which benchenv did not make"
            elif folder.exists():
                remove(folder)
                yield f"removed {shown(folder)}"
        drop_shortcuts(project)


def drop_shortcuts(project: Project) -> None:
    """Removes the links in /tmp that point to deleted folders of this project."""
    home = f"{project.home}{os.sep}"
    # All of the user's projects have their links there, so most are passed over quickly.
    with contextlib.suppress(OSError), os.scandir(shortcuts()) as links:
        for link in links:
            with contextlib.suppress(OSError):
                if os.readlink(link).startswith(home) and not os.path.exists(link):
                    os.unlink(link)
