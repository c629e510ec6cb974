"""Finds the line of the user's own files at which an arm has failed."""

import os
from collections.abc import Iterable
from pathlib import Path

from benchenv.execution.sides import SideSetup
from benchenv.sources.path_maps import PathMap, tree_of
from benchenv.worker.outcomes import DUMPED_FRAME

Frame = tuple[str, int]


def in_dump(log: str) -> list[Frame]:
    """The frames that Python prints for a crash or a hang, innermost first."""
    # The thread that has crashed is marked. Otherwise the main thread is the last.
    stack = log.rpartition("Current thread" if "Current thread" in log else "most recent call")[2]
    return [(file, int(n)) for file, n, _ in DUMPED_FRAME.findall(stack)]


def place_of(frames: Iterable[Frame], setup: SideSetup) -> str | None:
    """As in `src/lib.py:12`, from the project's folder. The frames are innermost first."""
    root = setup.project.original.root.resolve()
    for file, line in frames:
        if os.path.isabs(file) and (own := _own_file(Path(file).resolve(), setup)):
            return f"{os.path.relpath(own, root)}:{line}"
    return None


def _own_file(path: Path, setup: SideSetup) -> Path | None:
    """The file that this one is a built or a checked-out copy of. None for a library's."""
    project, site = setup.project, setup.environment.deps_site
    if site and path.is_relative_to(site.resolve()):
        if not (source := _source_of(path.relative_to(site.resolve()), setup)):
            return None
        path = source
    elif "site-packages" in path.parts or not path.is_relative_to(tree_of(project)):
        return None
    own = PathMap(project, project.original).of(path) if project.replica else path
    return own if own and own.is_file() else None


def _source_of(module: Path, setup: SideSetup) -> Path | None:
    for dep in setup.environment.deps.values():
        if module.parts[0].removesuffix(".py") in dep.modules:
            folder = Path(dep.folder).resolve()
            for home in (folder, folder / "src", *sorted(folder.iterdir())):
                if (home / module).is_file():
                    return home / module
    return None
