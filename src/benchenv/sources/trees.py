"""The source files in a folder: listing, fingerprinting and copying them."""

import filecmp
import functools
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from benchenv.files import digest, file_digest
from benchenv.sources import git

JOURNAL_FILE = "journal.jsonl"  # a folder with this file is a run, and not a source
RESUME_FILE = "resume.json"
_LARGE = 10_000_000  # a linked file of this size is taken for data
_PRODUCTS = ("build", "dist", "node_modules")
_PROSE = (".md", ".rst", ".adoc")
_CODE = re.compile(r"\.(py|pyx|pxd|toml|sh|so|c|cc|cpp|cxx|h|hpp|cu|cuh|rs|cmake)|Makefile")


def is_code(path: Path) -> bool:
    return _CODE.fullmatch(path.suffix or path.name) is not None


def is_prose(path: Path) -> bool:
    """Whether it is written for people, so that no program is made from it."""
    return path.suffix.lower() in _PROSE or path.stem.upper() in ("README", "LICENSE", "CHANGELOG")


def have_same_content(first: Path, second: Path) -> bool:
    if first.is_file() and second.is_file():
        return filecmp.cmp(first, second, shallow=False)
    return all(os.path.lexists(path) and not path.is_file() for path in (first, second))


def walk(folder: Path, top: bool = True) -> Iterator[Path]:
    """Lists sources without git: everything but secrets, build products and environments."""
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or path.is_file():
            if not path.name.startswith((".env", ".netrc")):
                yield path
        elif path.is_dir() and not (
            path.name.startswith(".")
            or path.name.endswith(".egg-info")
            or (top and path.name in _PRODUCTS)
            or any((path / mark).exists() for mark in ("pyvenv.cfg", JOURNAL_FILE))
        ):
            yield from walk(path, top=False)


def source_files(folder: Path, without: Collection[Path] = ()) -> list[Path]:
    """Returns the files that git does not ignore, except runs and the folders in `without`."""
    return list(_sources(folder, without, [folder.resolve()])) if folder.is_dir() else []


def _sources(folder: Path, without: Collection[Path], entered: list[Path]) -> Iterator[Path]:
    found = list(git.files(folder) if git.is_versioned(folder) else walk(folder))
    runs = [path.parent for path in found if path.name == JOURNAL_FILE and _is_journal(path)]
    barred = tuple(f"{path}{os.sep}" for path in (*without, *runs) if folder in path.parents)
    for path in found:
        if str(path).startswith(barred) or "__pycache__" in path.parts:
            continue
        linked_path = Path(os.path.realpath(path)) if path.is_symlink() else None
        if linked_path and _is_further_code(linked_path, entered):
            linked = _sources(linked_path, without, [*entered, linked_path])
            yield from (path / file.relative_to(linked_path) for file in linked)
        else:
            yield path


def _is_further_code(linked_path: Path, entered: list[Path]) -> bool:
    """Whether a link leads to code elsewhere, which is listed. A data set stays a link."""
    if not linked_path.is_dir() or any(
        linked_path.is_relative_to(f) or f.is_relative_to(linked_path) for f in entered
    ):
        return False
    return any(linked_path.glob("*.py")) or bool(git.ask(linked_path, "ls-files"))


def _is_journal(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'{"record":"started"'.startswith(file.read(19))


def fingerprint(files: Iterable[Path], base: Path) -> str:
    """Returns a digest of the files' names, contents and permissions to run."""
    return fingerprint_of(((path, content_of(path)) for path in files), base)


def fingerprint_of(contents: Iterable[tuple[Path, str]], base: Path) -> str:
    """Returns the fingerprint of files whose `content_of` is known already."""
    return digest([(path.relative_to(base), content) for path, content in contents], length=32)


def content_of(path: Path) -> str:
    if not path.is_file():
        return os.readlink(path) if path.is_symlink() else ""
    return f"{file_digest(path)} {bool(path.stat().st_mode & 0o100)}"


def stat_digest(files: Iterable[Path]) -> str:
    """Digests the files' sizes and times. While it is the same, no fingerprint is needed."""
    stats = ((path, path.stat() if path.exists() else path.lstat()) for path in files)
    return digest([(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats], length=32)


def copy(
    files: Iterable[Path],
    base: Path,
    destination: Path,
    is_private: Callable[[Path], bool] = lambda _: False,
    later: Collection[Path] = (),
) -> list[Path]:
    """Copies files, and returns the copies.

    A link to a private file stays a link to the original, and `later` lists the files that a later
    call may copy.
    """
    files = sorted(files)
    copies: list[Path] = []
    links: set[Path] = set()
    destination.mkdir(parents=True, exist_ok=True)
    every = [*files, *later]
    copied = functools.cache(lambda: {base, *every, *(p for file in every for p in file.parents)})
    for path in files:
        if not links.isdisjoint(path.parents):
            continue  # it would be written through the link, over the original
        target = destination / path.relative_to(base)
        copies.append(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        if not path.is_symlink():
            shutil.copy2(path, target)
            continue
        links.add(path)
        linked_path = Path(os.path.normpath(path.parent / os.readlink(path)))
        # A build may yet create the file that a broken link points to.
        if linked_path.is_relative_to(base) and (linked_path in copied() or not path.exists()):
            target.symlink_to(os.path.relpath(linked_path, path.parent))
        elif path.is_file() and path.stat().st_size < _LARGE and not is_private(path.resolve()):
            shutil.copy2(path, target)
        else:
            target.symlink_to(os.path.realpath(path))
    return copies
