"""The files beside an imported benchmark's own that decide what it measures."""

import ast
import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchenv.config.project import Project
from benchenv.sources import trees

_OF_TESTS = re.compile(r"(?i)(^|[_-])(tests?|bench|benches|benchmarks?|perf|performance)($|[_-])")


class BenchmarkHelpers:
    """One side's conftest files, and the modules and data that its suite's code names.

    Only files in the suite's folder count. Those outside it are the code that is measured.
    """

    def __init__(self, project: Project, origin: str) -> None:
        self._project = project
        self._origin = project.imports.origins[origin]
        self._files_in = functools.cache(self._list)
        self._by_word = functools.cache(self._index)
        self._named_by = functools.cache(lambda *both: set(self._find_named(*both)))
        self._used_by = functools.cache(self._find_used)
        self.content_of = functools.cache(lambda name: trees.content_of(project.root / name))

    def differ(self, file: str, other: "BenchmarkHelpers", other_file: str) -> bool:
        """Whether a benchmark file has other helpers, or other options, on the other side."""
        for name in self._used_by(file) | other._used_by(other_file):
            ours, theirs = self.content_of(name), other.content_of(name)
            # A baseline has no copy of the untracked data that its run did not use.
            if ours != theirs and (theirs or trees.is_code(name)):
                return True
        return self._origin.arguments != other._origin.arguments

    def _folder_of(self, file: Path) -> Path | None:
        """The outermost folder that is named as one for tests, or else asv's own folder."""
        for folder in reversed(file.parents[:-1]):
            if _OF_TESTS.search(folder.name):
                return folder
        folders = (Path(path) for path in self._origin.paths if Path(path) in file.parents)
        for folder in folders:
            # pytest may be given a whole package, which has its tests among its modules.
            is_package = (self._project.root / folder / "__init__.py").exists()
            if self._origin.kind == "asv" or (folder.parts and not is_package):
                return folder
        return None

    def _list(self, folder: Path | None) -> set[Path]:
        project = self._project
        if not folder:
            return set()
        found = trees.source_files(project.root / folder, [project.data, project.home])
        return {Path(os.path.relpath(path, project.root)) for path in found}

    def _find_used(self, name: str) -> set[Path]:
        file = Path(name)
        folder, used = self._folder_of(file), {file}
        used |= {above / "__init__.py" for above in file.parents} & self._files_in(folder)
        if self._origin.kind == "pytest":
            used |= {above / "conftest.py" for above in file.parents}
        pending = list(used)
        while pending:
            pending += (fresh := self._named_by(pending.pop(), folder) - used)
            used |= fresh
        return used

    def _index(self, folder: Path) -> dict[str, list[tuple[Path, Path]]]:
        """Maps each word that can name a file to that file, and to the folder that it starts at."""
        found = defaultdict(list)
        for file in self._files_in(folder):
            if file.suffix == ".py":
                module = file.parent if file.stem == "__init__" else file.with_suffix("")
                for home in module.parents:
                    found[".".join(module.relative_to(home).parts)].append((file, home))
            else:
                for part in file.relative_to(folder).parts:
                    found[f"/{part}"].append((file, folder))
        return found

    def _find_named(self, file: Path, folder: Path | None) -> Iterator[Path]:
        path = self._project.root / file
        if not (folder and file.suffix == ".py" and path.is_file()):
            return
        try:
            words = set(_words_in(ast.parse(path.read_bytes())))
        except (SyntaxError, ValueError, RecursionError):
            yield from self._files_in(folder)  # it may be written for a newer Python than this one
            return
        for word in words:
            named = self._by_word(folder).get(word, ())
            yield from (other for other, home in named if home == folder or home in file.parents)


def _words_in(tree: ast.AST) -> Iterator[str]:
    """Yields the modules that code may import, and each part of a path with a slash before it."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from (f"/{part}" for part in node.value.split("/"))
            names = [node.value[:200]]  # as in pytest_plugins
        for name in names:
            yield from itertools.accumulate(name.split("."), "{}.{}".format)
