"""Puts files of the working tree into a copy of the project, and keeps the originals safe."""

import contextlib
import os
import shutil
from pathlib import Path

from benchenv.execution.sides import SideSetup
from benchenv.execution.tracing import lent_benchmarks
from benchenv.sources.path_maps import PathMap, tree_of

# Files are copied up to these limits, so that no write reaches the user's. The rest are linked.
_MOST_BYTES = 500_000_000
_MOST_ENTRIES = 10_000


class LentFiles:
    def __init__(self, setup: SideSetup) -> None:
        project = setup.project
        assert project.replica
        self._setup = setup
        self._scratch = project.replica.scratch
        self._trees = tree_of(project), lent_benchmarks.tree_for(project)
        self._to_copy, self._to_original = (
            PathMap(project.original, project),
            PathMap(project, project.original),
        )
        self._bytes_left, self._entries_left = _MOST_BYTES, _MOST_ENTRIES
        self.placed: dict[Path, list[Path]] = {}  # the copies or links, by the original

    def original_of(self, path: Path) -> Path | None:
        """Returns the path in the working tree that matches a path of the replica."""
        main, second = self._trees
        in_main = main / path.relative_to(second) if path.is_relative_to(second) else path
        return self._to_original.of(in_main)

    def lacks(self, path: Path) -> bool:
        """Whether this is a file of the user's that the side does not have."""
        mapped = self._to_copy.of(path)
        return mapped is not None and not os.path.lexists(mapped) and self._may_be_lent(path)

    def _may_be_lent(self, path: Path) -> bool:
        is_ours = self._setup.is_internal(path)
        return not is_ours and "__pycache__" not in path.parts and os.path.exists(path)

    def _places_of(self, path: Path) -> list[Path]:
        main, second = self._trees
        if not (mapped := self._to_copy.of(path)):
            return []
        has_second = second.exists() and mapped.is_relative_to(main)
        places = [mapped, second / mapped.relative_to(main)] if has_second else [mapped]
        # A link that leaves the replica leads to the user's own files, which must not change.
        return [each for each in places if each.parent.resolve().is_relative_to(self._scratch)]

    def place(self, path: Path) -> None:
        """Lends a file, or all files of a folder that the side lacks."""
        places = self._places_of(path) if self._may_be_lent(path) else []
        with contextlib.suppress(FileExistsError, NotADirectoryError, PermissionError):
            if places and path.is_dir() and self._entries_left > 0 and not places[0].is_symlink():
                self._place_folder(path, places)
                return
            for place in (each for each in places if not os.path.lexists(each)):
                place.parent.mkdir(parents=True, exist_ok=True)
                if path.is_file() and (size := path.stat().st_size) <= self._bytes_left:
                    self._bytes_left -= size
                    shutil.copy2(path, place)
                else:
                    place.symlink_to(path)
                self.placed.setdefault(path, []).append(place)

    def _place_folder(self, path: Path, places: list[Path]) -> None:
        children = sorted(path.iterdir())
        self._entries_left -= len(children)
        for place in places:
            place.mkdir(parents=True, exist_ok=True)
        for child in children:
            self.place(child)

    def remove(self, path: Path) -> None:
        """Takes a lent file back, even if it was lent through a link to its folder."""
        self._open_up(path)
        for place in self.placed.pop(path, ()):
            with contextlib.suppress(OSError):  # the side may have replaced it
                place.unlink()

    def _open_up(self, path: Path) -> None:
        """Replaces each link on the way to a file by a folder of links."""
        for folder in (each for each in path.parents[::-1] if each in self.placed):
            places = self.placed.pop(folder)
            for place in filter(Path.is_symlink, places):
                place.unlink()
            self._place_folder(folder, places)

    def before_write(self, name: str) -> None:
        """Replaces a link by a copy, before the side writes to the file."""
        if not self.placed or not (original := self.original_of(Path(os.path.normpath(name)))):
            return
        self._open_up(original)
        for place in filter(Path.is_symlink, self.placed.get(original, ())):
            if original.is_file():
                place.unlink()
                shutil.copy2(original, place)
