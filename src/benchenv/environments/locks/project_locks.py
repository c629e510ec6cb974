"""Reads the versions that a project's own lock holds, such as uv.lock or requirements.txt."""

import contextlib
import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from benchenv.config.project import Project
from benchenv.config.toolchains import FAMILY, Toolchain
from benchenv.environments.locks.targets import Target
from benchenv.errors import ProvisionError
from benchenv.files import shown

# Where several hold a package, the first decides.
NAMES = ("uv.lock", "pylock.toml", "poetry.lock", "pdm.lock", "requirements.txt")
# These may hold the versions for docs or for the oldest supported setup, so they are not followed.
OTHERS = ("*requirements*.txt", "requirements/*.txt")
_Pin = tuple[str, str, object]  # a name, a version and a marker
_UNPUBLISHED = ("vcs", "git", "directory", "path", "archive")
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)")


@dataclasses.dataclass(frozen=True)
class ProjectLock:
    # A lock may hold several versions of a package, for different platforms or Pythons.
    versions: Mapping[str, frozenset[Version]]
    files: Mapping[str, str]  # the name of the file that holds each

    def disagreements(self, locked: Mapping[str, str]) -> dict[str, str]:
        """Returns the project's version of each package that `locked` has at another version."""
        return {
            name: str(max(held))
            for name, held in self.versions.items()
            if name in locked
            and {Version(locked[name]), Version(locked[name].split("+")[0])}.isdisjoint(held)
        }


def for_toolchain(project: Project, toolchain: Toolchain, target: Target) -> ProjectLock:
    """Returns the project's lock, without torch's family and what the toolchain overrides."""
    if not toolchain.project_lock:
        return ProjectLock({}, {})
    found = read(project, target)
    versions = {name: held for name, held in found.versions.items() if name not in FAMILY}
    for own in map(Requirement, toolchain.requires):
        name = canonicalize_name(own.name)
        held = versions.pop(name, frozenset())
        if fitting := frozenset(own.specifier.filter(held, prereleases=True)):
            versions[name] = fitting
    return ProjectLock(versions, found.files)


def folders_up_from(root: Path) -> list[Path]:
    """Returns a folder, and those above it in its repository."""
    upwards = [root.resolve(), *root.resolve().parents]
    top = next((folder for folder in upwards if (folder / ".git").exists()), upwards[0])
    return upwards[: upwards.index(top) + 1]


def read(project: Project, target: Target, patterns: Sequence[str] = NAMES) -> ProjectLock:
    """Reads the locks in the project's folder, or in the nearest one above it that has any."""
    versions: dict[str, frozenset[Version]] = {}
    files = {}
    for folder in folders_up_from(project.root):
        found = (file for pattern in patterns for file in sorted(folder.glob(pattern)))
        for file in filter(Path.is_file, found):
            for name, held in _versions_in(file, target).items():
                if name not in versions:
                    versions[name], files[name] = frozenset(held), file.name
        if versions:
            break
    return ProjectLock(versions, files)


def _versions_in(file: Path, target: Target) -> dict[str, set[Version]]:
    found = defaultdict(set)
    try:
        pins = _requirements(file) if file.suffix == ".txt" else _packages(file)
        for name, version, marker in pins:
            if target.satisfies(marker):
                with contextlib.suppress(InvalidVersion):  # such as 1.*
                    found[str(canonicalize_name(name))].add(Version(version))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ProvisionError(
            f"{shown(file)} cannot be read ({error}); fix it and save it as UTF-8, or set "
            "project-lock = false in the toolchain"
        ) from None
    return found


def _packages(file: Path) -> Iterator[_Pin]:
    tables = tomli.loads(file.read_text("utf-8-sig"))
    for package in tables.get("package", tables.get("packages", ())):
        source = package.get("source", {})
        is_published = not source or "registry" in source or source.get("type") == "legacy"
        if is_published and "version" in package and package.keys().isdisjoint(_UNPUBLISHED):
            forks = " or ".join(f"({each})" for each in package.get("resolution-markers", ()))
            marker = forks or package.get("marker") or package.get("markers")
            yield package["name"], package["version"], marker


def requirement_lines(file: Path, seen: set[Path] | None = None) -> Iterator[str]:
    """Yields the lines of a requirements file and of those it includes, without comments."""
    seen = seen or {file.resolve()}
    text = file.read_text("utf-8-sig", errors="replace")  # only a comment could be affected
    if "\0" in text:
        raise ValueError("it is not UTF-8")
    for line in text.replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
        if not (included := _INCLUDE.fullmatch(line)):
            yield line
        elif (other := (file.parent / included[1]).resolve()).is_file() and other not in seen:
            seen.add(other)
            yield from requirement_lines(other, seen)


def _requirements(file: Path) -> Iterator[_Pin]:
    for line in requirement_lines(file):
        with contextlib.suppress(InvalidRequirement):  # an option, a path or a URL
            requirement = Requirement(line)
            exact = (each for each in requirement.specifier if each.operator in ("==", "==="))
            yield from ((requirement.name, each.version, requirement.marker) for each in exact)
