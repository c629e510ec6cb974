"""Wheels in local folders, which are tried before any index."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from benchenv.environments.locks.targets import Target


@dataclasses.dataclass(frozen=True)
class Wheel:
    """A wheel or a source archive."""

    name: str
    version: Version
    filename: str
    location: str  # a path or a URL
    hash: str | None = None  # if its index lists one


def recognise(
    filename: str, location: str, target: Target, hash: str | None = None
) -> Wheel | None:
    """Returns the package in a file, or None if the target cannot use it."""
    try:
        if not filename.endswith(".whl"):
            return Wheel(*parse_sdist_filename(filename), filename, location, hash)
        name, version, _, tags = parse_wheel_filename(filename)
    except ValueError:
        return None
    return Wheel(name, version, filename, location, hash) if target.accepts(tags) else None


def folders(links: Iterable[str]) -> list[Path]:
    """Returns the links that are local folders."""
    paths = (unquote(urlsplit(link).path) if link.startswith("file:") else link for link in links)
    return [Path(path) for path in paths if os.path.isdir(path)]


def remote(links: Iterable[str]) -> list[str]:
    """Returns the links that are pages, not folders. uv reads those itself."""
    return [link for link in links if link.startswith("http") or os.path.isfile(link)]


def scan(links: Iterable[str], target: Target) -> Iterator[Wheel]:
    for folder in folders(links):
        for path in sorted(folder.iterdir()):
            if wheel := recognise(unquote(path.name), str(path), target):
                yield wheel


def gather(wheels: Iterable[Wheel], folder: Path) -> Path:
    """Links chosen wheels into one folder, so that uv sees no others. The first of a name wins."""
    folder.mkdir()
    for wheel in wheels:
        link = folder / wheel.filename
        if not os.path.lexists(link):
            link.symlink_to(wheel.location)
    return folder
