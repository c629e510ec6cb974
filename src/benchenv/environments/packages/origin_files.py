"""Reads where packages come from in the files of uv, Poetry, PDM and pip."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from benchenv.environments.locks.project_locks import folders_up_from, requirement_lines
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import settings, wheels
from benchenv.environments.packages.settings import Sources
from benchenv.files import absolute
from benchenv.processes.secrets import BLANK, without_logins

_OPTION = re.compile(r"(?:^|\s)(-[if]|--(?:extra-)?index-url|--find-links)[\s=]*(\S+)")
_UNNAMED = re.compile(r"(?:-e\s*|--editable[\s=])?((?:\.|/|[\w+]+://)[^\s\[]*).*")


@dataclasses.dataclass(frozen=True)
class Origin:
    kind: Literal["index", "path", "git", "url"]
    location: str  # a URL or a path. It is empty for an index that is not defined
    file: Path  # which declares it
    name: str = ""  # of an index
    is_flat: bool = False  # an index that is one page or folder of files
    is_default: bool = False  # an index that is used in place of PyPI

    @property
    def label(self) -> str:
        """What a lock records. A package that is not on an index must be in a wheel folder."""
        return f"index {self.name}" if self.kind == "index" else "wheel folder"

    @property
    def argument(self) -> str:
        """An index as uv takes it. uv finds a login by the name."""
        return f"{self.name}={self.location}" if self.name else self.location


class Reader:
    """Collects origins. The first file that declares a package's origin decides it."""

    def __init__(self, sources: Sources, target: Target) -> None:
        self._sources, self._target = sources, target
        self.packages: dict[str, Origin] = {}
        self.indexes: list[Origin] = []  # for all packages

    def read_project(self, root: Path, requires: Collection[str]) -> None:
        """`requires` has the names that the toolchain asks for, perhaps from a group or extra."""
        self.read_folder(root, (), is_project=True)
        with settings.reading(file := root / "pyproject.toml"):
            tables = settings.read_toml(file)
            project = tables.get("project", {})
            self.read_lines(project.get("dependencies", ()), file)
            groups = [project.get("optional-dependencies", {}), tables.get("dependency-groups", {})]
            optional = Reader(self._sources, self._target)
            for lines in (lines for table in groups for lines in table.values()):
                optional.read_lines([line for line in lines if isinstance(line, str)], file)
        for name in requires:
            self._add(name, optional.packages.get(name))
        files = (each / "requirements.txt" for each in folders_up_from(root))
        nearest = next(filter(Path.is_file, files), None)
        if nearest and nearest.parent != root.resolve():
            self._read_requirements(nearest)

    def read_folder(self, folder: Path, extras: Sequence[str], is_project: bool = False) -> None:
        folders = filter(None, (folder, settings.workspace_of(folder)))
        files = [each / "pyproject.toml" for each in folders]
        named: dict[str, Origin] = {}
        if not is_project:  # whose own indexes are in uv's settings already
            with settings.reading(file := folder / "uv.toml"):
                named = self._read_indexes({"uv": settings.read_toml(file)}, file, False)
        for file in files:
            with settings.reading(file):
                tool = settings.read_toml(file).get("tool", {})
                named = self._read_indexes(tool, file, is_project and file == files[0]) | named
        for file in files:
            with settings.reading(file):
                for package, entries in _entries(settings.read_toml(file).get("tool", {})):
                    if entry := self._choose(entries, extras):
                        self._add(package, self._origin(package, entry, file, named))
        if named:
            self._read_poetry_lock(folder / "poetry.lock", named)
        if (file := folder / "requirements.txt").is_file():
            self._read_requirements(file)

    def read_lines(self, lines: Iterable[str], file: Path) -> None:
        """Reads requirements. A URL or a path without a name gives the likeliest one."""
        for line in lines:
            if unnamed := _UNNAMED.fullmatch(line):
                origin = _from_url(unnamed[1], file)
                self._add(_name_at(origin), origin)
                continue
            with contextlib.suppress(InvalidRequirement):
                requirement = Requirement(line)
                if requirement.url and self._target.satisfies(requirement.marker):
                    self._add(requirement.name, _from_url(requirement.url, file))

    def _read_requirements(self, file: Path) -> None:
        with settings.reading(file):
            lines = list(requirement_lines(file))
            self.read_lines(lines, file)
        for option, value in (found for line in lines for found in _OPTION.findall(line)):
            url = self._url(value.strip("\"'"), file)
            if option in ("-f", "--find-links"):
                self._read_wheels(url, file)
            else:
                is_default = option != "--extra-index-url"
                self._search(Origin("index", url, file, is_default=is_default))

    def _read_poetry_lock(self, file: Path, named: Mapping[str, Origin]) -> None:
        """Only the lock says which packages a supplemental source has."""
        with settings.reading(file):
            for package in settings.read_toml(file).get("package", ()):
                index = named.get(package.get("source", {}).get("reference"))
                if index and index not in self.indexes:
                    self._add(package["name"], index)

    def _read_wheels(self, folder: str, file: Path) -> None:
        for wheel in wheels.scan([folder], self._target):
            self._add(wheel.name, Origin("path", wheel.location, file))

    def _add(self, package: str, origin: Origin | None) -> None:
        if origin:
            self.packages.setdefault(canonicalize_name(package), origin)

    def _search(self, index: Origin) -> None:
        # PyPI in a project's file must not get ahead of a private index, or of the user's mirror.
        if not _is_pypi(index) and index not in self.indexes:
            self.indexes.append(index)

    def _url(self, written: str, file: Path) -> str:
        """A stored copy of a file has no logins. Today's settings may have them."""
        url = os.path.expandvars(written)
        if BLANK not in url:
            return url if "${" in url else absolute(url, file.parent)
        bare = without_logins(url)
        return next((u for u in self._sources.named.values() if without_logins(u) == bare), bare)

    def _read_indexes(
        self, tool: Mapping[str, Any], file: Path, knows_uv: bool
    ) -> dict[str, Origin]:
        """Reads the indexes of uv, Poetry and PDM. Returns them by name."""
        uv, named = tool.get("uv", {}), {}
        of_uv = [*uv.get("index", ()), *({"url": url} for url in uv.get("extra-index-url", ()))]
        of_uv += [{"url": uv["index-url"], "default": True}] if "index-url" in uv else []
        others = [t for name in ("poetry", "pdm") for t in tool.get(name, {}).get("source", ())]
        for table in (*of_uv, *others):
            url, name = self._url(table.get("url", settings.PYPI), file), table.get("name", "")
            is_flat = table.get("format") == "flat" or table.get("type") == "find_links"
            named[name] = Origin("index", url, file, name, is_flat, bool(table.get("default")))
            if table.get("explicit") or table.get("priority") in ("explicit", "supplemental"):
                continue
            if knows_uv and table in of_uv:
                continue
            if is_flat:
                self._read_wheels(url, file)
            else:
                self._search(named[name])
        return named

    def _choose(self, entries: Any, extras: Sequence[str]) -> Mapping[str, Any] | None:
        tables = [
            e for e in (entries if isinstance(entries, list) else [entries]) if isinstance(e, dict)
        ]
        fitting = [t for t in tables if self._target.satisfies(t.get("marker", t.get("markers")))]
        return min(fitting, key=lambda t: t.get("extra") not in (None, *extras), default=None)

    def _origin(
        self, package: str, entry: Mapping[str, Any], file: Path, named: Mapping[str, Origin]
    ) -> Origin | None:
        if name := entry.get("index", entry.get("source")):
            elsewhere = Origin("index", self._sources.named.get(name, ""), file, name)
            index = named.get(name, elsewhere)
            return None if _is_pypi(index) else index
        if "git" in entry:
            rev = next((f"@{entry[key]}" for key in ("rev", "tag", "branch") if key in entry), "")
            return Origin("git", entry["git"] + rev, file)
        if "url" in entry:
            return Origin("url", entry["url"], file)
        if "path" in entry:
            return Origin("path", absolute(entry["path"], file.parent), file)
        if entry.get("workspace"):
            return Origin("path", str(_member(package, file.parent)), file)
        return None


def _entries(tool: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from tool.get("uv", {}).get("sources", {}).items()
    poetry = tool.get("poetry", {})
    for table in (poetry, *poetry.get("group", {}).values()):
        yield from table.get("dependencies", {}).items()


def _member(package: str, folder: Path) -> Path:
    top = settings.workspace_of(folder) or folder
    members = settings.members_of(top)
    return next((each for each in members if _name_of(each) == canonicalize_name(package)), top)


def _name_of(folder: Path) -> str:
    name = settings.read_toml(folder / "pyproject.toml").get("project", {}).get("name")
    return canonicalize_name(name or folder.name)


def _name_at(origin: Origin) -> str:
    if egg := re.search(r"[#&]egg=([\w.-]+)", origin.location):
        return egg[1]
    if origin.kind == "path" and os.path.isdir(origin.location):
        return _name_of(Path(origin.location))
    last = re.sub(r"@[^/]*$|#.*", "", origin.location).rstrip("/").rpartition("/")[2]
    return re.sub(r"(\.git|-\d.*)$", "", last)


def _is_pypi(index: Origin) -> bool:
    if not index.location:
        return index.name.lower() == "pypi"
    return index.location.rstrip("/") == settings.PYPI


def _from_url(url: str, file: Path) -> Origin:
    if url.startswith("git+"):
        return Origin("git", url, file)
    if url.startswith(("file://", ".", "/")) and "$" not in url:
        return Origin("path", absolute(url.removeprefix("file://"), file.parent), file)
    return Origin("url", url, file)
