"""The source files in a folder: listing, fingerprinting and copying them."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from benchenv import git
from benchenv.files import digest, file_digest

RUN_MARK = "journal.jsonl"
_PRODUCTS = ("build", "dist", "node_modules")


def _walk(folder: Path, top: bool = True) -> Iterator[Path]:
    """Without git to say what is a source: all but secrets, build products and environments."""
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or path.is_file():
            if not path.name.startswith((".env", ".netrc")):
                yield path
        elif path.is_dir() and not (
            path.name.startswith(".")
            or path.name.endswith(".egg-info")
            or (top and path.name in _PRODUCTS)
            or any((path / mark).exists() for mark in ("pyvenv.cfg", RUN_MARK))
        ):
            yield from _walk(path, top=False)


def source_files(folder: Path, without: Collection[Path] = ()) -> list[Path]:
    """What git does not ignore, less runs and the folders given."""
    found = list(git.files(folder) if git.is_versioned(folder) else _walk(folder))
    runs = [path.parent for path in found if path.name == RUN_MARK and _is_journal(path)]
    barred = tuple(f"{path}{os.sep}" for path in (*without, *runs) if folder in path.parents)
    return [p for p in found if not str(p).startswith(barred) and "__pycache__" not in p.parts]


def _is_journal(path: Path) -> bool:
    with path.open("rb") as file:
        return b'{"record":"started"'.startswith(file.read(19))


def fingerprint(files: Iterable[Path], base: Path) -> str:
    """Changes with any file's name, content or permission to run."""
    return digest([(path.relative_to(base), _content(path)) for path in files], length=32)


def _content(path: Path) -> str:
    if path.is_symlink():
        return f"{os.readlink(path)} {file_digest(path) if path.is_file() else ''}"
    return f"{file_digest(path)} {bool(path.stat().st_mode & 0o100)}"


def glance(files: Iterable[Path]) -> str:
    """Changes whenever a file is touched. Far cheaper than a fingerprint, which it can spare."""
    states = ((path, path.stat() if path.exists() else path.lstat()) for path in files)
    return digest(
        [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in states], length=32
    )


def copy(files: Iterable[Path], base: Path, destination: Path) -> list[Path]:
    copies: list[Path] = []
    links: set[Path] = set()
    destination.mkdir(parents=True, exist_ok=True)
    for path in sorted(files):
        if not links.isdisjoint(path.parents):
            continue  # it would be written through the link, over the original
        copies.append(target := destination / path.relative_to(base))
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            links.add(path)
            aim = Path(os.path.normpath(path.parent / os.readlink(path)))
            inside = aim.is_relative_to(base)
            target.symlink_to(os.path.relpath(aim, path.parent) if inside else aim)
        else:
            shutil.copy2(path, target)
    return copies
