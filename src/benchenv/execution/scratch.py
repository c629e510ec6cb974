"""A temporary folder that lasts as long as a run."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchenv.config.project import Project
from benchenv.environments import cleaning, guards
from benchenv.files import remove


@dataclasses.dataclass
class Scratch:
    folder: Path
    alone: bool  # whether the project had no other run at the start


@contextlib.contextmanager
def scratch_for(project: Project) -> Iterator[Scratch]:
    caches, alone = project.home / "cache", False

    def remove_leftovers() -> None:
        nonlocal alone
        alone = True
        for left in caches.glob("tmp????????.run"):  # by runs that were killed
            with contextlib.suppress(OSError):
                remove(left)
        cleaning.drop_shortcuts(project)

    with guards.running(project, remove_leftovers):
        caches.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(".run", dir=caches, ignore_cleanup_errors=True) as name:
            yield Scratch(Path(name).resolve(), alone)
