"""A second copy of the reference side, with today's files, in which new benchmarks can run."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from benchenv.config.project import Project
from benchenv.sources import trees
from benchenv.sources.path_maps import tree_of


def tree_for(past: Project) -> Path:
    return tree_of(past).with_name("with-new-benchmarks")


def root_for(past: Project) -> Path:
    return tree_for(past) / past.root.relative_to(tree_of(past))


def make(today: Project, past: Project, origin: str, files: Iterable[str]) -> set[Path]:
    """Makes the copy, or adds to it. Returns the files in it that are today's."""
    tree = tree_for(past)
    if not tree.exists():
        shutil.copytree(tree_of(past), tree, symlinks=True)
    root, names = root_for(past), set(map(Path, files))
    names |= {folder / "conftest.py" for name in names for folder in name.parents}
    for path in today.imports.origins[origin].paths:
        beside = (file.relative_to(today.root) for file in trees.source_files(today.root / path))
        names.update(name for name in beside if not (root / name).exists())
    lent = set()
    for name in names:
        copy = root / name
        if (today.root / name).is_file() and copy.parent.resolve().is_relative_to(tree):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            shutil.copy2(today.root / name, copy)
            lent.add(copy.resolve())
    return lent
