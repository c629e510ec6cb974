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


def recognise(filename: str, location: str, target: Target) -> Wheel | None:
    """Returns the package in a file, or None if the target cannot use it."""
    try:
        if not filename.endswith(".whl"):
            return Wheel(*parse_sdist_filename(filename), filename, location)
        name, version, _, tags = parse_wheel_filename(filename)
    except ValueError:
        return None
    return Wheel(name, version, filename, location) if target.accepts(tags) else None


def as_folder(link: str) -> Path | None:
    path = unquote(urlsplit(link).path) if link.startswith("file:") else link
    return Path(path) if os.path.isdir(path) else None


def remote(links: Iterable[str]) -> list[str]:
    """The links that are pages, not folders. uv reads those itself."""
    return [link for link in links if link.startswith("http") or os.path.isfile(link)]


def scan(links: Iterable[str], target: Target) -> Iterator[Wheel]:
    for folder in filter(None, map(as_folder, links)):
        for path in sorted(folder.iterdir()):
            if wheel := recognise(unquote(path.name), str(path), target):
                yield wheel


def gather(wheels: Iterable[Wheel], folder: Path) -> Path:
    """Links chosen wheels into one folder, so that uv sees no others. The first of a name wins."""
    folder.mkdir()
    for wheel in wheels:
        if not os.path.lexists(link := folder / wheel.filename):
            link.symlink_to(wheel.location)
    return folder
